"""The side folder `.NAME.vfd-share`, in which each loan has a folder with a random name."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
import time
import uuid
from contextlib import suppress

from vfd._file.lock import is_locked, lock_log, require_unused, share_lock, unlock
from vfd._file.paths import beside
from vfd._file.permissions import copy_permissions
from vfd._ranks import fork

# The gate's first byte says whether the loan has ended. The lender locks the other file.
GATE, LENDER = "gate", "lender"
# Borrowers may fill the disk. The gate's file keeps room for the lender until it is shut.
_GATE_BYTES, _RESERVE_BYTES = 16, 256 << 10
# A borrower is in the gate for one write. Only one that has been stopped takes longer than this.
_PATIENCE_SECONDS = 5


class Folder:
    """Rank 0 of the lender has it. `file` is where the data is now, and `target` its real name."""

    def __init__(self, target: str, file: str) -> None:
        self.path = os.path.join(beside(target, "share"), uuid.uuid4().hex)
        self._fd = -1
        try:
            self._make(file)
        except BaseException:
            self.remove()
            raise

    def _make(self, file: str) -> None:
        # Whoever may write the file must be able to borrow it, and to tidy up after a kill.
        searchable = (stat.S_IMODE(os.stat(file).st_mode) & 0o444) >> 2 | 0o700
        for folder in (os.path.dirname(self.path), self.path):
            with suppress(FileExistsError):
                os.mkdir(folder)
                copy_permissions(file, [folder], also=searchable)
        lender, gate = os.path.join(self.path, LENDER), os.path.join(self.path, GATE)
        self._fd = os.open(lender, os.O_RDWR | os.O_CREAT, 0o666)
        self.is_locked = lock_log(self._fd, lender, file)
        with open(gate, "xb") as new:
            new.write(bytes(_GATE_BYTES + _RESERVE_BYTES))
        copy_permissions(file, [lender, gate], also=0o600)
        os.symlink(GATE, os.path.join(self.path, "trial"))  # Claims are symbolic links.

    def remove(self, *, patient: bool = False) -> None:
        """While a borrower is stuck in the gate, the folder stays to warn the next writer."""
        try:
            if shut(self.path, patient=patient):
                _remove(self.path)
        finally:
            fd, self._fd = self._fd, -1
            if fd >= 0:
                unlock(fd)
                os.close(fd)


class Gate:
    """A borrower changes things only inside `with gate:`. One thread at a time may use it."""

    def __init__(self, folder: str, shown: str, *, sees_locks: bool) -> None:
        """Where this host may not see the lender's lock, a lock that is free means nothing."""
        self._shown, self._fds = shown, list[int]()
        try:
            for name in (GATE, LENDER):
                self._fds.append(os.open(os.path.join(folder, name), os.O_RDWR))
                fork.keep_from_children(self._fds[-1])
            self._watches = sees_locks or is_locked(self._fds[1])
        except BaseException as error:
            self.close()
            if isinstance(error, FileNotFoundError):
                raise ended(shown, ", or this host cannot see its folder") from None
            raise

    def __enter__(self) -> int:
        """Returns the descriptor of the gate's file."""
        if not share_lock(self._fds[0]):
            raise ended(self._shown)
        try:
            self.require_open()
        except BaseException:
            self.__exit__()
            raise
        return self._fds[0]

    def require_open(self) -> None:
        if os.pread(self._fds[0], 1, 0) != b"\0":
            raise ended(self._shown)
        if self._watches and not is_locked(self._fds[1]):
            raise ended(self._shown, ", since the process that had the file open has died")

    def __exit__(self, *details: object) -> None:
        with suppress(OSError):  # The file system may have no locks.
            fcntl.flock(self._fds[0], fcntl.LOCK_UN)

    def close(self) -> None:
        while self._fds:
            fork.forget(fd := self._fds.pop())
            os.close(fd)


def ended(shown: str, why: str = "") -> ValueError:
    return ValueError(f"the sharing of {shown!r} has ended{why}")


def shut(folder: str, *, patient: bool = True) -> bool:
    """End a loan. False if a borrower is still in the middle of a write."""
    deadline = time.monotonic() + patient * _PATIENCE_SECONDS
    with suppress(FileNotFoundError), open(os.path.join(folder, GATE), "r+b", 0) as gate:
        gate.write(b"\1")
        gate.truncate(_GATE_BYTES)
        while not share_lock(gate.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        unlock(gate.fileno())
    return True


def clear(target: str) -> None:
    """Before a file is written, rolled back or removed: end the loans that were left."""
    side = beside(target, "share")
    if not os.path.isdir(side):
        return
    for folder in (os.path.join(side, name) for name in os.listdir(side)):
        with suppress(FileNotFoundError):
            require_unused(os.path.join(folder, LENDER), target)
        if not shut(folder):
            text = "a worker of its last writer is stopped in the middle of a write; end it first"
            raise BlockingIOError(errno.EAGAIN, text, target)
        _remove(folder)
    with suppress(OSError):
        os.rmdir(side)


def _remove(folder: str) -> None:
    """Its gate is shut, so whatever stays behind does no harm."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        os.rmdir(os.path.dirname(folder))
