"""The writer's `flock` on a path."""

from __future__ import annotations

import errno
import fcntl
import os
from contextlib import suppress

# What file systems without locks answer. 524 is the kernel's own ENOTSUPP, from Lustre.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}


class Lock:
    """Holds `path` open, creating it for modes w and x, and locked where that is possible."""

    def __init__(self, path: str, mode: str, *, wanted: bool = True) -> None:
        self.path = path
        while True:
            self._fd, self.created = _open(path, mode)
            try:
                self.held = wanted and _flock(self._fd, path, mode)
            except BaseException:
                os.close(self._fd)
                raise
            # Its last holder may have replaced or removed it just before letting go.
            if self.is_at(path):
                return
            os.close(self._fd)

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(os.fstat(self._fd), os.stat(path))
        except FileNotFoundError:
            return False

    def sync(self) -> None:
        os.fsync(self._fd)

    def release(self) -> None:
        if self._fd < 0:
            return
        fd, self._fd = self._fd, -1
        with suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)  # A forked child would keep it through a close.
        os.close(fd)


def _open(path: str, mode: str) -> tuple[int, bool]:
    if mode in ("r", "r+"):
        return os.open(path, os.O_RDONLY if mode == "r" else os.O_RDWR), False
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
    except FileExistsError:
        if mode == "x":
            raise
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666), False


def _flock(fd: int, path: str, mode: str) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        text = "another writer, or a stock h5py reader, has this file open; close it there first"
        raise BlockingIOError(errno.EAGAIN, text, path) from None
    except OSError as error:
        # NFS locks only what is open for writing.
        if error.errno in _NO_LOCKS or (mode, error.errno) == ("r", errno.EBADF):
            return False
        raise
    return True
