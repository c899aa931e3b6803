"""What rank 0 does to a path before a driver opens it for writing, and undoes afterwards."""

from __future__ import annotations

import os
from contextlib import suppress

from vfd._driver import claims as _claims
from vfd._driver.driver import Driver
from vfd._file.lock import Lock
from vfd._file.staging import Stage, clear_remains


class Reservation:
    """The lock or the stage of one file. Empty for readers, and on the other ranks."""

    def __init__(self) -> None:
        self._lock: Lock | None = None
        self._stage: Stage | None = None

    def take(
        self, path: str, mode: str, driver: Driver, *, staged: bool, locking: bool
    ) -> tuple[str, str, bool, str | None]:
        """Returns the path and mode for the driver, whether it is locked, and what it replaces."""
        core, local = driver._core(), driver.local_path(path)
        assert core is not None
        if mode == "r" or local is None:
            return path, mode, False, None
        if locking and mode == "w" and not driver.can_lock(path) and os.path.isfile(local):
            # This driver holds no lock, but must not clear away a file whose writer does.
            Lock(local, "r").release()
        locking = locking and driver.can_lock(path)
        if staged:
            stage = self._stage = Stage(path, mode, core, locking=locking)
            return stage.path, "w", stage.locked, stage.target
        if locking:
            self._lock = Lock(local, mode)
        clear_remains(local, core, locking=locking)
        if mode == "w" and not (self._lock and self._lock.created):
            _claims.clear(local, core)
            if self._lock and not self._lock.is_at(local):
                self._lock.release()
                self._lock = Lock(local, mode)
        if self._lock is None:
            return path, mode, False, None
        # Taking the lock has made the file, and has made the check that x asks for.
        return path, "w" if mode == "x" else mode, self._lock.held, None

    def publish(self) -> None:
        if self._stage:
            self._stage.publish()

    def undo(self, driver: Driver | None) -> None:
        """After a failed open, leave no file that was made only to be locked."""
        lock = self._lock
        if lock and lock.created and lock.is_at(lock.path):
            with suppress(OSError):
                _claims.clear(lock.path, driver and driver._core())
            with suppress(OSError):
                os.unlink(lock.path)
        self.release()

    def release(self) -> None:
        held, self._lock, self._stage = self._lock or self._stage, None, None
        if held:
            held.release()
