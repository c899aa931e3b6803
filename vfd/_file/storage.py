"""What an open file holds: a driver, its handle and a reservation. Taking and releasing them."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from vfd._driver import claims
from vfd._driver.driver import Driver, OpenRequest
from vfd._driver.forwarding import TakingTurns, WrapperHandle, give_up, hears_the_outcome
from vfd._driver.handle import Handle, classes_named_by
from vfd._driver.registry import get_driver
from vfd._driver.wrapper import completed, core_of, local_file
from vfd._errors import OptionError, logged
from vfd._file.reservation import Reservation
from vfd._ranks.owned import OwnedTeam
from vfd._ranks.team import Team

_MOST_REPLACEMENTS = 20


@dataclass(frozen=True)
class Intent:
    """The arguments of `vfd.open`, checked. The mode is r, r+, w or x."""

    path: str
    mode: str
    driver: Driver | None
    staged: bool = False
    locking: bool = True


@dataclass
class Storage:
    intent: Intent
    team: OwnedTeam
    driver: Driver
    handle: Handle
    reservation: Reservation
    size: int  # When it was opened.

    def release(self, *, keep: bool, has_data: bool = False) -> None:
        """Collective: close the handle and unlock. `keep` says that the file is complete."""
        if self.intent.mode == "r":
            self._close_handle()
            return
        with ExitStack() as afterwards:
            afterwards.callback(self.reservation.release)
            with ExitStack() as unless_published:
                if self.intent.staged:
                    unless_published.callback(self.reservation.discard)
                try:
                    if hears_the_outcome(self.handle):
                        with self.team.step("close: the outcome"):
                            self.handle.commit() if keep else self.handle.abort()
                finally:
                    self._close_handle()
                if keep and self.intent.staged:
                    self.reservation.publish(has_data=has_data)
                    unless_published.pop_all()

    def _close_handle(self) -> None:
        with self.team.step("close: the handle"):
            self.handle.close()


def attach(intent: Intent, team: OwnedTeam) -> Storage:
    """Collective. If a staged writer replaces the file meanwhile, start again."""
    if intent.mode in ("w", "x"):
        return _attach(intent, team, None)

    def inode() -> int | None:
        with suppress(OSError):
            return os.stat(intent.path).st_ino if team.rank == 0 else None
        return None

    def require_the_same_file() -> None:
        if inode() != before:
            text = "the file was replaced while it was being opened"
            raise OSError(errno.ESTALE, text, intent.path)

    tries = _MOST_REPLACEMENTS
    while True:
        before, tries = inode(), tries - 1
        try:
            return _attach(intent, team, require_the_same_file)
        except OSError:
            if not (tries and team.largest("open: whether to try again", inode() != before)[0]):
                raise


def _attach(intent: Intent, team: OwnedTeam, confirm: Callable[[], None] | None) -> Storage:
    path, mode = intent.path, intent.mode
    driver = chosen(path, intent.driver, team, existing=mode in ("r", "r+"))
    with team.step("open: the driver"):
        able = driver.capabilities
        request = OpenRequest(
            path, mode, team=team if able.parallel else Team(), locking=intent.locking
        )
        _require_capabilities(driver, intent, team)
        driver.check(request)
    reservation = Reservation(team, driver)
    handle: Handle | None = None

    def measure() -> list[int]:
        assert handle is not None
        size = handle.size() if team.rank == 0 else 0
        if confirm:
            confirm()
        return [size]

    try:
        if mode != "r":
            grant = reservation.take(path, mode, staged=intent.staged, locking=intent.locking)
            request = replace(request, **grant._asdict())
        with team.step("open: the handle"):
            handle = driver.open(request)
            if request.staged_for == request.path and not hears_the_outcome(handle):
                raise _cannot_stage(driver)
        (size,) = team.largest_of("open: the size", measure)
    except Exception:
        # A step, so that ranks without a handle meet those whose close is collective.
        with logged(f"closing {path!r} after a failed open"), team.step("open: giving up"):
            if handle is not None:
                give_up(handle, mode)
        with logged(f"cleaning up after a failed open of {path!r}"):
            reservation.undo()
        raise
    if not able.thread_safe:
        handle = TakingTurns(handle)
    return Storage(intent, team, driver, handle, reservation, size)


def chosen(path: str, given: Driver | None, team: Team, *, existing: bool) -> Driver:
    """The driver to use: the one that was named, over those that recognise the file."""
    names = None
    if existing:
        names = team.from_first("which driver", lambda: claims.missing_layers(path, given) or None)
    driver = given
    for name in [*(names or ()), "posix" if team.comm is None else "mpio"]:
        driver = completed(driver, partial(get_driver, name))
    assert driver is not None
    return driver


def _require_capabilities(driver: Driver, intent: Intent, team: Team) -> None:
    able = driver.capabilities
    if team.size > 1 and not able.parallel:
        raise OptionError(
            f"the {driver.name} driver works in one process only; leave out comm, "
            "or use mpio, posix or subfiling"
        )
    if intent.mode != "r" and not able.writable:
        raise io.UnsupportedOperation(f"the {driver.name} driver is read-only; use mode r")
    if intent.staged and not able.staged:
        raise OptionError(f"the {driver.name} driver cannot stage a file; leave out staged=True")
    if intent.staged and local_file(driver, intent.path) is None and _never_commits(driver):
        raise _cannot_stage(driver)


def _never_commits(driver: Driver) -> bool:
    """Whether that is plain without opening a handle, which would empty the old file."""
    kind = type(core_of(driver) or driver)
    named = classes_named_by(kind.open)
    near = vars(sys.modules[kind.__module__]).values() if kind.__module__ in sys.modules else ()
    known = [*named, *(c for c in near if isinstance(c, type) and issubclass(c, Handle))]
    return bool(named) and all(c.commit in (Handle.commit, WrapperHandle.commit) for c in known)


def _cannot_stage(driver: Driver) -> OptionError:
    return OptionError(
        f"the {driver.name} driver cannot stage this file: it has no local path to rename, and "
        "its handle has no commit; leave out staged=True"
    )
