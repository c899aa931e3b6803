"""A team as its owner sees it, and the two blocks that own one for a moment."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from vfd._ranks.ballot import Ballot, Tally
from vfd._ranks.mpi import load_mpi, poll
from vfd._ranks.team import Team

if TYPE_CHECKING:
    from mpi4py import MPI


class OwnedTeam(Team):
    """Adds what only the maker of a team may do: end it, and hear that it has fallen apart."""

    # Called on all ranks when their digests differ.
    on_mismatch: Callable[[], None] | None = None
    # Called on the ranks in a step when they find that others have left or are closing.
    on_breakup: Callable[[], None] | None = None

    @property
    def steps(self) -> int:
        """How many steps the ranks have taken together. In one process it stays 0."""
        return self._steps

    def meet(
        self, name: str, *values: int, error: BaseException | None = None, closing: bool = False
    ) -> list[int]:
        """Like `largest`, but a rank may bring an earlier error for all to raise."""
        return self._agree(name, values, error=error, closing=closing)

    def largest_of(self, name: str, work: Callable[[], Sequence[int]]) -> list[int]:
        """Run `work` as in a step, and return the largest of each integer that it gives."""
        return self._largest_of(name, work)

    def announce_leaving(self) -> Ballot:
        """Tell the others, in whichever step they come to next, without waiting for them."""
        return self._vote("leave", closing=True, leaving=True)

    def stop_comparing_digests(self) -> None:
        self._compares_digests = False

    def free(self) -> None:
        self._history = self.on_mismatch = self.on_breakup = None
        if self.comm is not None and not load_mpi().Is_finalized():
            self.comm.free()

    def _went_wrong(self, tally: Tally) -> None:
        super()._went_wrong(tally)
        if not tally.same_digest and self.on_mismatch:
            self.on_mismatch()
        if (tally.left is not None or tally.only_some_closing) and self.on_breakup:
            self.on_breakup()


@contextmanager
def together(comm: MPI.Intracomm | None) -> Iterator[Team]:
    """Run a `with` block on all ranks. If it fails on any, all raise the lowest one's error.

    Parameters
    ----------
    comm : mpi4py.MPI.Intracomm or None
        The ranks. With None the block simply runs.

    Yields
    ------
    Team
        The ranks, for use until the block ends.

    Examples
    --------
    >>> with vfd.together(None) as team:
    ...     team.same("the shape", (3, 4))
    """
    team = OwnedTeam(comm)
    try:
        with team.step("together"):
            yield team
    finally:
        team.free()


@contextmanager
def in_rank_order(comm: MPI.Intracomm) -> Iterator[None]:
    """Run a `with` block on one rank after another. If it fails on any, all raise at the end.

    Parameters
    ----------
    comm : mpi4py.MPI.Intracomm
        The ranks, all of which must enter the block.
    """
    with together(comm) as team:
        team.barrier("in_rank_order")
        if team.comm is not None and team.rank:
            poll(team.comm.Irecv(bytearray(1), team.rank - 1).Test)
        try:
            yield
        finally:
            sys.stdout.flush()
            if team.comm is not None and team.rank + 1 < team.size:
                team.comm.Send(b"\0", team.rank + 1)
