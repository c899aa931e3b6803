"""Collective I/O on finely interleaved pieces: send each to the rank that owns its addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

import vfd

from . import _parcel
from ._cutting import clip, portions, weight
from ._rules import Request, bounds

if TYPE_CHECKING:
    from mpi4py import MPI

# A rank sends to at most this many owners, so messages grow with ranks and not with their square.
MOST_OWNERS = 64
# What an owner takes in at a time.
ROUND_BYTES = 4 << 20

_LEAST_SHARE = 64 << 10
_NOWHERE = 2**63 - 1
_LAYOUT_TAG, _DATA_TAG = 30001, 30002


def rounds(
    team: vfd.Team, request: Request, budget: int, width: int = _NOWHERE
) -> Iterator[tuple[int, int, Request]]:
    """Address ranges that all ranks share, each with this rank's pieces in it.

    No rank has more than `budget` in one, and ranges that no rank touches are passed over.
    """
    coming, held, stop = portions(request, budget), list[vfd.Pieces](), 0
    following = next(coming, None)
    while True:
        held = clip(held, stop, _NOWHERE)
        while following and (not held or weight([*held, *following]) <= budget):
            held += following
            following = next(coming, None)
        first, last = bounds(held) if held else (_NOWHERE, 0)
        limit = bounds(following)[0] if following else _NOWHERE
        first, limit, last = team.largest("the next range", -first, -limit, last)
        if not last:
            return
        start, stop = -first, min(-limit, last, -first + width)
        yield start, stop, clip(held, start, stop)


def exchange(
    team: vfd.Team, request: Request, move: Callable[[Request], None], *, reading: bool
) -> None:
    """Have `move` carry out all ranks' pieces, each on the one rank that owns its addresses."""
    comm, mpi = team.comm, vfd.load_mpi()
    assert comm is not None
    owners = min(team.size, MOST_OWNERS)
    ranks = [index * team.size // owners for index in range(owners)]
    budget = max(_LEAST_SHARE, ROUND_BYTES * owners // team.size)
    for start, stop, mine in rounds(team, request, budget):
        with team.step("packing an exchange"):
            width = -(-(stop - start) // owners)
            edges = range(start, start + owners * width, width)
            shares = {r: clip(mine, a, a + width) for r, a in zip(ranks, edges, strict=True)}
            own = shares.pop(team.rank, [])
            away = {rank: share for rank, share in shares.items() if share}
            landings = {rank: _parcel.Landing(share) for rank, share in away.items() if reading}
            data = {rank: _parcel.packed(share) for rank, share in away.items() if not reading}
        senders = np.array([rank in away for rank in ranks], np.int64)
        team.poll(comm.Iallreduce(mpi.IN_PLACE, senders).Test)
        pending = [comm.Irecv(place.data, rank, _DATA_TAG) for rank, place in landings.items()]
        pending += [comm.isend(_parcel.layout(away[rank]), rank, _LAYOUT_TAG) for rank in away]
        pending += [comm.Isend(share, rank, _DATA_TAG) for rank, share in data.items()]
        expected = int(senders[ranks.index(team.rank)]) if team.rank in ranks else 0
        with team.step("an exchange"):
            try:
                _serve(comm, expected, own, move, reading)
            finally:
                mpi.Request.Waitall(pending)
            for place in landings.values():
                place.deliver()


def _serve(
    comm: MPI.Intracomm,
    senders: int,
    batch: list[vfd.Pieces],
    move: Callable[[Request], None],
    reading: bool,
) -> None:
    """Take in every sender's share, even after a failure: they are waiting for that."""
    mpi = vfd.load_mpi()
    failure, status, held = None, mpi.Status(), 0
    answers: list[tuple[_parcel.Bytes, int]] = []
    for left in reversed(range(senders + 1)):
        if left:
            layout = comm.recv(source=mpi.ANY_SOURCE, tag=_LAYOUT_TAG, status=status)
            data = _parcel.room(layout)
            if reading:
                answers.append((data, status.source))
            else:
                comm.Recv(data, status.source, _DATA_TAG)
            batch += _parcel.laid_over(layout, data)
            held += weight(layout)
        if not left or held > 2 * ROUND_BYTES:
            try:
                if batch and not failure:
                    move(batch)
            except Exception as error:
                failure = error
            # Every reader has posted its receive, so these sends end by themselves.
            mpi.Request.Waitall([comm.Isend(answer, rank, _DATA_TAG) for answer, rank in answers])
            batch, answers, held = [], [], 0
    if failure:
        raise failure
