"""The one message that every step of a team sends: a row of integers, reduced with MAX.

One MAX reduction gives both extremes of a number: each rank sends x and -x, and the ranks agree
on x if max(x) == -max(-x).
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vfd._ranks.mpi import load_mpi

if TYPE_CHECKING:
    from mpi4py import MPI

MOST_VALUES = 6
_NOBODY = -(2**62)  # Below the negative of any rank.


class _Slots(NamedTuple):
    """The fixed part of the row. The caller's values follow it."""

    step: int
    minus_step: int
    digest: int
    minus_digest: int
    closing: int
    not_closing: int
    not_leaving: int
    minus_failed_rank: int
    minus_leaving_rank: int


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
        step = _number_of(name)
        slots = _Slots(
            step=step,
            minus_step=-step,
            digest=digest,
            minus_digest=-digest,
            closing=closing,
            not_closing=not closing,
            not_leaving=not leaving,
            minus_failed_rank=-comm.rank if failed else _NOBODY,
            minus_leaving_rank=-comm.rank if leaving else _NOBODY,
        )
        # Both buffers must live until MPI is done with them.
        self._sent = np.array([*slots, *values, *[0] * (MOST_VALUES - len(values))], np.int64)
        self._received = np.empty_like(self._sent)
        self.done = comm.Iallreduce(self._sent, self._received, load_mpi().MAX).Test

    def tally(self) -> Tally:
        """The result, once `done()` has been true."""
        row = self._received.tolist()
        most = _Slots(*row[:-MOST_VALUES])
        return Tally(
            same_step=most.step == -most.minus_step,
            same_digest=most.digest == -most.minus_digest,
            failed=None if most.minus_failed_rank == _NOBODY else -most.minus_failed_rank,
            left=None if most.minus_leaving_rank == _NOBODY else -most.minus_leaving_rank,
            all_left=not most.not_leaving,
            only_some_closing=bool(most.closing and most.not_closing),
            values=row[-MOST_VALUES:],
        )


@lru_cache(256)
def _number_of(name: str) -> int:
    text = name.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())
