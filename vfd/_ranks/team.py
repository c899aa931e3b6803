"""How the ranks of one file agree: on the step they are in, and on who failed.

A *step* is a point at which all ranks meet. Each has a name, which the ranks compare. They also
compare a *digest*: a running hash of everything that had to be the same on all of them.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from vfd._errors import MismatchError, RankError
from vfd._ranks import exit as _exit
from vfd._ranks.ballot import MOST_VALUES, Ballot, Tally
from vfd._ranks.errors import portable, restored
from vfd._ranks.mpi import load_mpi, poll

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

_STUCK_SECONDS = 300


class Team:
    """The ranks that share a file. Without a communicator it is one process, and needs no MPI.

    Get one from `File.team`, `OpenRequest.team` or `vfd.together`. All its collective methods send
    the same small message, so a rank in any of them meets a rank in any other, and both raise
    `MismatchError` instead of hanging. Call one before each stretch of raw MPI collectives.

    Each takes a `name`, which all ranks must give alike, and which error messages quote.

    Attributes
    ----------
    comm : mpi4py.MPI.Intracomm or None
        The team's own duplicate of the caller's communicator.
    rank, size : int
        This process's rank in it, and the number of ranks. Without one they are 0 and 1.
    """

    def __init__(self, comm: MPI.Intracomm | None = None) -> None:
        self.comm: MPI.Intracomm | None = None
        self.rank, self.size = 0, 1
        self._digest = 0
        self._compares_digests = True
        self._steps, self._owner = 0, os.getpid()
        self._history: Callable[[], Sequence[str]] | None = None
        self._otherwise = "they reached the same eoa by different calls"
        if comm is not None:
            self.comm = _duplicate(comm)
            self.rank, self.size = comm.rank, comm.size
            if self.size > 1:
                _exit.watch()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Run a `with` block, then wait for all ranks.

        If the block raised on any rank, all raise the error of the lowest such rank, with that
        rank's number as its attribute `rank`.

        Examples
        --------
        >>> with vfd.together(None) as team, team.step("checking"):
        ...     assert team.rank < team.size
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            if not self._raised_everywhere(error):
                self._agree(name, error=error)
            raise
        self._agree(name)

    def barrier(self, name: str) -> None:
        """Wait for all ranks. Like every step, it raises the error of a rank that has failed."""
        self._agree(name)

    def record(self, *numbers: int) -> None:
        """Add integers that must be the same on all ranks.

        It sends no message. The next step compares them, and raises `MismatchError` if they differ.
        """
        self._digest = hash((self._digest, *numbers)) >> 2

    def explain_with(self, history: Callable[[], Sequence[str]], otherwise: str) -> None:
        """Say how a `MismatchError` is to explain that the ranks differ.

        Parameters
        ----------
        history : callable
            Returns what this rank has done, as lines of text. The first that differs is quoted.
        otherwise : str
            The explanation for when the ranks' histories are the same.
        """
        self._history, self._otherwise = history, otherwise

    def largest(self, name: str, *values: int) -> list[int]:
        """Return the largest of each of these 64-bit integers, over all ranks."""
        if len(values) <= MOST_VALUES:
            return self._agree(name, values)
        return self._agree(name, values[:MOST_VALUES]) + self.largest(name, *values[MOST_VALUES:])

    def same(self, name: str, value: object) -> None:
        """Raise `MismatchError` on all ranks unless `value` has the same repr on all."""
        if self.size > 1:
            self._agree(f"{name} {value!r}")

    def from_first(self, name: str, work: Callable[[], T]) -> T:
        """Run `work()` on rank 0, and give all ranks its result or its error.

        The result must be picklable. Rank 0 begins at once, without waiting for the others.
        """
        result: Any = None

        def answers() -> list[int]:
            nonlocal result
            result = work() if self.rank == 0 else None
            return [result is not None]

        return cast(T, self._broadcast(result, 0) if self._largest_of(name, answers)[0] else None)

    @staticmethod
    def poll(ready: Callable[[], object], *, eager: bool = False) -> None:
        """Wait until `ready()` is true, leaving the core to others. `eager` never sleeps."""
        poll(ready, eager=eager)

    def _largest_of(self, name: str, work: Callable[[], Sequence[int]]) -> list[int]:
        """A `step` and a `largest` for the price of one."""
        try:
            values = work()
        except (Exception, SystemExit) as error:
            if not self._raised_everywhere(error):
                self._agree(name, error=error)
            raise
        return self._agree(name, values)

    def _broadcast(self, value: Any, root: int) -> Any:
        return self.comm.bcast(value, root) if self.comm is not None and self.size > 1 else value

    def _raised_everywhere(self, error: BaseException | None) -> bool:
        """Whether all ranks are raising this already, from the last step."""
        mark = getattr(error, "_vfd_step", None)
        return error is not None and (
            mark == (id(self), self._steps) or self._raised_everywhere(error.__cause__)
        )

    def _agree(
        self,
        name: str,
        values: Sequence[int] = (),
        *,
        error: BaseException | None = None,
        closing: bool = False,
    ) -> list[int]:
        """Every step goes through here. Returns the largest of each value, or raises on all."""
        if self.size == 1:
            if error is not None and self.comm is not None:
                self._raise(error, 0)
            if error is not None:
                try:
                    raise error
                finally:
                    del error  # In a cycle with this frame, it would keep all its callers' locals.
            return list(values)
        ballot = self._vote(name, values, failed=error is not None, closing=closing)
        if not poll(ballot.done, _STUCK_SECONDS):
            note = f"vfd: rank {self.rank} has waited {_STUCK_SECONDS} s for the others in {name}"
            print(note, file=sys.stderr, flush=True)
            poll(ballot.done)
        tally = ballot.tally()
        problem, rank = self._problem(tally, name, error)
        if problem is None:
            return tally.values[: len(values)]
        self._went_wrong(tally)
        self._raise(problem, rank)

    def _vote(self, name: str, values: Sequence[int] = (), **flags: bool) -> Ballot:
        assert self.comm is not None
        if os.getpid() != self._owner:
            raise io.UnsupportedOperation(f"a forked child is not a rank, and cannot join {name}")
        self._steps += 1
        digest = self._digest if self._compares_digests else 0
        return Ballot(self.comm, name, digest, values, **flags)

    def _went_wrong(self, tally: Tally) -> None:
        """Called on all ranks before a step raises."""
        if not tally.same_digest:
            self._compares_digests = False

    def _problem(
        self, tally: Tally, name: str, error: BaseException | None
    ) -> tuple[BaseException | None, int | None]:
        """The error that this rank is to raise, if any, and the rank that it comes from."""
        if tally.left is not None:
            text = f"rank {tally.left} left the file by an exception, so it is closed on all ranks"
            return RankError(f"{text}; see that rank's error"), tally.left
        if tally.failed is not None:
            here = tally.failed == self.rank
            forms = self._broadcast(portable(error) if here and error else None, tally.failed)
            theirs = restored(forms)
            # A storage failure may be why the digests differ. A bad address may be their result.
            if tally.same_digest or isinstance(theirs, OSError):
                return error if here else theirs, tally.failed
        if not tally.same_digest:
            found = self._difference(name) or self._otherwise
            return MismatchError(
                f"the ranks have built different files: {found}. All ranks must make the same "
                "calls that allocate or describe data; this file can now only be closed"
            ), None
        if not tally.same_step:
            found = self._difference(name) or name
            return MismatchError(f"the ranks must make the same collective call: {found}"), None
        return None, None

    def _difference(self, name: str) -> str | None:
        """The first entry of the history in which the lowest differing rank departs from rank 0."""
        assert self.comm is not None
        mine = [*(self._history() if self._history else ()), name]
        pairs = zip_longest(self._broadcast(mine, 0), mine, fillvalue="nothing more")
        found = next((pair for pair in pairs if pair[0] != pair[1]), None)
        rank = self.comm.allreduce(self.rank if found else self.size, load_mpi().MIN)
        if rank == self.size:
            return None
        first, other = self._broadcast(found, rank)
        return f"rank 0 has {first}, but rank {rank} has {other}"

    def _raise(self, error: BaseException, rank: int | None) -> NoReturn:
        vars(error)["_vfd_step"] = (id(self), self._steps)
        if rank is not None:
            vars(error)["rank"] = rank
        raise error


def _duplicate(comm: MPI.Intracomm) -> MPI.Intracomm:
    """A communicator of our own, so that our messages never meet the program's."""
    mpi = load_mpi()
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError(f"comm must be an mpi4py intracommunicator with this rank in it: {comm!r}")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise RuntimeError("MPI is not running: use comm between MPI.Init and MPI.Finalize")
    duplicate, request = comm.Idup()
    poll(request.Test)
    return cast("MPI.Intracomm", duplicate)
