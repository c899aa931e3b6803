"""Claiming space with no lock, as a chain of symbolic links.

The link that is named by a claim's start holds its end. Creating it either succeeds, or tells where
to try next, and that is atomic on any file system that has such links.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from vfd._errors import DamagedError
from vfd._request.vector import MAX_ADDRESS

_END = "end"
_LEAST_BYTES = 64 << 10
# A claim is this share of what its process has used, and so is the most that stays unused.
_GROWTH = 32
# Here the gate's file has the start of a recent claim, which spares a newcomer the walk.
_HINT_AT = 8


class Claims:
    """The space that one process has claimed. Pages are never shared, since hosts cache them."""

    def __init__(self, folder: str, start: int, page: int) -> None:
        self._folder, self._frontier, self._page = folder, start, page
        self._next = self._stop = self._used = 0

    def take(self, size: int) -> int | None:
        """The address of so many bytes, or None if that needs a new claim."""
        if self._next + size > self._stop:
            return None
        self._next, self._used = self._next + size, self._used + size
        return self._next - size

    def claim(self, size: int, gate: int) -> int:
        """As `take`, with a new claim."""
        step = max(_LEAST_BYTES, self._used // _GROWTH)
        wanted = step if 8 * size <= step else size
        wanted = -(-wanted // self._page) * self._page
        hint = int.from_bytes(os.pread(gate, 8, _HINT_AT), "little")
        if hint > self._frontier and os.path.islink(os.path.join(self._folder, str(hint))):
            self._frontier = hint
        start = _append(self._folder, self._frontier, wanted)
        self._frontier = start + wanted
        os.pwrite(gate, start.to_bytes(8, "little"), _HINT_AT)
        addr = self._next if start == self._stop else start
        if start == self._stop or wanted - size > self._stop - self._next:
            self._next, self._stop = addr + size, start + wanted
        self._used += size
        return addr


def _append(folder: str, start: int, size: int) -> int:
    while True:
        if start + size > MAX_ADDRESS // 4:
            raise OSError(errno.EFBIG, f"the file has no room for another {size} bytes")
        if (end := _end_of(folder, start)) is not None:
            start = end
            continue
        with suppress(FileExistsError):
            os.symlink(str(start + size), os.path.join(folder, str(start)))
            return start


def end_of_all(folder: str, start: int) -> int:
    """Where the last claim ends. Call it once the gate is shut."""
    while (end := _end_of(folder, start)) is not None:
        start = end
    return start


def seal(folder: str, start: int) -> int:
    """The same, while a borrower may still be in the gate."""
    while True:
        with suppress(FileExistsError):
            os.symlink(_END, os.path.join(folder, str(start := end_of_all(folder, start))))
            return start


def _end_of(folder: str, start: int) -> int | None:
    link = os.path.join(folder, str(start))
    try:
        text = os.readlink(link)
    except FileNotFoundError:
        return None
    if text == _END:
        raise ValueError("the sharing of the file has ended")
    if not (text.isascii() and text.isdecimal() and start < int(text) <= MAX_ADDRESS):
        raise DamagedError(errno.EIO, f"a claim ends at {text!r}", link)
    return int(text)
