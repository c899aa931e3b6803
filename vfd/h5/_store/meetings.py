"""Collective transfers, where the ranks of a collective block happen to make one together.

Finely interleaved shares move best if all ranks exchange them. But each rank may make any number of
reads and writes in a block, so none can count on the others. It waits for about as long as it would
lose by going on without them, and then gives up.

A meeting is two reductions. The first ends when every rank has come or has given up, and the
second tells which. After one meeting has failed, no rank tries again.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

import vfd
from vfd.kit import bounds

# A transfer is worth a meeting if it spans at least this much, in pieces smaller than the next.
_LEAST_SPAN = 1 << 20
_LARGEST_PIECE = 32 << 10
# A read must also span this many times its own bytes. Alone, a rank would read all of that span.
_LEAST_SPREAD = 2.5
_READ_BYTES_PER_SECOND = 40e6
# Alone, a rank would have to copy a write, and keep it until the block ends.
_WRITE_BYTES_PER_SECOND = 400e6
_LONGEST_WAIT = 3.0


class Meetings:
    def __init__(self, team: vfd.Team) -> None:
        assert team.comm is not None
        # Its own communicator, since a meeting that was given up stays under way on it.
        self._comm = team.comm.Dup()
        self._has_failed = False

    def all_move_now(self, request: Sequence[vfd.Pieces], *, writing: bool, place: int = 0) -> bool:
        """True on all ranks or on none. If true, each must make one collective transfer.

        `place` says how far this rank has come in the calls that all ranks make.
        """
        if self._has_failed or not request:
            return False
        (start, stop), size = bounds(request), sum(pieces.nbytes for pieces in request)
        span, fine = stop - start, size < _LARGEST_PIECE * sum(pieces.count for pieces in request)
        if not fine or span < _LEAST_SPAN or not (writing or span >= _LEAST_SPREAD * size):
            return False
        seconds = size / _WRITE_BYTES_PER_SECOND if writing else span / _READ_BYTES_PER_SECOND
        return self._meet(
            min(seconds, _LONGEST_WAIT), 1 + (hash((writing, place)) >> 3 & 2**60 - 1)
        )

    def _meet(self, seconds: float, purpose: int) -> bool:
        """The meeting succeeds if all ranks wait in it with the same purpose. 0 is none."""
        mpi, deadline = vfd.load_mpi(), time.monotonic() + seconds
        arrival = self._comm.Ibarrier()
        vfd.Team.poll(lambda: arrival.Test() or time.monotonic() >= deadline)
        purpose *= arrival.Test()
        self._extremes = np.array([purpose, -purpose], np.int64)
        self._under_way = [arrival, self._comm.Iallreduce(mpi.IN_PLACE, self._extremes, mpi.MAX)]
        if purpose:
            vfd.Team.poll(self._under_way[1].Test)
        self._has_failed = not purpose or self._extremes.tolist() != [purpose, -purpose]
        return not self._has_failed

    def before_close(self) -> None:
        """Every rank takes part in exactly one failed meeting, so that none is left unfinished."""
        if not self._has_failed:
            self._meet(0, 0)

    def after_close(self) -> None:
        """If a rank never came to close the file, the job is ending, and nothing is freed."""
        mpi, deadline = vfd.load_mpi(), time.monotonic() + _LONGEST_WAIT
        vfd.Team.poll(lambda: mpi.Request.Testall(self._under_way) or time.monotonic() > deadline)
        if mpi.Request.Testall(self._under_way):
            self._comm.Free()
