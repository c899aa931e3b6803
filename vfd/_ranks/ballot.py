"""The one message that every step of a team sends: a row of integers, reduced with MAX.

One MAX reduction gives both extremes of a number: each rank sends x and -x, and the ranks agree
on x if max(x) == -max(-x).
"""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from vfd._ranks.mpi import load_mpi

if TYPE_CHECKING:
    from mpi4py import MPI

# Every row has this length, since a rank that has failed takes the step with no values.
MOST_VALUES = 7
_mpi = cache(load_mpi)  # Every step needs it, and an import statement is slow.
_NOBODY = -(2**62)  # Below the negative of any rank.


class Tally(NamedTuple):
    """What all ranks learn from one ballot."""

    same_step: bool
    same_digest: bool
    failed: int | None  # The lowest rank that brought an error.
    left: int | None  # The lowest rank that is leaving by an exception.
    all_left: bool
    only_some_closing: bool
    values: list[int]  # The largest of each of the caller's values.


class Ballot:
    """One reduction that is under way."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        name: str,
        digest: int,
        values: Sequence[int] = (),
        *,
        failed: bool = False,
        closing: bool = False,
        leaving: bool = False,
    ) -> None:
        step, mpi = _number_of(name), _mpi()
        same = step, -step, digest, -digest
        flags = closing, not closing, not leaving
        lowest = -comm.rank if failed else _NOBODY, -comm.rank if leaving else _NOBODY
        padding = (0,) * (MOST_VALUES - len(values))
        # It must live until MPI is done with it.
        self._row = array("q", (*same, *flags, *lowest, *map(int, values), *padding))
        self.done = comm.Iallreduce(mpi.IN_PLACE, self._row, mpi.MAX).Test

    def tally(self) -> Tally:
        """The result, once `done()` has been true."""
        step, minus_step, digest, minus_digest, closing, not_closing, staying, *rest = self._row
        minus_failed, minus_left, *values = rest
        return Tally(
            step == -minus_step,
            digest == -minus_digest,
            None if minus_failed == _NOBODY else -minus_failed,
            None if minus_left == _NOBODY else -minus_left,
            not staying,
            bool(closing and not_closing),
            values,
        )


@lru_cache(256)
def _number_of(name: str) -> int:
    text = name.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())
