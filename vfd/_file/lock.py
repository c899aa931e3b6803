"""The writer's lock on a file, and on its journal.

The file is locked by `flock`, which stock HDF5 honours too. On some systems (NFS, SMB, macOS) that
also counts as a lock on every byte. MPI-IO's own byte-range locks would wait for it for ever, and
SMB refuses I/O through any other descriptor. So each lock is tried out once it is taken. If it is
in the way, it moves to an empty file beside the data, `.NAME.vfd-lock`, which every writer looks
for first.

On other systems (GPFS, Lustre with `localflock`) only byte-range locks reach other nodes. A journal
must be known to be in use everywhere, so it has both kinds. Each rank locks one byte of it, far
beyond any that is read or written.
"""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import struct
from contextlib import suppress

from vfd._file.paths import beside, resolved, sync
from vfd._file.permissions import copy_permissions
from vfd._ranks import fork

# What file systems without locks answer. 524 is the kernel's own ENOTSUPP, from Lustre.
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}
# Linux has byte-range locks that belong to a descriptor. The older kind belongs to the process,
# and is lost as soon as that closes any descriptor of the file.
_HAS_BYTE_LOCKS = hasattr(fcntl, "F_OFD_SETLK")
_BYTE_LOCK, _FAR = struct.Struct("hhqqi4x"), 1 << 60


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
            self._aside_fd, created, held = _locked(self._aside, mode, self.path, wanted=True)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:
            with suppress(FileNotFoundError, PermissionError):
                require_unused(self._aside, self.path)
            return False
        if created:
            copy_permissions(self.path, [self._aside], also=0o600)
        return held

    def take_permissions_of(self, source: str) -> None:
        """For a temporary. Whoever may clear it after a kill must be able to clear its lock."""
        aside = [self._aside] if self._aside_fd >= 0 else []
        copy_permissions(source, [self.path, *aside], also=0o600)

    def is_at(self, path: str) -> bool:
        return is_at(self._fd, path)

    def sync(self) -> None:
        sync(self._fd)

    def release(self) -> None:
        if self._aside_fd >= 0 and is_at(self._aside_fd, self._aside):
            with suppress(OSError):
                os.unlink(self._aside)
        fds, self._fd, self._aside_fd = (self._fd, self._aside_fd), -1, -1
        for fd in fds:
            if fd >= 0:
                unlock(fd)
                os.close(fd)


def lock_log(fd: int, path: str, shown: str) -> bool:
    """For rank 0 of a writer, or a recovery. Raises if it is in use, and is False with no locks."""
    if _has_locked_bytes(fd):
        raise _in_use(shown)
    fork.keep_from_children(fd)
    held = _flock(fd, shown, "r+")
    if held and _HAS_BYTE_LOCKS and _blocks_byte_ranges(path):
        fcntl.flock(fd, fcntl.LOCK_UN)
        held = False
    return lock_lane(fd, 0, shown) or held


def lock_lane(fd: int, lane: int, shown: str) -> bool:
    """A journal is in use for as long as any rank of its writer lives."""
    fork.keep_from_children(fd)
    try:
        return _ask_for_bytes(fd, "F_OFD_SETLK", fcntl.F_WRLCK, _FAR + lane, 1) is not None
    except (BlockingIOError, PermissionError):
        raise _in_use(shown) from None


def is_locked(fd: int) -> bool:
    """Whether another descriptor holds either kind of lock. This one may be for reading only."""
    if _has_locked_bytes(fd):
        return True
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False


def share_lock(fd: int, kind: int = fcntl.LOCK_SH) -> bool:
    """Take `flock` without waiting. False if it is denied, and True where there are no locks."""
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS | {errno.EAGAIN}:
            raise
        return error.errno != errno.EAGAIN
    return True


def require_unused(path: str, shown: str) -> None:
    with open(path, "rb", buffering=0) as file:
        if is_locked(file.fileno()):
            raise _in_use(shown)


def is_open_for_writing(path: str) -> bool:
    """Whether any process has it so, with or without a lock. Only Linux tells, on a local disk."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    with open(path, "rb", buffering=0) as file:
        try:
            # Whoever opens it during the lease sends us a signal, and this one does no harm.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def unlock(fd: int) -> None:
    """A child that has only just been forked would keep the locks through a close."""
    fork.forget(fd)
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
    with suppress(OSError):
        _ask_for_bytes(fd, "F_OFD_SETLK", fcntl.F_UNLCK, _FAR, 0)


def _has_locked_bytes(fd: int) -> bool:
    return _ask_for_bytes(fd, "F_OFD_GETLK", fcntl.F_RDLCK, _FAR, 0) not in (None, fcntl.F_UNLCK)


def _ask_for_bytes(fd: int, command: str, kind: int, start: int, count: int) -> int | None:
    """Returns the kind of lock in the answer, or None where there are no such locks."""
    if not _HAS_BYTE_LOCKS:
        return None
    try:
        answer = fcntl.fcntl(fd, getattr(fcntl, command), _BYTE_LOCK.pack(kind, 0, start, count, 0))
    except OSError as error:
        if error.errno in _NO_LOCKS or error.errno == errno.EINVAL:
            return None
        raise
    return int(_BYTE_LOCK.unpack(answer)[0])


def _locked(path: str, mode: str, shown: str, *, wanted: bool) -> tuple[int, bool, bool]:
    """Returns a descriptor, whether the file was created, and whether it is locked."""
    while True:
        fd, created = _open(path, mode)
        fork.keep_from_children(fd)
        found = False
        try:
            held = wanted and _flock(fd, shown, mode)
            # Its last holder may have replaced or removed it just before letting go.
            if found := is_at(fd, path):
                return fd, created, held
        finally:
            if not found:
                fork.forget(fd)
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


def _in_use(path: str) -> BlockingIOError:
    text = "another writer, or a stock h5py reader, has this file open; close it there first"
    return BlockingIOError(errno.EAGAIN, text, path)


def _flock(fd: int, path: str, mode: str) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _in_use(path) from None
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
