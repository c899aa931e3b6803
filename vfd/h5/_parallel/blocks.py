"""Collective blocks: each rank makes any number of writes, and all land together as it ends."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import vfd
from vfd.kit import first_overlap

from .._bridge import files
from .._bridge.types import DatasetId
from .._store.call import Writes
from .._store.store import Ending
from .._values.hold import holdings_of
from .chunks import ChunkWriter
from .drafts import Drafts
from .queue import write_in_order
from .replay import Replay, perform
from .steps import Phase
from .store import ParallelStore

# Stands for every dataset, in place of one's address.
WHOLE_FILE = -1
LOST_WRITES = "the ranks did not meet, so the waiting compressed and string writes are lost"


class Blocks:
    """The blocks that this rank is in, and the writes that wait for them to end.

    Datasets are known by their addresses, since libraries make a new Python object for each use.
    """

    def __init__(self, store: ParallelStore, run: Callable[..., None]) -> None:
        self._store, self._run = store, run  # `run` calls a function inside the guard.
        self._open: list[int] = []
        # Blocks that an exception has left within another. Their waiting writes end with that one.
        self._unfinished: list[int] = []
        self.waiting = holdings_of(store).waiting
        self._has_warned = False

    def cover(self, address: int) -> bool:
        return address in self._open or WHOLE_FILE in self._open

    def keep_waiting(self, address: int) -> bool:
        """Whether its compressed chunks and strings can wait for a block to end."""
        return self.cover(address) or address in self._unfinished or WHOLE_FILE in self._unfinished

    def warn_of_waiting(self, name: str) -> None:
        """For a write that must wait, though no block covers it."""
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"this rank's write to {name!r} waits for the next flush, close or collective "
                "block, since all ranks must give its chunks their space; a barrier is not enough "
                "for the others to see it",
                RuntimeWarning,
                stacklevel=2,
            )

    def own_write(self, address: int, **more: object) -> AbstractContextManager[None]:
        """A block on another dataset must not hold it back."""
        return self._store.during(writes=Writes.OWN, may_wait=self.cover(address), **more)

    def drafts(self, address: int) -> Drafts:
        if not isinstance(found := self.waiting.get(address), Drafts):
            found = self.waiting[address] = Drafts(
                self._store, self._dataset(address), self._store.spool
            )
        return found

    def replay(self, address: int) -> Replay:
        if not isinstance(found := self.waiting.get(address), Replay):
            found = self.waiting[address] = Replay(self._dataset(address))
        return found

    def _dataset(self, address: int) -> DatasetId:
        return files.open_at(self._store.file_id, address)

    @contextmanager
    def block(self, address: int, name: str) -> Iterator[None]:
        if address in self._open:
            yield
            return
        self._open.append(address)
        self._store.enter_block()
        try:
            yield
        except BaseException as error:
            if self._leave(address):
                with suppress(Exception):  # A failure is kept, for the next call to raise.
                    self._run(self._break_off, address, error)
            raise
        if self._leave(address):
            self._run(self.land, f"the end of a collective block on {name}")

    def _break_off(self, address: int, error: BaseException) -> None:
        if self._open:
            self._unfinished.append(address)
            self._store.attempt(self._store.queue.write_alone)
        else:
            self.abandon(error)

    def _leave(self, address: int) -> bool:
        """False if the file was closed in the block."""
        if address not in self._open:
            return False
        self._open.remove(address)
        self._store.leave_block()
        return True

    def require_none_filtered(self, call_name: str) -> None:
        if WHOLE_FILE in self._open:
            return
        if any(self._dataset(address).get_create_plist().get_nfilters() for address in self._open):
            raise NotImplementedError(
                f"call {call_name} outside a filtered dataset's collective block, "
                "or use `with file.collective:`"
            )

    def close(self, ending: Ending) -> None:
        """Collective: the file is closing, perhaps inside a block."""
        was_open, steps = bool(self._open), self._store.steps
        while self._open:
            self._leave(self._open[-1])
        if ending.error is not None:
            self.abandon(ending.error)
        elif was_open:
            self.land("close in a collective block")
        elif steps.phase in (Phase.SOUND, Phase.FAILED):
            with steps.fatal():  # A write that has failed is left for the close itself to raise.
                (waiting,) = steps.team.largest("close", len(self.waiting))
            if waiting and ending.method is not vfd.File.abort:
                self.land("close: the writes that wait")
            self._forget()

    def abandon(self, error: BaseException | None) -> None:
        """The blocks end without the other ranks. What this rank can write alone, it does."""
        self._store.attempt(self._store.queue.write_alone)
        if self.waiting:
            self._store.note_lost(RuntimeError(LOST_WRITES))
            if error is not None:
                error.add_note(note := f"In {self._store.file.path!r}, {LOST_WRITES}.")
                if isinstance(error, SystemExit | GeneratorExit):  # Python shows no note of these.
                    warnings.warn(note, RuntimeWarning, stacklevel=2)
        self._forget()

    def _forget(self) -> None:
        self.waiting.clear()
        self._unfinished.clear()
        self._store.queue.clear()
        self._store.spool.clear()

    def land(self, name: str) -> None:
        """Collective. A block with nothing left to write takes only this first step."""
        store = self._store
        try:
            rounds, waiting = store.steps.largest(name, store.queue.rounds, len(self.waiting))
            if rounds:
                self._land_queue(rounds)
            if waiting:
                self._land_waiting()
        finally:
            self._forget()

    def _land_queue(self, rounds: int) -> None:
        store, requests = self._store, self._store.queue.take()
        for _ in range(rounds):
            with store.steps.together("preparing a block's writes"):
                request = next(requests, [])
                if first_overlap(request) is not None:
                    write_in_order(store.file, request)
                    request = []
            with store.steps.fatal():
                store.file.write_selection(
                    *request, transfer="collective", mem_type=vfd.MemType.DRAW
                )

    def _land_waiting(self) -> None:
        store, writer = self._store, ChunkWriter(self._store)
        waiting = self.waiting.items()
        corners = {at: some.corners() for at, some in waiting if isinstance(some, Drafts)}
        writes = {at: tuple(some.writes) for at, some in waiting if isinstance(some, Replay)}
        all_corners, all_writes = zip(*store.steps.gather((corners, writes)), strict=True)
        for address in sorted(set().union(*all_corners)):
            with store.steps.together("preparing chunks"):
                drafts = self.drafts(address)
            writer.write(drafts, [theirs.get(address, []) for theirs in all_corners])
            store.allocated.pop(address, None)
        for address in sorted(set().union(*all_writes)):
            with store.steps.together("writing all ranks' strings"), store.held(strings=True):
                # Writes that several ranks made alike are made once.
                for some in dict.fromkeys(theirs.get(address, ()) for theirs in all_writes):
                    perform(self._dataset(address), some)
        self._forget()
        if writer.must_commit:
            store.checkpoint("after rewriting chunks")
