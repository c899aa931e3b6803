"""A journal that lies beneath wrappers, and so holds only what they store, such as cipher text.

    File -> Upper -> the wrappers -> Floor -> the journal -> the rest of the chain

Invariants
----------
1. Only `Upper` commits, rolls back or closes the journal. A wrapper's own calls stop at `Floor`.
2. The wrappers have handed over all that they hold before a commit, and are closed before the last.
3. A wrapper's handle sees one name of the file and, in a reader, one commit. Then it is reopened.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vfd._driver.driver import Driver, OpenRequest
from vfd._driver.forwarding import Call, Operation, WrapperHandle
from vfd._driver.handle import Context, Handle
from vfd._driver.wrapper import Wrapper, chain, inner_of
from vfd._errors import logged
from vfd._file.handles import CLOSED, close_handle, open_handle
from vfd._file.journal.reader import JournalReader
from vfd._file.journal.writer import JournalWriter
from vfd._ranks.fork import thread_lock
from vfd._ranks.team import Team
from vfd._request.pieces import Pieces
from vfd._request.vector import Vector


def upper_wrappers(driver: Driver) -> list[Wrapper]:
    """The chain down to the last wrapper that says `above_journal`, outermost first."""
    wrappers = [layer for layer in chain(driver) if isinstance(layer, Wrapper)]
    while wrappers and not wrappers[-1].above_journal:
        wrappers.pop()
    return wrappers


def lower_driver(driver: Driver) -> Driver:
    """The rest of the chain."""
    upper = upper_wrappers(driver)
    return inner_of(upper[-1]) if upper else driver


class Floor(Handle):
    def __init__(self, journal: Handle) -> None:
        self._journal = journal

    @property
    def notices_cuts(self) -> bool:
        return self._journal.notices_cuts

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return self._journal.read(addr, buffer, context)

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        # After a short count, a wrapper would encode all the rest again.
        self._journal.write_fully(addr, data, context)
        return len(data)

    def size(self) -> int:
        return self._journal.size()

    def truncate(self, size: int) -> None:
        self._journal.truncate(size)

    def read_vector(self, request: Vector, context: Context) -> None:
        self._journal.read_vector(request, context)

    def write_vector(self, request: Vector, context: Context) -> None:
        self._journal.write_vector(request, context)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._journal.read_selection(request, context)

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._journal.write_selection(request, context)


@dataclass(frozen=True)
class _OpenAlready(Wrapper):
    """Stands for the lower driver, whose handle the journal has."""

    name, works_in_parallel = "journal", True
    journal: Handle = CLOSED

    def open(self, request: OpenRequest) -> Handle:
        return Floor(self.journal)


class Upper(WrapperHandle):
    """The wrappers with their journal. `inner` is the outermost one's handle, once it is open."""

    def __init__(self, driver: Driver, journal: JournalWriter | JournalReader, team: Team) -> None:
        super().__init__(CLOSED)
        self.journal, self._team, self._turn = journal, team, thread_lock()
        self._driver: Driver = _OpenAlready(lower_driver(driver), journal)
        for wrapper in reversed(upper_wrappers(driver)):
            self._driver = replace(wrapper, inner=self._driver)

    def open_wrappers(self, request: OpenRequest) -> None:
        self._request = request
        self.inner = open_handle(self._driver, request, self._team)

    def _close_wrappers(self, *, keep: bool) -> None:
        handle, self.inner = self.inner, CLOSED
        if handle is not CLOSED:
            close_handle(handle, self._request.mode, self._team, keep=keep)

    def forward(self, call: Call) -> Any:
        with self._turn:  # Even a read may make a wrapper write, which no commit may cut in two.
            resizes = call.operation is Operation.TRUNCATE and call.args != (self.inner.size(),)
            if (call.is_write or resizes) and isinstance(self.journal, JournalWriter):
                self.journal.has_changes = True  # A wrapper may hold the change back.
            return super().forward(call)

    def hand_over(self, sync: bool) -> None:
        """Collective: have the wrappers write what they hold, without a commit."""
        with self._team.step("journal: flushing the wrappers"):
            self.inner.flush(sync or self._request.durable)

    def flush(self, sync: bool) -> None:
        with self._turn:
            self.hand_over(sync)
            request = self._request
            if request.staged_for is None:
                self.journal.flush(sync)
                return
            self._close_wrappers(keep=True)  # The first commit of mode w renames the file.
            self.journal.flush(sync)
            self.open_wrappers(
                replace(request, path=request.staged_for, mode="r+", staged_for=None)
            )

    def commit(self) -> None:
        try:
            with self._turn:
                self.hand_over(False)
                self._close_wrappers(keep=True)
        except Exception:
            with logged(f"rolling back {self._request.path!r} after a failed commit"):
                self.abort()
            raise
        self.journal.commit()

    def abort(self) -> None:
        with self._turn, logged("closing the wrappers of a file that is to be rolled back"):
            self._close_wrappers(keep=False)
        self.journal.abort()

    def close(self) -> None:
        try:
            self._close_wrappers(keep=False)
        finally:
            self.journal.close()
