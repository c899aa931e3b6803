"""Rolling back what a dead writer left unfinished."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack
from dataclasses import replace

from vfd._driver.driver import Driver, OpenRequest
from vfd._errors import logged
from vfd._file.handles import in_use
from vfd._file.journal import log as logs
from vfd._file.journal.beneath import lower_driver
from vfd._file.journal.check import Survey, require_match, survey
from vfd._file.journal.format import State, Status
from vfd._file.journal.log import Log
from vfd._file.journal.undo import require_sound, roll_back
from vfd._file.journal.view import is_about
from vfd._file.reservation import Reservation
from vfd._file.staging import place_sides
from vfd._file.version import restamp
from vfd._ranks.owned import OwnedTeam


def recover(file: str, driver: Driver, request: OpenRequest, team: OwnedTeam) -> bool:
    """Collective. `file` is the local file of the request. Returns whether it had a log."""
    reservation = Reservation(team, driver)
    log: Log | None = None
    plan: tuple[Log, Status, Survey] | None = None

    def read_the_log() -> tuple[int, int, int]:
        nonlocal log, plan
        if team.rank == 0:
            logs.require_disposable(file)
        if team.rank == 0 and (log := Log.open(file, "r+")):
            cleanup.callback(log.close)
            log.claim()
            if not log.is_in_place():  # Its writer ended, or went on to another, just now.
                raise BlockingIOError(errno.EAGAIN, "another writer was using the file", file)
            if is_about(log, status := log.status(), os.stat(file)):
                plan = log, status, survey(log, status)
                require_sound(*plan)
                if status.state == State.PENDING:
                    place_sides(file, driver)
        return log is not None, plan is not None, bool(log and log.is_beneath)

    def unlock() -> None:
        with logged(f"unlocking {file!r} after its recovery"):
            reservation.release()

    with ExitStack() as cleanup:
        cleanup.callback(unlock)
        grant = reservation.take(request.path, "r+", staged=False, locking=request.locking)
        found, unfinished, beneath = team.largest_of("recovery: reading the log", read_the_log)
        lower = lower_driver(driver) if beneath else driver
        if unfinished:
            # Merely opening for writing changes some drivers' files, and a mismatch must not.
            reading = in_use(lower, replace(request, mode="r"), team)
            with reading as handle, team.step("recovery: checking"):
                if plan:
                    require_match(*plan, handle)
            with in_use(lower, replace(request, durable=True, **grant._asdict()), team) as handle:
                roll_back(handle, team, plan, sync=True)
        with team.step("recovery: removing the log"):
            if log and plan:
                logs.retire(log, restamp(file, max(log.header.stamp, os.stat(file).st_mtime_ns)))
            elif log:
                os.unlink(log.path)
    return bool(found)
