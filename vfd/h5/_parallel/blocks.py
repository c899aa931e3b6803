"""Collective blocks: each rank makes any number of writes, and all land together as it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import vfd
from vfd.kit import first_overlap

from .._bridge import files
from .._bridge.types import DatasetId
from .chunks import ChunkWriter
from .drafts import Drafts
from .queue import write_in_order
from .replay import Replay, perform
from .store import ParallelStore

# Stands for every dataset, in place of one's address.
WHOLE_FILE = -1
LOST_WRITES = "a collective block did not end, so its compressed and string writes are lost"


class Blocks:
    """The blocks that this rank is in, and the writes that wait for them to end.

    Datasets are known by their addresses, since libraries make a new Python object for each use.
    """

    def __init__(self, store: ParallelStore, run: Callable[..., None]) -> None:
        self._store, self._run = store, run  # `run` calls a function inside the guard.
        self._open: list[int] = []
        self.waiting: dict[int, Drafts | Replay] = {}

    def cover(self, address: int) -> bool:
        return address in self._open or WHOLE_FILE in self._open

    @contextmanager
    def for_dataset(self, address: int) -> Iterator[None]:
        """Around a rank's own write: a block on another dataset must not hold it back."""
        count = self._store.open_blocks
        self._store.open_blocks = count if self.cover(address) else 0
        try:
            yield
        finally:
            self._store.open_blocks = count

    def drafts(self, address: int) -> Drafts:
        if not isinstance(found := self.waiting.get(address), Drafts):
            found = self.waiting[address] = Drafts(self._dataset(address), self._store.spool)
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
        self._store.open_blocks += 1
        try:
            yield
        except BaseException as error:
            if self._leave(address) and not self._open:
                with suppress(Exception):  # A failure is kept, for the next call to raise.
                    self._run(self.abandon, error)
            raise
        if self._leave(address):
            self._run(self.land, f"the end of a collective block on {name}")

    def _leave(self, address: int) -> bool:
        """False if the file was closed in the block."""
        if address not in self._open:
            return False
        self._open.remove(address)
        self._store.open_blocks -= 1
        return True

    def land_before(self, call_name: str) -> None:
        """Collective: before a replicated call that must see every write so far."""
        if self._open:
            self.land(f"{call_name} in a collective block")

    def require_nothing_waiting(self) -> None:
        """Before a call on this rank alone that reads past our handles."""
        if self.waiting:
            raise NotImplementedError("copy to another file outside the collective block")

    def require_none_filtered(self, call_name: str) -> None:
        if WHOLE_FILE in self._open:
            return
        if any(self._dataset(address).get_create_plist().get_nfilters() for address in self._open):
            raise NotImplementedError(
                f"call {call_name} outside a filtered dataset's collective block, "
                "or use `with file.collective:`"
            )

    def close(self, error: BaseException | None) -> None:
        """The file is closing, perhaps inside a block."""
        was_open, self._open, self._store.open_blocks = bool(self._open), [], 0
        if was_open and error is None:
            self.land("close in a collective block")
        elif was_open:
            self.abandon(error)

    def abandon(self, error: BaseException | None) -> None:
        """The blocks end without the other ranks. What this rank can write alone, it does."""
        self._store.attempt(self._store.queue.write_alone)
        if self.waiting:
            self._store.lost = RuntimeError(LOST_WRITES)
            if error is not None:
                error.add_note(f"In {self._store.file.path!r}, {LOST_WRITES}.")
        self._forget()

    def _forget(self) -> None:
        self.waiting.clear()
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
