"""What an open file holds: a driver, its handle and a reservation. Taking and releasing them."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace

from vfd._driver.driver import Driver, OpenRequest
from vfd._driver.forwarding import hears_the_outcome
from vfd._driver.handle import Handle
from vfd._driver.wrapper import Wrapper, chain, is_silent_on_ranks, local_file
from vfd._errors import DamagedError, Error, OptionError, logged
from vfd._file.choosing import Intent, cannot_stage, chosen, require_capabilities
from vfd._file.handles import CLOSED, close_handle, drop_handle, open_handle, rehearse
from vfd._file.journal.beneath import Upper, lower_driver, upper_wrappers
from vfd._file.journal.format import State
from vfd._file.journal.log import Log, log_path, remove_draft
from vfd._file.journal.reader import JournalReader
from vfd._file.journal.writer import JournalWriter, Replacement
from vfd._file.paths import resolved
from vfd._file.recovery import recover
from vfd._file.reservation import Reservation
from vfd._file.staging import Spared, unplaced_sides
from vfd._file.version import Version, gone, restamp
from vfd._ranks.owned import OwnedTeam
from vfd._ranks.team import Team

_MOST_REPLACEMENTS = 20


@dataclass
class Storage:
    intent: Intent
    team: OwnedTeam
    driver: Driver
    handle: Handle
    reservation: Reservation
    version: Version  # A writer's is the one that it found, and in the end the one that it left.
    has_stage: bool = False
    anchored: str = ""  # The path from any working directory.
    file: str | None = None  # The driver's local file.
    stamp: int | None = None  # The first, for rank 0 of a writer that has no stage or journal.
    upper_size: int | None = None  # A journal beneath a wrapper has a size of its own.
    inode: int = 0  # On rank 0, that of the local file which was opened, even if it is a stage.

    @property
    def size(self) -> int:
        return self.version.size if self.upper_size is None else self.upper_size

    @property
    def journal(self) -> JournalWriter | JournalReader | None:
        """The journal's handle, if there is one."""
        handle = self.handle.journal if isinstance(self.handle, Upper) else self.handle
        return handle if isinstance(handle, JournalWriter | JournalReader) else None

    def release(self, *, keep: bool, has_data: bool = False) -> None:
        """Collective: close the handle and unlock. `keep` says that the file is complete."""
        with ExitStack() as afterwards:
            if self.intent.mode != "r":
                afterwards.callback(self.reservation.release)
            if self.has_stage:
                afterwards.callback(self.reservation.discard)
            if self.file and self.intent.mode != "r" and self.team.rank == 0:
                afterwards.callback(self._note_what_is_left, self.file)
            close_handle(self.handle, self.intent.mode, self.team, keep=keep)
            if keep and self.intent.staged:
                self.reservation.publish(has_data=has_data)

    def _note_what_is_left(self, file: str) -> None:
        if self.stamp is not None:
            _leave_a_stamp(file, self.stamp)
        with suppress(OSError):
            info = os.stat(file)
            self.version = Version(info.st_ino, 0, info.st_mtime_ns, self.size)

    def emptied(self) -> Storage:
        """Once it is released: without the handle, and whatever memory that holds."""
        return replace(self, handle=CLOSED)

    def release_alone(self) -> None:
        """For ranks that can no longer meet. A journal is left for the next writer to roll back."""
        if isinstance(self.journal, JournalWriter):
            self.journal.let_go()
        self.reservation.release_alone()

    def refreshed(self) -> tuple[Storage, bool]:
        """Collective, for a reader: the storage as it is now, and whether that differs."""
        if isinstance(self.handle, JournalReader) and (moved := self.handle.refresh()) is not None:
            return replace(self, version=self.handle.version), moved
        reader = self.journal
        journal = reader is not None
        intent = replace(self.intent, path=self.anchored, journal=journal, version=None)
        new = attach(intent, self.team)
        if isinstance(self.handle, Upper) and isinstance(reader, JournalReader):
            differs = not reader.shows(new.version)
        else:
            differs = journal or new.version != self.version
        (moved_on_any,) = self.team.largest("refresh: whether it changed", differs)
        with logged(f"closing the old {self.intent.path!r}"):
            self.release(keep=False)
        return replace(new, intent=self.intent), bool(moved_on_any)


