"""Two-phase collective I/O: ranks send their pieces to aggregators, which do the I/O.

The request is moved in rounds. Each round is one range of addresses, divided into *domains*, and
each domain has one aggregator. No two ranks therefore touch the same addresses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vfd import MAX_ADDRESS, Pieces, Team, load_mpi
from vfd._request.buffers import Bytes
from vfd._request.pieces import bounds, clip
from vfd.kit._parcel import Parcel
from vfd.kit._ranges import Request, message_size, portions
from vfd.kit._tuning import DEFAULT, Tuning

if TYPE_CHECKING:
    from mpi4py import MPI

# However many ranks there are, each may send this much in a round.
_LEAST_BUDGET = 64 << 10
# Domains begin on a page boundary, so that no two hosts write into one page of a file.
_PAGE = 4096
_LAYOUT_TAG, _DATA_TAG = 30001, 30002

# (start, stop, the aggregator's rank)
_Domain = tuple[int, int, int]


def rounds(
    team: Team, request: Request, budget: int, width: int = MAX_ADDRESS
) -> Iterator[tuple[int, int, Request]]:
    """Collective: go through all ranks' requests together, one range of addresses at a time.

    Parameters
    ----------
    team : vfd.Team
    request : sequence of vfd.Pieces
        This rank's pieces. It may be empty.
    budget : int
        The most bytes that any rank has in one range, counted as by `portions`.
    width : int, optional
        The most addresses in one range.

    Yields
    ------
    start, stop : int
        The range, which is the same on all ranks. Ranges that no rank touches are passed over.
    pieces : sequence of vfd.Pieces
        What this rank has in it.
    """
    coming, held, stop = portions(request, budget), list[Pieces](), 0
    following = next(coming, None)
    while True:
        held = clip(held, stop, MAX_ADDRESS)
        while following and (not held or message_size([*held, *following]) <= budget):
            held += following
            following = next(coming, None)
        first, last = bounds(held) if held else (MAX_ADDRESS, 0)
        limit = bounds(following)[0] if following else MAX_ADDRESS
        # The largest of the negated values is the smallest of the values.
        first, limit, last = team.largest("the next range", -first, -limit, last)
        if not last:
            return
        start, stop = -first, min(-limit, last, -first + width)
        yield start, stop, clip(held, start, stop)


def exchange(
    team: Team,
    request: Request,
    move: Callable[[Request], None],
    *,
    reading: bool,
    tuning: Tuning | None = None,
    stripes: tuple[int, Sequence[int]] | None = None,
) -> None:
    """Collective: send each piece to the rank that aggregates its addresses, and move it there.

    `SievedHandle` does this by itself. It is for handles that do not sit on one file.

    Parameters
    ----------
    team : vfd.Team
    request : sequence of vfd.Pieces
        This rank's pieces. It may be empty.
    move : callable
        Called on an aggregator with the pieces of all ranks in its domain, which may overlap.
        It reads or writes them, and makes no collective call.
    reading : bool
        Whether `move` fills the pieces, which then go back to their ranks.
    tuning : Tuning, optional
    stripes : (int, sequence of int), optional
        For striped storage, the stripe size and the ranks that are nearest to the stripes, in
        turn. Only those ranks then aggregate. By default they are spread over the team.

    Raises
    ------
    Exception
        On all ranks, what `move` raised on the lowest rank.
    """
    tuning = tuning or DEFAULT
    if team.comm is None:
        move(request)
        return
    candidates = list(dict.fromkeys(stripes[1])) if stripes else range(team.size)
    count = min(len(candidates), tuning.max_aggregators)
    spread = [candidates[index * len(candidates) // count] for index in range(count)]
    budget = max(_LEAST_BUDGET, tuning.round_size * count // team.size)
    # A rank that fails in a round comes to this step's end, and meets the others in `rounds`.
    with team.step("an exchange"):
        for start, stop, mine in rounds(team, request, budget):
            domains = stripes and _stripe_domains(start, stop, *stripes, tuning.max_aggregators)
            domains = domains or _even_domains(start, stop, spread)
            _round(team, mine, domains, move, reading, 2 * tuning.round_size)


def _round(
    team: Team,
    mine: Request,
    domains: list[_Domain],
    move: Callable[[Request], None],
    reading: bool,
    most_held: int,
) -> None:
    comm, mpi = team.comm, load_mpi()
    assert comm is not None
    shares: dict[int, list[Pieces]] = {rank: [] for _, _, rank in domains}
    aggregators = list(shares)
    with team.step("packing an exchange"):
        for start, stop, rank in domains:
            shares[rank] += clip(mine, start, stop)
        own = shares.pop(team.rank, [])
        parcels = {rank: Parcel(share) for rank, share in shares.items() if share}
        if not reading:
            for parcel in parcels.values():
                parcel.pack()
    # The sum tells each aggregator how many ranks will send to it.
    senders = np.array([rank in parcels for rank in aggregators], np.int64)
    team.poll(comm.Iallreduce(mpi.IN_PLACE, senders).Test)
    start_data = comm.Irecv if reading else comm.Isend
    pending = [start_data(parcel.data, rank, _DATA_TAG) for rank, parcel in parcels.items()]
    pending += [comm.isend(parcel.layout(), rank, _LAYOUT_TAG) for rank, parcel in parcels.items()]
    expected = int(senders[aggregators.index(team.rank)]) if team.rank in aggregators else 0
    try:
        _aggregate(comm, expected, own, move, reading, most_held)
    finally:
        mpi.Request.Waitall(pending)
    if reading:
        for parcel in parcels.values():
            parcel.unpack()


def _even_domains(start: int, stop: int, ranks: list[int]) -> list[_Domain]:
    start -= start % _PAGE
    width = -(-(stop - start) // (len(ranks) * _PAGE)) * _PAGE
    firsts = range(start, stop, width)
    return [(a, min(a + width, stop), rank) for a, rank in zip(firsts, ranks, strict=False)]


def _stripe_domains(
    start: int, stop: int, size: int, ranks: Sequence[int], most: int
) -> list[_Domain] | None:
    """One domain for each stripe, unless there would be more than `most`."""
    first, end = start // size, (stop - 1) // size + 1
    if end - first > most:
        return None
    return [(k * size, min((k + 1) * size, stop), ranks[k % len(ranks)]) for k in range(first, end)]


def _aggregate(
    comm: MPI.Intracomm,
    senders: int,
    batch: list[Pieces],
    move: Callable[[Request], None],
    reading: bool,
    most_held: int,
) -> None:
    """Receive every sender's share and move it. After a failure, still receive: senders wait."""
    mpi = load_mpi()
    failure, status, held = None, mpi.Status(), 0
    answers: list[tuple[Bytes, int]] = []
    for left in reversed(range(senders + 1)):
        if left:
            layout = comm.recv(source=mpi.ANY_SOURCE, tag=_LAYOUT_TAG, status=status)
            parcel = Parcel(layout)
            if reading:
                answers.append((parcel.data, status.source))
            else:
                comm.Recv(parcel.data, status.source, _DATA_TAG)
            batch += parcel.pieces()
            held += message_size(layout)
        if not left or held > most_held:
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
