"""The handle of a reader that sees one commit, whatever a writer does meanwhile."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from vfd._driver.handle import Context, Handle
from vfd._errors import DamagedError
from vfd._file.journal.check import require_match, survey
from vfd._file.journal.format import State
from vfd._file.journal.log import Log
from vfd._file.journal.view import Behind, View, is_about
from vfd._file.lock import is_at
from vfd._file.version import Version, gone
from vfd._ranks.fork import Turn
from vfd._ranks.owned import OwnedTeam
from vfd._request.kinds import Transfer
from vfd._request.pieces import Pieces, bounds, clip, ends_in_zero
from vfd._request.strided import Strided
from vfd._request.vector import Vector, as_vector

_MOST_TRIES = 100


class JournalReader(Handle):
    """Call `start` before anything else. Each rank follows the log by itself."""

    notices_cuts = True

    def __init__(
        self, inner: Handle, team: OwnedTeam, file: str, beneath: bool | None = None
    ) -> None:
        self._inner, self._team, self._file, self._beneath = inner, team, file, beneath
        self._turn = Turn()
        # The file's stamp at the last read, and whether the log's writer was dead by then.
        self._stamp, self._is_orphan = 0, False
        self._stream: io.FileIO | None = None
        self._view: View | None = None

    # Choosing a commit

    def start(self, wanted: Version | None) -> None:
        """Collective: go to the last commit, or to the one that is wanted."""
        with self._team.step("journal: opening"):
            self._stream = io.FileIO(self._file)
            self._fd = self._stream.fileno()
        if self._go_to_the_last_commit(checking=True) is None:
            raise OSError(errno.ESTALE, "the file was replaced while it was being opened")
        if wanted not in (None, self.version):
            assert wanted is not None
            if wanted.inode != self.version.inode or self._try_to_move(wanted, back=True) is None:
                raise gone(self._file)

    @property
    def version(self) -> Version:
        return self._current.position

    def shows(self, version: Version) -> bool:
        """Whether that names this reader's commit too."""
        is_ours = version.inode == self.version.inode and version.tag == self.version.tag
        return is_ours and self._turn.run(self._still_names, self._current, version)

    def refresh(self) -> bool | None:
        """Collective. Returns whether there was a newer commit, or None if it must be reopened."""
        return self._turn.run(self._refresh)

    def _refresh(self) -> bool | None:
        def is_lost() -> list[int]:
            try:
                self._catch_up(self._current)
            except Behind:
                return [True]
            log = self._current.log
            return [not is_at(self._fd, self._file) or (log is not None and _was_taken_away(log))]

        if self._team.largest_of("refresh", is_lost)[0]:
            return None
        return self._go_to_the_last_commit(checking=False)

    def _go_to_the_last_commit(self, *, checking: bool) -> bool | None:
        """A writer may replace or remove the log between one rank's look and another's.

        Returns None if the file itself was replaced.
        """

        def look() -> tuple[Version | None, bool]:
            # In this order: a log that was active while the path named our file is that file's.
            return self._last_commit(checking), is_at(self._fd, self._file)

        for _ in range(_MOST_TRIES):
            position, is_ours = self._team.from_first("the last commit", look)
            if not is_ours:
                return None
            if position and (moved := self._try_to_move(position)) is not None:
                return moved
        text = "the file keeps changing, and no commit could be held"
        raise DamagedError(errno.ESTALE, f"{text}; is its writer using a journal?", self._file)

    def _try_to_move(self, position: Version, *, back: bool = False) -> bool | None:
        team, old, new = self._team, self._view, None

        def look() -> tuple[int, int]:
            """Returns whether this rank failed to follow, and whether the commit is new to it."""
            nonlocal new
            if old is not None and self._still_names(old, position):
                old.position = position  # Others can find the commit under this name.
                return False, False
            log = Log.open(self._file) if position.log else None
            if position.log and (log is None or log.header.identity != position.log):
                if log:
                    log.close()
                return True, True
            new = View(self._file, self._fd, position, log, None if back else old, self._beneath)
            return not self._still_names(new, position), True

        try:
            failed, moved = team.largest_of("journal: following", look)
            if not failed and new is not None:
                self._view, new = new, old
        finally:
            if new is not None:
                new.close()
        return None if failed else bool(moved)

    def _still_names(self, view: View, position: Version) -> bool:
        """Whether the view is of that commit, and can go on showing it."""
        try:
            view.catch_up()
        except Behind:
            return False
        return (position.log, position.number) in view.aliases

    def _last_commit(self, checking: bool) -> Version | None:
        """On rank 0. None if things changed while it looked."""
        before = os.fstat(self._fd)
        with Log.open(self._file) or nullcontext() as log:
            if log and is_about(log, status := log.status(), before):
                if checking and not self._is_being_written(log):
                    if not self._matches(log):
                        return None
                    self._stamp = before.st_mtime_ns
                    self._is_orphan = bool(log.header.locked) and status.state == State.ACTIVE
                commit = log.header.identity, status.commit
                return Version(before.st_ino, *commit, status.size, status.resume)
        tag, size = self._inner.content_tag(), self._inner.size()
        with Log.open(self._file) or nullcontext() as log:
            if log and is_about(log, log.status(), before):
                return None
        return Version(before.st_ino, 0, before.st_mtime_ns, size, tag=tag)

    def _catch_up(self, view: View) -> None:
        """Follow the logs, and raise if the file has been changed behind their back."""
        view.catch_up()
        if (log := view.log) is None:
            if view.position.tag is not None and view.position.tag != self._inner.content_tag():
                view.catch_up()  # A journalled writer may have begun just now.
                if view.log is None:
                    view.give_up("A writer without a journal is changing the file")
        elif (stamp := os.fstat(self._fd).st_mtime_ns) != self._stamp:
            # The lock comes first: a writer that has ended sealed its log before it let go.
            dead = log.header.locked and not log.has_a_writer()
            dead = dead and log.status().state == State.ACTIVE
            if dead and (self._is_orphan or _was_taken_away(log) or self._is_foreign(log)):
                view.give_up("The file was changed after its writer died")
            self._stamp, self._is_orphan = stamp, bool(dead)
            if dead:  # Its last writes may have come after the look at the stamp.
                self._stamp = os.fstat(self._fd).st_mtime_ns

    def _is_being_written(self, log: Log) -> bool:
        """A live writer's log says nothing of a file that was moved into the place of its own."""
        return log.header.inode == os.fstat(self._fd).st_ino and log.has_a_writer()

    def _is_foreign(self, log: Log) -> bool:
        try:
            self._matches(log)
        except DamagedError:
            return True
        return False

    def _matches(self, log: Log) -> bool:
        """A live writer changes the file during the check, so then a difference means nothing."""
        status = log.status()
        found = survey(log, status)
        try:
            require_match(log, status, found, self._inner)
        except DamagedError:
            if not is_at(self._fd, self._file) or not log.is_in_place():
                return False
            if not log.has_a_writer():
                if (status, found) == (log.status(), survey(log, status)):
                    raise
            elif not self._is_being_written(log):
                raise
        return True

    @property
    def _current(self) -> View:
        assert self._view is not None
        return self._view

    # Reading

    def size(self) -> int:
        return self._current.position.size

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return self._turn.run(self._read, addr, buffer, context)

    def _read(self, addr: int, buffer: memoryview, context: Context) -> int:
        view = self._current
        buffer = buffer[: max(0, view.position.size - addr)]
        if not buffer:
            return 0

        def read_uncut(context: Context) -> None:
            if addr < view.uncut:
                self._inner.read_fully(addr, buffer[: view.uncut - addr], context)

        self._read_and_catch_up(read_uncut, context)
        if not buffer[-1]:
            self._require_uncut(addr + len(buffer))
        if view.has_records(addr, addr + len(buffer)):
            view.lay_over([Strided(addr, (), len(buffer), np.asarray(buffer), 0)])
        return len(buffer)

    def read_vector(self, request: Vector, context: Context) -> None:
        def move(uncut: Sequence[Pieces], context: Context) -> None:
            self._inner.read_vector(as_vector(uncut), context)

        self._turn.run(self._read_many, [request] if request.count else [], move, context)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._turn.run(self._read_many, request, self._inner.read_selection, context)

    def _read_many(
        self,
        request: Sequence[Pieces],
        move: Callable[[Sequence[Pieces], Context], None],
        context: Context,
    ) -> None:
        def read_uncut(context: Context) -> None:
            uncut = clip(request, 0, self._current.uncut)
            if uncut or context.transfer is not Transfer.INDEPENDENT:
                move(uncut, context)

        self._read_and_catch_up(read_uncut, context)
        if request:
            if ends_in_zero(request):
                self._require_uncut(bounds(request)[1])
            self._current.lay_over(request)

    def _read_and_catch_up(self, read: Callable[[Context], None], context: Context) -> None:
        view = self._current
        while True:
            uncut = view.uncut
            try:
                read(context)
                break
            except DamagedError:
                # The driver may have met a cut that the log makes good.
                view.catch_up()
                if view.uncut == uncut and context.transfer is Transfer.INDEPENDENT:
                    raise
                context = replace(context, transfer=Transfer.INDEPENDENT)
        self._catch_up(view)

    def _require_uncut(self, stop: int) -> None:
        """Zeros may stand for bytes that a writer without a journal has cut off."""
        view = self._current
        if not self._inner.notices_cuts and (size := self._inner.size()) < min(stop, view.uncut):
            view.catch_up()
            if size < view.uncut:
                text = f"the file was cut to {size} bytes, and its journal does not have the rest"
                raise DamagedError(errno.EIO, text)

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        raise io.UnsupportedOperation("this handle only reads")

    def truncate(self, size: int) -> None:
        raise io.UnsupportedOperation("this handle only reads")

    def close(self) -> None:
        for held in (self._view, self._stream):
            if held is not None:
                held.close()
        self._inner.close()


def _was_taken_away(log: Log) -> bool:
    """As by `rm`. In this order, since a writer or a recovery seals it before removing it."""
    return not log.is_in_place() and log.status().state == State.ACTIVE
