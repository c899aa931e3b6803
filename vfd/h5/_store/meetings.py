"""Collective transfers, where the ranks of a collective block happen to make one together.

Finely interleaved shares move best if all ranks exchange them. But each rank may make any number of
reads and writes in a block, so none can count on the others. It waits for about as long as the
transfer would take, and then gives up until its next block.

A meeting is two reductions. The first ends when every rank has come or has given up, and the second
tells which. All ranks take part in all meetings, in one order: a rank that comes to one that was
given up in an earlier block goes on to the next.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import vfd
from vfd.kit import bounds, totals

from .settings import Settings

# A transfer is worth a meeting if it spans at least this much, in pieces smaller than the next.
_LEAST_SPAN, _LARGEST_PIECE = 1 << 20, 32 << 10
# A read must also span this many times its own bytes. Alone, a rank would read all of that span.
_LEAST_SPREAD = 2.5
_GIVEN_UP, _CLOSING, _LAST_BLOCK = 0, 1, 1 << 62
_CLOSING_SECONDS = 3


class Meetings:
    def __init__(self, team: vfd.Team, settings: Settings) -> None:
        assert team.comm is not None
        # Its own communicator, since a meeting that was given up stays under way on it.
        self._comm, self._settings = team.comm.Dup(), settings
        self._under_way: list[Any] = []
        self._failed_in = -1

    def all_move_now(
        self, request: Sequence[vfd.Pieces], *, writing: bool, block: int, place: int
    ) -> bool:
        """True on all ranks or on none. If true, each must make one collective transfer.

        `block` counts this rank's blocks, and `place` says how far it has come in replicated calls.
        """
        if self._failed_in == block or not request:
            return False
        (start, stop), (count, size) = bounds(request), totals(request)
        span, is_fine = stop - start, size < _LARGEST_PIECE * count
        if not is_fine or span < _LEAST_SPAN or not (writing or span >= _LEAST_SPREAD * size):
            return False
        wait = self._settings.meeting_ms + span / self._settings.meeting_bytes_per_ms
        if self._meet(wait / 1000, 2 + (hash((writing, place)) >> 3 & 2**60 - 1), block):
            return True
        self._failed_in = block
        return False

    def _meet(self, seconds: float, purpose: int, block: int) -> bool:
        """Whether all ranks came in time with the same purpose."""
        mpi, deadline = vfd.load_mpi(), time.monotonic() + seconds

        def in_time(done: Callable[[], bool]) -> bool:
            vfd.Team.poll(lambda: done() or time.monotonic() >= deadline)
            return done()

        while in_time(lambda: bool(mpi.Request.Testall(self._under_way))):
            arrival = self._comm.Ibarrier()
            mine = purpose if in_time(arrival.Test) else _GIVEN_UP
            self._votes = np.array([mine, -mine, -block], np.int64)
            self._under_way = [arrival, self._comm.Iallreduce(mpi.IN_PLACE, self._votes, mpi.MAX)]
            if mine == _GIVEN_UP:
                break
            vfd.Team.poll(self._under_way[1].Test)
            highest, minus_lowest, minus_earliest = self._votes.tolist()
            if highest == -minus_lowest:
                return True
            if -minus_earliest == block:
                break
        return False

    def after_close(self) -> None:
        """If a rank never came to close the file, the job is ending, and nothing is freed."""
        if self._meet(_CLOSING_SECONDS, _CLOSING, _LAST_BLOCK):
            self._comm.Free()
