"""What is done to a path before a driver opens it for writing, and undone afterwards."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from vfd._driver import claims
from vfd._driver.claims import Sweeper
from vfd._driver.driver import Driver
from vfd._driver.wrapper import Wrapper, local_file
from vfd._errors import logged
from vfd._file.journal.log import discard as discard_log
from vfd._file.lock import Lock
from vfd._file.paths import resolved
from vfd._file.permissions import copy_permissions
from vfd._file.staging import Spared, Stage, clear_remains, side_files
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
        self._spared: Spared | None = None
        self._is_unsettled = False
        self._local: str | None = None
        self._old_sides: list[str] = []
        self._sweepers: list[Sweeper] = []

    def take(self, path: str, mode: str, *, staged: bool, locking: bool) -> Grant:
        grant, self._is_unsettled = self._with_sweeping(
            "open: the lock", lambda: (self._take(path, mode, staged, locking), bool(self._spared))
        )
        return grant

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
        self._local = local
        if locking:
            self._lock = Lock(local, mode)
        self._sweepers += clear_remains(local, driver, locking=locking)
        if mode == "w" or (mode == "x" and (self._lock or not os.path.lexists(local))):
            discard_log(resolved(local))
        if mode == "w" and not (self._lock and self._lock.created):
            self._make_way(local, locking)
        if isinstance(driver, Wrapper):
            with logged(f"listing the files beside {local!r}"):
                self._old_sides = side_files(driver, local)
        if self._lock is None:
            return Grant(path, mode)
        # Taking the lock has made the file, and has made the check that x asks for.
        return Grant(path, "w" if mode == "x" else mode, self._lock.held)

    def _make_way(self, local: str, locking: bool) -> None:
        """For mode w, on a file that exists."""
        driver, owners = self._driver, claims.claims(local, self._driver)
        if not owners:  # A driver may still keep files for a stub that this data has replaced.
            self._sweepers += claims.clear(local, driver)
        if Spared.suits(local, driver, owners):
            with suppress(OSError):  # The folder may be read-only, or have no hard links.
                self._spared = Spared(local, driver, owners, locking=locking)
                return
        if owners:
            self._sweepers += claims.clear(local, driver)
        if self._lock and not self._lock.is_at(local):
            self._lock.release()
            self._lock = Lock(local, "w")

    def staged_inode(self) -> int:
        """0 without a stage. It needs no other rank."""
        return os.stat(self._stage.path).st_ino if self._stage else 0

    def settle(self) -> None:
        """The open can no longer be refused."""

        def drop_the_old_file() -> None:
            if self._spared:
                self._sweepers += self._spared.drop()

        if self._is_unsettled:
            self._is_unsettled = False
            self._with_sweeping("open: removing the old file", drop_the_old_file)
        if self._local and isinstance(self._driver, Wrapper):
            with logged(f"setting the permissions of the files beside {self._local!r}"):
                sides = side_files(self._driver, self._local)
                copy_permissions(self._local, [s for s in sides if s not in self._old_sides])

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
        """After a failed open, put back the old file, and leave none that was made to be locked."""

        def remove() -> None:
            self._discard()
            if self._spared and self._is_unsettled:
                self._sweepers += self._spared.put_back()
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
        spared, self._spared = self._spared, None
        if spared:
            spared.lock.release()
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
