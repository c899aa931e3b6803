"""Replacing a file in one step: write a temporary beside it, then rename."""

from __future__ import annotations

import errno
import os
import stat
import zlib
from contextlib import suppress

from vfd._driver import claims as _claims
from vfd._driver.driver import Driver
from vfd._file.lock import Lock


class Stage:
    """The temporary of one staged file. Rank 0 has it."""

    def __init__(self, path: str, mode: str, driver: Driver, *, locking: bool) -> None:
        # realpath would make sense of "file/" and "missing/../file", which open() does not.
        os.stat(os.path.join(os.path.dirname(path), os.curdir))
        self.target = os.path.realpath(path)
        self.path = _beside(self.target, "new")
        self._replaces, self._driver, self._locking = mode == "w", driver, locking
        if not self._replaces and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        self._old = self._lock_target()
        try:
            clear_remains(self.target, driver, locking=locking)
            self._new = Lock(self.path, "x", wanted=locking)
        except BaseException as error:
            if isinstance(error, OSError) and error.filename == self.path:
                error.filename = path
            if self._old:
                self._old.release()
            raise
        self.locked = self._new.held
        self._copy_permissions([self.path], also=stat.S_IRUSR | stat.S_IWUSR)

    def _lock_target(self) -> Lock | None:
        try:
            lock = Lock(self.target, "r+", wanted=self._locking)
        except FileNotFoundError:
            return None
        if not os.path.isfile(self.target):
            lock.release()
            raise OSError(errno.EINVAL, "only a regular file can be staged", self.target)
        return lock

    def _copy_permissions(self, files: list[str], also: int = 0) -> None:
        with suppress(FileNotFoundError):
            old = os.stat(self.target)
            for file in files:
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):  # Giving a file away takes privileges.
                        os.chown(file, *owner)
                os.chmod(file, stat.S_IMODE(old.st_mode) | also)

    def publish(self) -> None:
        """Put the temporary, whose data is synced, in the target's place."""
        if not self._new.is_at(self.path):
            raise OSError(errno.ESTALE, "another writer removed the staged file", self.target)
        files = self._driver.files(self.path)
        self._copy_permissions(files)
        self._new.sync()
        folder = os.path.dirname(self.target)
        for other in {os.path.dirname(file) for file in files if file != self.path}:
            _sync_folder(other)
        if not self._replaces:
            os.link(self.path, self.target)  # Unlike a rename, this never replaces.
            os.unlink(self.path)
            _sync_folder(folder)
            return
        self._old = self._old or self._lock_target()
        others = self._old_companions()
        if others:
            # If we die after the rename, this link leads the next writer to the old files.
            with suppress(OSError):
                os.link(self.target, _beside(self.target, "old"))
        os.replace(self.path, self.target)
        _sync_folder(folder)
        for file in [*reversed(others), _beside(self.target, "old")]:
            with suppress(FileNotFoundError):
                os.unlink(file)

    def _old_companions(self) -> list[str]:
        """The old file's other files. A damaged set must not keep its replacement out."""
        with suppress(OSError):
            if self._old and (owner := _claims.owner(self.target, self._driver)):
                return [file for file in owner.files(self.target) if file != self.target]
        return []

    def release(self) -> None:
        """Let go, and discard the temporary unless it was published."""
        try:
            if self._new.is_at(self.path):
                _remove(self.path, self.target, self._driver)
        finally:
            self._new.release()
            if self._old:
                self._old.release()


def clear_remains(path: str, driver: Driver, *, locking: bool) -> None:
    """Remove what a killed staged writer left. Raises if that writer is alive."""
    target = os.path.realpath(path)
    for remains in (_beside(target, "new"), _beside(target, "old")):
        if os.path.lexists(remains):
            # A second name of the target itself would meet our own lock.
            lock = Lock(remains, "r", wanted=locking and not _same_file(remains, target))
            try:
                _remove(remains, target, driver)
            finally:
                lock.release()


def _remove(remains: str, target: str, driver: Driver) -> None:
    if not _same_file(remains, target) and not os.path.islink(remains):
        _claims.clear(remains, driver)
    with suppress(FileNotFoundError):
        os.unlink(remains)


def _same_file(one: str, other: str) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)


def _beside(target: str, age: str) -> str:
    folder, name = os.path.split(target)
    if len(os.fsencode(name)) > 200:  # Leave room for the suffix.
        name = f"{name[:48]}{zlib.crc32(os.fsencode(name)):08x}"
    return os.path.join(folder, f".{name}.vfd-{age}")


def _sync_folder(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