def _leave_a_stamp(file: str, earlier: int) -> int:
    """A device, or a file that has been removed, gets none."""
    with logged(f"setting the time of {file!r}"):
        if os.path.isfile(file):
            return restamp(file, earlier, patient=False)
    return earlier


def attach(intent: Intent, team: OwnedTeam) -> Storage:
    """Collective. If a staged writer replaces the file meanwhile, start again."""
    if intent.mode in ("w", "x"):
        return _Opening(intent, team).run()
    tries = _MOST_REPLACEMENTS
    while True:
        with ExitStack() as holding:
            opening, tries = _Opening(intent, team), tries - 1
            opening.hold(holding)
            try:
                return opening.run()
            except OSError:
                if not (tries and team.largest("open: whether to retry", opening.is_outdated())[0]):
                    raise


def recover_if_needed(intent: Intent, team: OwnedTeam) -> bool:
    """Collective. Returns whether the file had a journal."""
    return _Opening(intent, team).recover()


class _Opening:
    """One attempt to open a file. All of its methods are collective."""

    def __init__(self, intent: Intent, team: OwnedTeam) -> None:
        self._intent, self._team = intent, team
        self._existing = intent.mode in ("r", "r+")
        self._handle: Handle | None = None
        self._upper_size: int | None = None
        self._inode: int | None = None
        self._old_stamp: int | None = None  # That of the file which is there, on rank 0.

    def hold(self, until: ExitStack) -> None:
        """Note which file the path names. While that is open, no other can get its inode."""
        if self._team.rank == 0:
            self._inode = 0
            with suppress(OSError):
                fd = os.open(self._intent.path, getattr(os, "O_PATH", os.O_NONBLOCK))
                until.callback(os.close, fd)
                self._inode = os.fstat(fd).st_ino

    def is_outdated(self) -> bool:
        """Whether the path has come to name another file. Only rank 0 can tell."""
        try:
            return self._inode is not None and os.stat(self._intent.path).st_ino != self._inode
        except OSError:
            return bool(self._inode)

    def _choose(self) -> None:
        """Settle the driver, and look at the path. Nothing is touched."""
        intent, team = self._intent, self._team
        try:
            driver = chosen(intent.path, intent.driver, team, existing=self._existing)
        except OptionError as error:
            if intent.version is None:
                raise
            raise gone(intent.path) from error  # Another driver's file has taken its place.
        self._driver = driver

        def check() -> tuple[int, int, int]:
            theirs = team if driver.capabilities.parallel else Team()
            self._request = OpenRequest(
                intent.path,
                intent.mode,
                team=theirs,
                locking=intent.locking,
                durable=intent.journal == "sync",
            )
            require_capabilities(driver, intent, team)
            driver.check(self._request)
            local = local_file(driver, intent.path)
            self._file = None if local is None else resolved(local)
            self._is_relative = local is not None and not os.path.isabs(local)
            if self._file is None or team.rank:
                return False, False, False
            if intent.mode == "w":
                with suppress(OSError):
                    self._old_stamp = os.stat(self._file).st_mtime_ns
            replaces = bool(intent.journal) and self._old_stamp is not None
            return self._has_log(), replaces, not replaces and self._could_be_refused_too_late()

        found_a_log, replaces, risky = team.largest_of("open: the driver", check)
        self._found_a_log, self._replaces = bool(found_a_log), bool(replaces)
        if risky:
            rehearse(driver, self._request, team)

    def _could_be_refused_too_late(self) -> bool:
        """Whether only a handle can tell, and opening one would empty a file beyond recall."""
        if self._team.size == 1 or self._old_stamp is None or self._intent.staged:
            return False
        assert self._file is not None
        is_open = any(map(is_silent_on_ranks, chain(self._driver)))
        return is_open and not Spared.is_possible(self._file, self._driver)

    def _has_log(self) -> bool:
        return self._file is not None and os.path.lexists(log_path(self._file))

    def recover(self) -> bool:
        self._choose()
        if not self._found_a_log:
            found = self._team.from_first("access", lambda: self._driver.access(self._intent.path))
            if not found.exists:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._intent.path)
        return self._found_a_log and self._recover()

    def _recover(self) -> bool:
        assert self._file is not None
        return recover(self._file, self._driver, self._request, self._team)

    def _recover_what_is_replaced(self) -> None:
        """The old file must be whole without its log, in case this writer is killed as well."""
        try:
            recover_if_needed(
                Intent(self._intent.path, "r+", None, False, self._intent.locking), self._team
            )
        except (Error, FileNotFoundError, PermissionError):
            # A damaged file or log must not keep its replacement out.
            with logged(f"recovering {self._intent.path!r} before replacing it"):
                raise

    def run(self) -> Storage:
        intent, team = self._intent, self._team
        self._choose()
        if self._found_a_log and intent.mode == "r+":
            self._recover()
            self._choose()  # The file may have got its side files only now.
        elif self._found_a_log and intent.mode == "w":
            self._recover_what_is_replaced()
        reservation = self._reservation = Reservation(team, self._driver)
        staged, stamp = intent.staged or self._replaces, None
        try:
            if intent.mode != "r":
                grant = reservation.take(
                    intent.path, intent.mode, staged=staged, locking=intent.locking
                )
                self._request = replace(self._request, **grant._asdict())
            version = self._open_for_reading() if intent.mode == "r" else self._open_for_writing()
            if intent.mode != "r":
                reservation.settle()
        except BaseException as error:
            if team.size > 1 and not isinstance(error, Exception):
                raise  # The other ranks know nothing of it, and would not join the cleaning up.
            if self._handle is not None:
                drop_handle(self._handle, self._request, team)
            with logged(f"cleaning up after a failed open of {intent.path!r}"):
                reservation.undo()
            raise
        assert self._handle is not None
        anchored = os.path.join(os.getcwd(), intent.path) if self._is_relative else intent.path
        if intent.mode != "r" and not (staged or intent.journal or team.rank) and self._file:
            # Emptying it has set its stamp back to the clock, which it may have been ahead of.
            stamp = max(version.number, self._old_stamp or 0)
            if self._existing or self._old_stamp is not None:
                stamp = _leave_a_stamp(self._file, stamp)
        held = self._driver, self._handle, reservation
        where = anchored, self._file, stamp
        inode = reservation.staged_inode() or version.inode
        return Storage(intent, team, *held, version, staged, *where, self._upper_size, inode)

    def _open_for_reading(self) -> Version:
        wanted = self._intent.version
        if self._file and (self._found_a_log or self._intent.journal or (wanted and wanted.log)):
            return self._open_a_commit(self._file, wanted)
        self._handle = open_handle(self._driver, self._request, self._team)
        return self._as_wanted(self._measure())

    def _as_wanted(self, version: Version) -> Version:
        wanted = self._intent.version
        if wanted and upper_wrappers(self._driver):  # It has the size on either side of those.
            wanted = wanted._replace(size=version.size)
        if wanted not in (None, version):
            raise gone(self._intent.path)
        return version

    def _open_a_commit(self, file: str, wanted: Version | None) -> Version:
        team = self._team
        beneath = team.from_first("open: the journal's place", self._is_log_beneath)
        driver = lower_driver(self._driver) if beneath else self._driver
        self._handle = open_handle(driver, self._request, team)
        reader = self._handle = JournalReader(self._handle, team, file, beneath)
        if beneath and wanted and not wanted.log:  # Without its size, there is no going back to it.
            reader.start(None)
            self._as_wanted(reader.version)
        else:
            reader.start(wanted)
        if beneath:
            self._open_upper_wrappers(reader)
        size = self._measure().size
        self._upper_size = size if beneath else None
        return reader.version

    def _is_log_beneath(self) -> bool | None:
        """On rank 0: where a reader is to put the journal. None if there is only one place."""
        assert self._file is not None
        with Log.open(self._file) or nullcontext() as log:
            is_pending = log and log.status().state == State.PENDING
            if is_pending and unplaced_sides(self._file, self._driver):
                text = (
                    "its writer has yet to rename its side files; if it has died, run vfd recover"
                )
                raise DamagedError(errno.ESTALE, text, self._intent.path)
            # A log may be from before the wrapper said `above_journal`.
            return (log is None or log.is_beneath) if upper_wrappers(self._driver) else None

    def _open_upper_wrappers(self, journal: JournalWriter | JournalReader) -> Upper:
        upper = self._handle = Upper(self._driver, journal, self._team)
        upper.open_wrappers(self._request)
        return upper

    def _open_for_writing(self) -> Version:
        request, team = self._request, self._team
        driver = lower_driver(self._driver) if self._intent.journal else self._driver
        self._handle = open_handle(driver, request, team)
        version = self._measure()
        if not self._intent.journal:
            return version
        assert self._file is not None
        beneath = driver is not self._driver
        writer = self._handle = JournalWriter(
            self._handle,
            team,
            self._file,
            synced=self._intent.journal == "sync",
            beneath=beneath,
            replacement=self._replacement(driver) if self._replaces else None,
        )
        # What wrappers write to make a file is part of its first commit.
        if beneath and not self._existing:
            self._open_upper_wrappers(writer).hand_over(False)
            version = version._replace(size=self._size_of(writer))
        if not self._replaces:
            writer.start(version.size)
        if beneath and self._existing:
            self._open_upper_wrappers(writer)
        return version._replace(size=self._size_of(self._handle)) if beneath else version

    def _size_of(self, handle: Handle) -> int:
        team = self._team
        return team.largest_of("open: the size", lambda: [0 if team.rank else handle.size()])[0]

    def _replacement(self, driver: Driver) -> Replacement:
        team, reservation = self._team, self._reservation
        assert self._request.staged_for is not None
        final = replace(self._request, path=self._request.staged_for, mode="r+", staged_for=None)

        def publish(sync: bool, has_new_log: bool) -> None:
            reservation.publish(has_data=False, sync=sync, has_new_log=has_new_log)

        wrappers = [layer for layer in chain(self._driver) if isinstance(layer, Wrapper)]
        has_sides = any(type(wrapper).files is not Wrapper.files for wrapper in wrappers)
        return Replacement(
            self._request.path, publish, lambda: open_handle(driver, final, team), has_sides
        )

    def _measure(self) -> Version:
        """The file's version, and the checks that only an open handle allows."""
        handle, request = self._handle, self._request
        assert handle is not None

        def measure() -> Version:
            if request.staged_for == request.path and not hears_the_outcome(handle):
                raise cannot_stage(self._driver)
            inode = stamp = 0
            if self._file:
                with suppress(FileNotFoundError):
                    info = os.stat(self._file)
                    inode, stamp = info.st_ino, info.st_mtime_ns
            tag = handle.content_tag() if request.mode == "r" else None
            version = Version(inode, 0, stamp, handle.size(), tag=tag)
            if self.is_outdated():
                text = "the file was replaced while it was being opened"
                raise OSError(errno.ESTALE, text, request.path)
            if request.mode == "r+" and self._has_log():
                raise BlockingIOError(errno.EAGAIN, "another writer has just begun", request.path)
            if request.mode == "r+" and self._file:
                remove_draft(self._file)
            return version

        if request.mode == "r":
            return self._team.from_first("open: the size", measure)
        version = Version(0, 0, 0, 0)  # The other ranks of a writer need only the size.

        def size() -> list[int]:
            nonlocal version
            version = version if self._team.rank else measure()
            return [version.size]

        (found,) = self._team.largest_of("open: the size", size)
        return version._replace(size=found)
