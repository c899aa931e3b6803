"""How the ranks of one file agree: on the step they are in, and on who failed."""

from __future__ import annotations

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar, cast, final

import numpy as np

from vfd._errors import MismatchError, RankError
from vfd._ranks import exit as _exit
from vfd._ranks.mpi import load_mpi, poll

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

_VALUES = 6
_NOBODY = 2**62
_STUCK_SECONDS = 300


class Tally(NamedTuple):
    """What all ranks learn from one exchange."""

    same_step: bool
    same_digest: bool
    failed: int | None  # The lowest rank that brought an error.
    left: int | None  # The lowest rank that is leaving by an exception.
    all_left: bool
    closing: bool  # Some ranks are closing the file and some are not.
    values: list[int]


@final
class Team:
    """The ranks that share a file. Without a communicator it is one process, and needs no MPI.

    Each of its collective methods is the same small exchange, so a rank in any of them meets a
    rank in any other, and both raise. Begin with one before each stretch of raw MPI calls.
    """

    def __init__(self, comm: MPI.Intracomm | None = None) -> None:
        self.comm: MPI.Intracomm | None = None
        self.rank, self.size = 0, 1
        self._digest = 0
        self._diverged = False
        self._exchanges = 0
        self._journal: Callable[[], Sequence[str]] = tuple
        self._other_causes = "they reached the same eoa by different calls"
        self._on_breakup: Callable[[], None] = lambda: None
        if comm is not None:
            self.comm = _duplicate(comm)
            self.rank, self.size = comm.rank, comm.size
            if self.size > 1:
                _exit.watch()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Run a block, then wait for all ranks. If any failed, all raise the lowest one's error."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if not self._shared(error):
                self._agree(name, error=error)
            raise
        self._agree(name)

    def barrier(self, name: str) -> None:
        """Wait for all ranks. Like every step, it raises the error of a rank that has failed."""
        self._agree(name)

    def record(self, *numbers: int) -> None:
        """Add integers that must be the same on all ranks. The next step compares them."""
        self._note(*numbers)

    def explain_with(self, history: Callable[[], Sequence[str]], otherwise: str) -> None:
        """Say how to explain a mismatch: by the first entry of `history()` that differs.

        `otherwise` is the explanation for when the ranks' histories are the same.
        """
        self._journal, self._other_causes = history, otherwise

    def largest(self, name: str, *values: int) -> list[int]:
        """The largest of each of up to six 64-bit integers, over all ranks."""
        return self._agree(name, values)

    def same(self, name: str, value: object) -> None:
        """Raise `MismatchError` unless `value` has the same repr on all ranks."""
        if self.size > 1:
            self._agree(f"{name} {value!r}")

    def from_first(self, name: str, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and give all ranks its result or its error."""
        with self.step(name):
            result = work() if self.rank == 0 else None
        return cast(T, self._broadcast(result, 0))

    @staticmethod
    def poll(ready: Callable[[], object], *, eager: bool = False) -> None:
        """Wait until `ready()` is true, leaving the core to others. `eager` never sleeps."""
        poll(ready, eager=eager)

    def _broadcast(self, value: Any, root: int) -> Any:
        return self.comm.bcast(value, root) if self.comm is not None and self.size > 1 else value

    def _note(self, *numbers: int) -> None:
        """Add to the running digest that every exchange compares."""
        self._digest = hash((self._digest, *numbers)) >> 2

    def _shared(self, error: BaseException | None) -> bool:
        """Whether all ranks are raising this already, from the last exchange."""
        mark = getattr(error, "_vfd_exchange", None)
        return error is not None and (
            mark == (id(self), self._exchanges) or self._shared(error.__cause__)
        )

    def _agree(
        self,
        name: str,
        values: Sequence[int] = (),
        *,
        error: BaseException | None = None,
        closing: bool = False,
    ) -> list[int]:
        if self.size == 1:
            if error is not None and self.comm is not None:
                self._raise(error, 0)
            if error is not None:
                raise error
            return list(values)
        done, result = self._begin(name, values, failed=error is not None, closing=closing)
        if not poll(done, _STUCK_SECONDS):
            note = f"vfd: rank {self.rank} has waited {_STUCK_SECONDS} s for the others in {name}"
            print(note, file=sys.stderr, flush=True)
            poll(done)
        tally = result()
        problem, rank = self._problem(tally, name, error)
        if problem is None:
            return tally.values[: len(values)]
        if tally.left is not None or tally.closing:
            self._on_breakup()
        self._raise(problem, rank)

    def _begin(
        self,
        name: str,
        values: Sequence[int] = (),
        *,
        failed: bool = False,
        closing: bool = False,
        leaving: bool = False,
    ) -> tuple[Callable[[], bool], Callable[[], Tally]]:
        """Start the exchange. Returns a test for its end, and a reader of its result."""
        assert self.comm is not None
        text = name.encode(errors="surrogatepass")
        step = int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())
        digest = 0 if self._diverged else self._digest
        mine = [step, -step, digest, -digest, closing, not closing, not leaving]
        mine += [-self.rank if failed else -_NOBODY, -self.rank if leaving else -_NOBODY]
        sent = np.array([*mine, *values, *[0] * (_VALUES - len(values))], np.int64)
        received = np.empty_like(sent)
        request = self.comm.Iallreduce(sent, received, load_mpi().MAX)
        self._exchanges += 1

        def result(_keep: object = sent) -> Tally:
            most = received.tolist()
            return Tally(
                same_step=most[0] == -most[1],
                same_digest=most[2] == -most[3],
                closing=bool(most[4] and most[5]),
                all_left=not most[6],
                failed=None if most[7] == -_NOBODY else -most[7],
                left=None if most[8] == -_NOBODY else -most[8],
                values=most[9:],
            )

        return request.Test, result

    def _problem(
        self, tally: Tally, name: str, error: BaseException | None
    ) -> tuple[BaseException | None, int | None]:
        if tally.left is not None:
            text = f"rank {tally.left} left the file by an exception, so it is closed on all ranks"
            return RankError(f"{text}; see that rank's error"), tally.left
        self._diverged |= not tally.same_digest
        if tally.failed is not None:
            here = tally.failed == self.rank
            theirs = self._broadcast(_portable(error) if here and error else None, tally.failed)
            restored = _restored(theirs)
            # A storage failure may be why the digests differ. A bad address may be their result.
            if tally.same_digest or isinstance(restored, OSError):
                return error if here else restored, tally.failed
        if not tally.same_digest:
            found = self._difference([*self._journal(), name]) or self._other_causes
            return MismatchError(
                f"the ranks have built different files: {found}. All ranks must make the same "
                "calls that allocate or describe data; this file can now only be closed"
            ), None
        if not tally.same_step:
            found = self._difference([*self._journal(), name]) or name
            return MismatchError(f"the ranks must make the same collective call: {found}"), None
        return None, None

    def _difference(self, mine: list[str]) -> str | None:
        """The first entry in which the lowest differing rank departs from rank 0."""
        assert self.comm is not None
        pairs = zip_longest(self._broadcast(mine, 0), mine, fillvalue="nothing more")
        found = next((pair for pair in pairs if pair[0] != pair[1]), None)
        rank = self.comm.allreduce(self.rank if found else self.size, load_mpi().MIN)
        if rank == self.size:
            return None
        first, other = self._broadcast(found, rank)
        return f"rank 0 has {first}, but rank {rank} has {other}"

    def _raise(self, error: BaseException, rank: int | None) -> NoReturn:
        vars(error)["_vfd_exchange"] = (id(self), self._exchanges)
        if rank is not None:
            vars(error)["rank"] = rank
        raise error

    def _free(self) -> None:
        self._journal, self._on_breakup = tuple, lambda: None
        if self.comm is not None and not load_mpi().Is_finalized():
            self.comm.free()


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


def _portable(error: BaseException) -> list[bytes]:
    """The error as itself, then as each of its base classes, for what pickle cannot carry."""
    arguments = (error.errno, error.strerror) if isinstance(error, OSError) else (str(error),)
    forms = []
    with suppress(Exception):
        forms.append(pickle.dumps(error))
    for kind in type(error).__mro__:
        if issubclass(kind, BaseException):
            with suppress(Exception):
                forms.append(pickle.dumps((kind, arguments)))
    return forms


def _restored(forms: list[bytes]) -> BaseException:
    for form in forms:
        with suppress(Exception):
            found = pickle.loads(form)
            if isinstance(found, BaseException):
                return found
            kind, arguments = found
            # Skip the class's own __init__, whose arguments are unknown.
            error: BaseException = kind.__new__(kind)
            (OSError if issubclass(kind, OSError) else BaseException).__init__(error, *arguments)
            return error
    raise AssertionError("BaseException itself can always be restored")


@contextmanager
def together(comm: MPI.Intracomm | None) -> Iterator[Team]:
    """Run a block on all ranks. If it fails on any, all raise the lowest one's error."""
    team = Team(comm)
    try:
        with team.step("together"):
            yield team
    finally:
        team._free()


@contextmanager
def in_rank_order(comm: MPI.Intracomm) -> Iterator[None]:
    """Run a block on one rank after another. If it fails on any rank, all raise at the end."""
    with together(comm) as team:
        team.largest("in_rank_order")
        if team.comm is not None and team.rank:
            poll(team.comm.Irecv(bytearray(1), team.rank - 1).Test)
        try:
            yield
        finally:
            sys.stdout.flush()
            if team.comm is not None and team.rank + 1 < team.size:
                team.comm.Send(b"\0", team.rank + 1)
