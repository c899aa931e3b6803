"""Whether the file is still its writer's.

Locks keep out only those who ask for them. `rm` and `mv` do not, and stock HDF5 empties a file
before it asks.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from vfd._driver.handle import Handle
from vfd._errors import DamagedError
from vfd._file.journal.format import NO_STAMP, State
from vfd._file.journal.log import Log
from vfd._file.version import restamp


class Tenure:
    """Each rank has one. Only rank 0 calls `begin`, and looks at the names."""

    def __init__(self, handle: Handle, file: str) -> None:
        self._handle, self._file = handle, file
        self._size_is_cheap = not handle.notices_cuts
        self.least = 0  # This rank knows the file to have at least this size.
        self._fd, self._was_cut = -1, False
        self._is_the_data = False  # Whether `_fd` tells the size, which is the quickest way.

    def begin(self, size: int) -> None:
        self._fd = os.open(self._file, os.O_RDONLY)
        self._first, self.least = os.fstat(self._fd), size
        self._inode = self._first.st_ino
        descriptor = getattr(self._handle, "descriptor", lambda: None)()
        self._is_the_data = isinstance(descriptor, int) and os.path.sameopenfile(
            descriptor, self._fd
        )

    def end(self) -> None:
        fd, self._fd = self._fd, -1
        self._is_the_data = False
        if fd >= 0:
            os.close(fd)

    def require_uncut(self) -> None:
        """Call it before the file is written at its end, which would hide a cut."""
        if self._is_the_data:
            size = os.lseek(self._fd, 0, os.SEEK_END)
        else:
            size = self._handle.size() if self._size_is_cheap else self.least
        if size < self.least:
            raise self._cut()

    def checked_size(self, log: Log, closing: bool) -> int:
        """Before a commit. The last one needs no journal afterwards, so the names may be others."""
        try:
            info = os.stat(self._file)
        except FileNotFoundError:
            info = None
        if info is None or info.st_ino != self._inode:
            info = os.fstat(self._fd)
            if not info.st_nlink:
                raise self._error(errno.ENOENT, "the file was removed or replaced")
            if not closing:
                raise self._error(errno.ESTALE, "the file was moved away from its journal")
        if self._was_taken_over(log) if closing else log.was_removed():
            raise self._error(errno.ESTALE, "the journal was removed")
        size = info.st_size
        # The local file may be a small one that only leads to the data.
        if not self._is_the_data and size >= min(self.least, self._first.st_size):
            size = self._handle.size()
        if size < self.least:
            raise self._cut()
        self.least = size
        return size

    def is_lost(self, log: Log | None) -> bool:
        """Whether somebody else has changed the file, so that the log no longer fits it."""
        with suppress(OSError):
            self.require_uncut()
        return self._was_cut or (self._fd >= 0 and log is not None and self._was_taken_over(log))

    def _was_taken_over(self, log: Log) -> bool:
        """That can happen only where the file system has no locks."""
        status = log.status()
        if status.state == State.SEALED and (status.stamp != NO_STAMP or status.commit < 0):
            return True
        return not log.is_in_place() and os.path.lexists(log.path)

    def last_stamp(self, *, changed: bool) -> int:
        if self._fd < 0:
            return os.stat(self._file).st_mtime_ns
        stamp = os.fstat(self._fd).st_mtime_ns
        return restamp(self._fd, self._first.st_mtime_ns) if changed else stamp

    def _cut(self) -> DamagedError:
        self._was_cut = True
        return self._error(errno.EIO, "another program has emptied the file, or cut it short")

    def _error(self, code: int, what: str) -> DamagedError:
        return DamagedError(code, f"{what} while it was being written", self._file)
