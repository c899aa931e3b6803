"""The writer's `flock` on a path.

On some systems (NFS, SMB, macOS) a `flock` also counts as a lock on every byte. MPI-IO's own
byte-range locks would wait for it for ever, and SMB refuses I/O through any other descriptor. So
each lock is tried out once it is taken. If it is in the way, it moves to an empty file beside the
data, `.NAME.vfd-lock`, which every writer looks for first.
"""

from __future__ import annotations

import errno
import fcntl
import os
from contextlib import suppress

from vfd._file.paths import beside, resolved

# What file systems without locks answer. 524 is the kernel's own ENOTSUPP, from Lustre.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}


class Lock:
    """Holds `path` open, creating it for modes w and x, and locked where that is possible."""

    def __init__(self, path: str, mode: str, *, wanted: bool = True) -> None:
        self.path = path
        self._fd = self._aside_fd = -1
        self._aside = beside(resolved(path), "lock")
        try:
            # A live writer's I/O must not meet our lock even for an instant, so its file is first.
            found = wanted and mode != "x" and self._lock_aside("r+")
            self._fd, self.created, self.held = _locked(path, mode, path, wanted=wanted)
            if self.held and _blocks_byte_ranges(path):
                self.held = found or self._lock_aside("w")
                fcntl.flock(self._fd, fcntl.LOCK_UN)
        except BaseException:
            self.release()
            raise

    def _lock_aside(self, mode: str) -> bool:
        try:
            self._aside_fd, _, held = _locked(self._aside, mode, self.path, wanted=True)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        return held

    def is_at(self, path: str) -> bool:
        return is_at(self._fd, path)

    def sync(self) -> None:
        os.fsync(self._fd)

    def release(self) -> None:
        if self._aside_fd >= 0:
            with suppress(OSError):
                os.unlink(self._aside)
        fds, self._fd, self._aside_fd = (self._fd, self._aside_fd), -1, -1
        for fd in fds:
            if fd >= 0:
                unlock(fd)
                os.close(fd)


def lock_if_harmless(fd: int, path: str, shown: str) -> bool:
    """Lock an open file, unless that would block I/O on it. Raises if another has it locked."""
    held = _flock(fd, shown, "r+")
    if held and _blocks_byte_ranges(path):
        unlock(fd)
        return False
    return held


def is_locked(fd: int) -> bool:
    """Whether another descriptor holds an exclusive lock on the file."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    unlock(fd)
    return False


def unlock(fd: int) -> None:
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)  # A forked child would keep the lock through a close.


def _locked(path: str, mode: str, shown: str, *, wanted: bool) -> tuple[int, bool, bool]:
    """Returns a descriptor, whether the file was created, and whether it is locked."""
    while True:
        fd, created = _open(path, mode)
        try:
            held = wanted and _flock(fd, shown, mode)
            # Its last holder may have replaced or removed it just before letting go.
            if is_at(fd, path):
                return fd, created, held
        except BaseException:
            os.close(fd)
            raise
        os.close(fd)


def is_at(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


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


def _blocks_byte_ranges(path: str) -> bool:
    """Whether a byte of the locked file is denied to a second descriptor."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    finally:
        os.close(fd)  # This drops the byte's lock.
    return False
