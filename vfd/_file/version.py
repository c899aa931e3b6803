"""One value that names a file and its state.

Invariants
----------
1. Readers with equal versions of one path read equal bytes. One state may have several versions.
2. A reader that is opened at a version shows that state, or raises `ESTALE`.
3. While a journal is active, its identity and the commit's number name the state. Otherwise the
   *stamp* does, which is the time of modification of the driver's local file. So every writer
   leaves a later stamp than it found, and one with no journal also sets one before it writes.
4. What changes with neither, such as an object at a URL, is named by the handle's `content_tag`.
"""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from typing import NamedTuple

from vfd._errors import DamagedError

# File systems count time in steps from a nanosecond to two seconds.
_STEPS = (1, 10**3, 10**7, 10**9, 2 * 10**9)


class Version(NamedTuple):
    """Pickles hold it, so it keeps its name and place, and new fields need defaults."""

    inode: int
    log: int  # The identity of the journal, or 0.
    number: int  # The commit's number there, or else the stamp.
    size: int
    resume: int = 0  # Where the journal's records since that commit begin, at the earliest.
    tag: str | None = None


def gone(path: str) -> DamagedError:
    text = "the file has changed, and the state that was asked for is gone; open it again"
    return DamagedError(errno.ESTALE, text, path)


def restamp(file: str | int, earlier: int, *, patient: bool = True) -> int:
    """Give the file a stamp after `earlier`, and return it.

    Writes may have left the time as it was: they went to other files, or the clock is coarse.
    Where it is, the stamp runs ahead of the clock. Only the file's owner may choose a time, so
    anybody else who is `patient` waits for the clock.
    """
    accessed = os.stat(file).st_atime_ns
    with suppress(PermissionError):
        for step in _STEPS:
            os.utime(file, ns=(accessed, max(time.time_ns(), earlier + step)))
            if (stamp := os.stat(file).st_mtime_ns) > earlier:
                return stamp
    for _ in range(250):
        os.utime(file)
        if (stamp := os.stat(file).st_mtime_ns) != earlier or not patient:
            break
        time.sleep(0.01)
    return stamp
