"""What is done to a path before a driver opens it for writing, and undone afterwards."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from vfd._driver import claims
from vfd._driver.claims import Sweeper
from vfd._driver.driver import Driver
from vfd._driver.wrapper import local_file
from vfd._errors import logged
from vfd._file.journal.log import discard as discard_log
from vfd._file.lock import Lock
from vfd._file.paths import resolved
from vfd._file.staging import Stage, clear_remains
from vfd._ranks.team import Team

T = TypeVar("T")


class Grant(NamedTuple):
    """What the driver is to open, as fields of its `OpenRequest`."""

    path: str
    mode: str
    locked: bool = False
    staged_for: str | None = None


class Reservation:
    """The lock or the stage of one file. Rank 0 holds them, but the methods are collective."""

    def __init__(self, team: Team, driver: Driver) -> None:
        self._team, self._driver = team, driver
        self._lock: Lock | None = None
        self._stage: Stage | None = None
        self._sweepers: list[Sweeper] = []

    def take(self, path: str, mode: str, *, staged: bool, locking: bool) -> Grant:
        return self._with_sweeping(
            "open: the lock", lambda: self._take(path, mode, staged, locking)
        )

    def _take(self, path: str, mode: str, staged: bool, locking: bool) -> Grant:
        driver = self._driver
        local, guessed = local_file(driver, path), driver.local_path(path)
        lockable = local is not None and driver.can_lock(path)
        if locking and mode == "w" and not lockable and guessed and os.path.isfile(guessed):
            # This driver holds no lock, but must not empty a file whose writer does.
            Lock(guessed, "r").release()
        if local is None:
            if mode == "w" and guessed:
                self._sweepers += claims.clear(path, driver, only_named=True)
            return Grant(path, mode, staged_for=path if staged else None)
        locking = locking and lockable
        if staged:
            stage = self._stage = Stage(local, mode, driver, self._sweepers, locking=locking)
            return Grant(stage.path, "w", stage.locked, stage.target)
        if locking:
            self._lock = Lock(local, mode)
        self._sweepers += clear_remains(local, driver, locking=locking)
        if mode == "w" or (mode == "x" and (self._lock or not os.path.lexists(local))):
            discard_log(resolved(local))
        if mode == "w" and not (self._lock and self._lock.created):
            self._sweepers += claims.clear(local, driver)
            if self._lock and not self._lock.is_at(local):
                self._lock.release()
                self._lock = Lock(local, mode)
        if self._lock is None:
            return Grant(path, mode)
        # Taking the lock has made the file, and has made the check that x asks for.
        return Grant(path, "w" if mode == "x" else mode, self._lock.held)

    def publish(self, *, has_data: bool, sync: bool = True, has_new_log: bool = False) -> None:
        """Put the staged file in its place. The lock goes with it."""

        def publish() -> None:
            if self._stage:
                self._stage.publish(has_data=has_data, sync=sync, has_new_log=has_new_log)

        self._with_sweeping("close: publishing", publish)

    def discard(self) -> None:
        """Remove the staged file, unless it was published."""
        self._with_sweeping("close: discarding", self._discard)

    def _discard(self) -> None:
        if self._stage:
            self._stage.discard()

    def undo(self) -> None:
        """After a failed open, leave no file that was made only to be locked."""

        def remove() -> None:
            self._discard()
            lock = self._lock
            if lock and lock.created and lock.is_at(lock.path):
                with logged(f"clearing {lock.path!r} after a failed open"):
                    self._sweepers += claims.clear(lock.path, self._driver)
                claims.remove([lock.path])

        try:
            self._with_sweeping("open: cleaning up", remove)
        finally:
            self.release()

    def release(self) -> None:
        with self._team.step("close: unlocking"):
            self._unlock()

    def release_alone(self) -> None:
        """For ranks that can no longer meet."""
        try:
            self._discard()
        finally:
            self._unlock()

    def _unlock(self) -> None:
        held, self._lock, self._stage = self._lock or self._stage, None, None
        if held:
            held.release()

    def _with_sweeping(self, name: str, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and then the sweepers that it has collected on all ranks."""
        result, sweepers = self._team.from_first(name, lambda: (work(), list(self._sweepers)))
        self._sweepers.clear()
        sweep(self._team, sweepers)
        return result


def sweep(team: Team, sweepers: list[Sweeper]) -> None:
    for sweeper in sweepers:
        with team.step("removing the old file from all nodes"):
            sweeper(team)
