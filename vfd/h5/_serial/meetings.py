"""Collective reads, where the ranks of a reader's collective block happen to read together.

A rank whose share is finely interleaved with the others' must read all of theirs too, unless they
read together and exchange. But each rank may make any number of reads in a block, so none can
count on the others. It waits for about as long as reading alone would take, and then gives up.

A meeting is two reductions. The first ends when every rank has come or has given up, and the
second tells which. After one meeting has failed, no rank tries again.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

import vfd
from vfd.kit import bounds

# A read is worth a meeting if it spans at least this much, and this many times its own bytes.
_LEAST_SPAN = 1 << 20
_LEAST_SPREAD = 2.5
# Larger pieces are read by themselves, and nothing between them.
_LARGEST_PIECE = 32 << 10
_BYTES_PER_SECOND = 20e6
_LONGEST_WAIT = 5.0


class Meetings:
    def __init__(self, team: vfd.Team) -> None:
        assert team.comm is not None
        # Its own communicator, since a meeting that was given up stays under way on it.
        self._comm, self._open_blocks = team.comm.Dup(), 0
        self._has_failed = False

    @contextmanager
    def block(self) -> Iterator[None]:
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1

    def all_read_now(self, request: Sequence[vfd.Pieces]) -> bool:
        """True on all ranks or on none. If true, each must make one collective read."""
        if self._has_failed or not self._open_blocks:
            return False
        (start, stop), size = bounds(request), sum(pieces.nbytes for pieces in request)
        fine = size < _LARGEST_PIECE * sum(pieces.count for pieces in request)
        if not fine or stop - start < max(_LEAST_SPAN, _LEAST_SPREAD * size):
            return False
        return self._meet(min((stop - start) / _BYTES_PER_SECOND, _LONGEST_WAIT))

    def _meet(self, seconds: float | None) -> bool:
        """With None, this rank only says that it is not coming."""
        mpi, deadline = vfd.load_mpi(), time.monotonic() + (seconds or 0)
        arrival = self._comm.Ibarrier()
        vfd.Team.poll(lambda: arrival.Test() or time.monotonic() >= deadline)
        self._present = np.array([seconds is not None and arrival.Test()], np.int64)
        is_here = bool(self._present[0])
        self._under_way = [arrival, self._comm.Iallreduce(mpi.IN_PLACE, self._present, mpi.MIN)]
        if is_here:
            vfd.Team.poll(self._under_way[1].Test)
        self._has_failed = not (is_here and self._present[0])
        return not self._has_failed

    def before_close(self) -> None:
        """Every rank takes part in exactly one failed meeting, so that none is left unfinished."""
        if not self._has_failed:
            self._meet(None)

    def after_close(self) -> None:
        """If a rank never came to close the file, the job is ending, and nothing is freed."""
        mpi, deadline = vfd.load_mpi(), time.monotonic() + _LONGEST_WAIT
        vfd.Team.poll(lambda: mpi.Request.Testall(self._under_way) or time.monotonic() > deadline)
        if mpi.Request.Testall(self._under_way):
            self._comm.Free()
