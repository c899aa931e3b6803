"""What stands behind a file that several ranks write: where HDF5's writes go, and commits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto

from h5py import h5f, h5o

import vfd
from vfd import MemType

from .._bridge import callbacks, files
from .._bridge import library as hdf5
from .._bridge.guard import state
from .._bridge.types import Bytes, FileId, ObjectId, PropertyList
from .._store.store import Ending, Store, write_request
from .._workarounds.heaps import Heaps
from . import allocation, holes, metadata
from .deleted import Deleted
from .history import OTHER_CAUSES, History
from .queue import Queue
from .replicated import Replicated
from .spool import Spool
from .steps import Phase, Steps


class Writes(Enum):
    """What becomes of the raw data that HDF5 writes. Metadata is always held."""

    HELD = auto()  # It is replicated, and stays in the overlay until the next commit.
    REPLICATED = auto()  # It is compared, and written by rank 0, before the call ends.
    ZEROS = auto()  # The same, and known to be zeros.
    OWN = auto()  # It is this rank's own: written at once, or queued in a collective block.
    LOW_LEVEL = auto()  # It comes from a call that bypassed our classes.


class ParallelStore(Store):
    def __init__(self, file: vfd.File) -> None:
        super().__init__(file)
        self.steps, self.history, self.spool = Steps(self), History(), Spool()
        file.team.explain_with(lambda: self.history.entries, OTHER_CAUSES)
        self.queue = Queue(file, self.spool)
        self.land_blocks: Callable[[str], None] = self.steps.barrier
        self.is_copying = False  # A copy may read other files.
        # Says that a block's writes were lost, when the file closes with no other error.
        self.lost: Exception | None = None
        # By the address of an unfiltered dataset: whether it has all its space.
        self.allocated: dict[int, bool] = {}
        # Those that we created with early allocation. HDF5 tells that only of a stored dataset.
        self.created_early: set[int] = set()
        # Narrows a rank's own write to the bytes of some fields, while it is set.
        self.narrow: Callable[[Sequence[vfd.Pieces]], Sequence[vfd.Pieces]] | None = None
        self._replicated = Replicated(self, self.steps)
        # The checksums of the metadata that commits have written, by address.
        self._committed: dict[int, int] = {}
        self._writes, self._may_shrink = Writes.HELD, True

    def _features(self) -> int:
        """No aggregators and no sieve buffer, since those hold state that differs between ranks."""
        return 0

    def configure(self, access_list: PropertyList) -> None:
        super().configure(access_list)
        access_list.set_cache(0, 0, 0, 0.75)
        # An eviction would write metadata at a moment that depends on what this rank has read.
        files.never_evict_metadata(access_list)

    def opened(self, file_id: FileId) -> None:
        super().opened(file_id)
        struct = callbacks.struct_of(file_id)
        assert struct is not None
        self.file_id, self._struct = file_id, struct
        self.holes = holes.Holes(file_id, struct.user_block)
        self.heaps = Heaps(self, file_id, self._flush_hdf5)
        self.deleted = Deleted(self, self.steps, file_id)
        self._writes, self._may_shrink = Writes.LOW_LEVEL, False
        self.steps.opened()
        self.holes.committed(self.eoa)
        # A new file is not on disk yet. An old one may end with what a killed writer left.
        if self.eof != self.eoa:
            self.checkpoint("open")
        if self.file.mode == "r+":
            known = self.file.team.rank == 0 and allocation.is_known_as_allocated(self.file)
            self.allocate_datasets(file_id, b"/", known_to_need_none=known)
        self.allocates_early(True)

    def allocates_early(self, wanted: bool) -> bool:
        """Set whether HDF5 allocates on creating or opening a dataset. Returns the old value."""
        old, self._struct.features = self._struct.features, wanted * hdf5.ALLOCATE_EARLY
        return bool(old)

    def note_created(self, address: int, *, has_its_space: bool) -> None:
        """Another dataset may have had this address before."""
        self.allocated.pop(address, None)
        self.created_early.discard(address)
        if has_its_space:
            self.allocated[address] = True
            self.created_early.add(address)

    def allocate_datasets(
        self, location: ObjectId, path: bytes, *, known_to_need_none: bool = False
    ) -> None:
        """Collective: give space to the datasets under `path` that have none."""
        with self.steps.fatal():
            names = self.file.team.from_first(
                "looking for datasets without space",
                lambda: (
                    [] if known_to_need_none else allocation.unallocated_datasets(location, path)
                ),
            )
        for name in names:
            with self.replicated(early=True, strings=h5o.open(location, name).dtype.hasobject):
                h5o.open(location, name)

    # Replicated calls

    @contextmanager
    def writes(self, how: Writes) -> Iterator[None]:
        before, self._writes = self._writes, how
        try:
            yield
        finally:
            self._writes = before

    @property
    def is_changing_structure(self) -> bool:
        return self._writes not in (Writes.OWN, Writes.LOW_LEVEL) and not self.is_copying

    def held(self, *, strings: bool) -> AbstractContextManager[None]:
        """A replicated call that writes only metadata. `strings` says that it may store some."""
        return self._storing_strings(Writes.HELD) if strings else self.writes(Writes.HELD)

    @contextmanager
    def _storing_strings(self, how: Writes) -> Iterator[None]:
        with self.writes(Writes.HELD), self.heaps.in_agreed_order(), self.writes(how):
            yield

    @contextmanager
    def replicated(
        self, *, early: bool, strings: bool, zeros: bool = False, compare: bool = False
    ) -> Iterator[None]:
        """A replicated call that gives raw data its space, and may write it.

        `early` gives a dataset all its space at once, `zeros` promises that nothing else is
        written, and `compare` takes a step even if this rank's data is all zeros.
        """
        if strings:
            self._flush_hdf5()  # Storing strings begins with a flush, which changes the free space.
        free = self.holes.now()
        if len(free) and not self.file.journal and self.holes.commit_uses(free):
            self.land_blocks("reusing space")  # Their writes come first, and may be to this space.
            self.checkpoint("reusing space")
            free = self.holes.now()
        how = Writes.ZEROS if zeros else Writes.REPLICATED
        with self._storing_strings(how) if strings else self.writes(how):
            self._replicated.begin(free)
            was_early = self.allocates_early(early)
            try:
                yield
            finally:
                self.allocates_early(was_early)
                free = self.holes.now() if self._replicated.may_reuse_space else free
                self.attempt(lambda: self._replicated.end(free, compare=compare))

    # HDF5's callbacks

    def set_eoa(self, eoa: int) -> None:
        # Addresses that were given back would be reused, while the file on disk still needs them.
        if eoa > self.eoa or self._may_shrink:
            self.file.team.record(eoa)
            super().set_eoa(eoa)

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if kind is MemType.DRAW:
            self._before_reading(addr, addr + len(memory))
        super().read(kind, addr, memory)

    def read_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        for pieces in request:
            self._before_reading(pieces.start, pieces.stop)
        super().read_many(kind, request)

    def _before_reading(self, start: int, stop: int) -> None:
        """A rank reads its own writes, also those that are still waiting."""
        self._replicated.before_reading(start, stop)
        if self.open_blocks and self.queue.meets(start, stop):
            self.attempt(self.queue.write_alone)

    def before_reading_past_hdf5(self) -> None:
        if self.queue.rounds:
            self.attempt(self.queue.write_alone)

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if kind is not MemType.DRAW or self._writes is Writes.HELD:
            self.overlay.put(addr, memory.tobytes())
        elif self._writes is Writes.OWN:
            self.write_own(addr, memory)
        elif self._writes is not Writes.ZEROS or addr < self._replicated.fresh:
            request = [vfd.Vector([addr], len(memory), memory)]
            wait = self._writes is not Writes.LOW_LEVEL
            self.attempt(lambda: self._replicated.write(request, wait=wait))

    def write_selected(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if self._writes is Writes.LOW_LEVEL:
            self.write_own(addr, memory)
        else:
            self.write(kind, addr, memory)

    def write_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        if kind is not MemType.DRAW or self._writes is Writes.HELD:
            self.overlay.put_all(request)
        elif self._writes in (Writes.OWN, Writes.LOW_LEVEL):
            # At the low level, selections come from a program's writes, and fill values do not.
            self.write_many_own(request)
        else:
            self.attempt(lambda: self._replicated.write(request, wait=True))

    def truncate(self) -> None:
        """A commit does this, and the flush."""

    def flush(self) -> None:
        pass

    # A rank's own data

    def write_own(self, addr: int, memory: Bytes) -> None:
        if (
            self.file.inherited
            or self.narrow
            or (self.open_blocks and not self.queue.passes(addr, len(memory)))
        ):
            self.write_many_own([vfd.Vector([addr], len(memory), memory)])
        else:
            self.attempt(lambda: self.file.write(addr, memory, mem_type=MemType.DRAW))

    def write_many_own(self, request: Sequence[vfd.Pieces]) -> None:
        request = self.narrow(request) if self.narrow else request
        if self.file.inherited:
            self.write_for_a_child(request)
        elif self.open_blocks:
            self.attempt(self._write_in_a_block, request)
        elif request:
            self.attempt(write_request, self.file, request)

    def _write_in_a_block(self, request: Sequence[vfd.Pieces]) -> None:
        follows_queued = any(self.queue.meets(pieces.start, pieces.stop) for pieces in request)
        if not follows_queued and self._all_move_now(request, writing=True):
            self.file.write_selection(*request, transfer="collective", mem_type=MemType.DRAW)
        else:
            self.queue.write(request)

    def _all_move_now(self, request: Sequence[vfd.Pieces], *, writing: bool) -> bool:
        is_own = self._writes in (Writes.OWN, Writes.LOW_LEVEL) and self.failure is None
        return is_own and super()._all_move_now(request, writing=writing)

    def _place(self) -> int:
        """A collective transfer compares the digests, so the ranks must have come equally far."""
        return hash((self.steps.records, self.eoa))

    def _raises_at_once(self) -> bool:
        """In a collective block a failure waits for the end, where all ranks hear of it."""
        return bool(state.depth) and not (
            self.open_blocks and self._writes is not Writes.REPLICATED
        )

    def before_call(self) -> None:
        if not self.open_blocks or self.steps.phase is Phase.DIVERGED:
            super().before_call()

    # Commits

    def _flush_hdf5(self) -> None:
        with self.writes(Writes.HELD):
            h5f.flush(self.file_id)

    def compare(self, name: str) -> dict[int, int]:
        """Collective: raise unless the ranks have the same metadata. Returns its checksums."""
        with self.steps.together(name):
            self._flush_hdf5()
            return metadata.add_to_digest(self, self._committed)

    def checkpoint(self, name: str) -> None:
        """Collective: a commit that the program did not ask for. A journal keeps it unseen."""
        self.commit(name, is_implicit=True)

    def commit(self, name: str, *, sync: bool = False, is_implicit: bool = False) -> None:
        """Collective: compare the metadata, and have rank 0 write it."""
        self._may_shrink = True
        try:
            if self.deleted:
                with self.writes(Writes.HELD):
                    self.deleted.free_unused()
                self.allocated.clear()  # Their addresses may be used again.
                self.created_early.clear()
            self._committed |= self.compare(name)
        finally:
            self._may_shrink = False
        with self.steps.fatal():
            metadata.write_out(self)
            if not (is_implicit and self.file.journal):
                self.file.flush(sync=sync)
        self.holes.committed(self.eoa)
        self.history.entries.clear()

    # Closing

    def close_hdf5(self, close_ids: Callable[[], None], ending: Ending) -> None:
        self._writes, self._may_shrink = Writes.HELD, True
        self.spool.clear()
        try:
            if self.steps.phase is Phase.SOUND and self.deleted:
                self.deleted.close_the_others()
                self.deleted.free_all()
        finally:
            close_ids()

    def _close(self, ending: Ending) -> None:
        phase = self.steps.phase
        if self.meetings:
            self.meetings.before_close()
        if phase is Phase.CLOSED:
            return
        if phase is Phase.OPENING or (phase is Phase.DIVERGED and ending.error is None):
            self.file.abort()
            return
        if ending.error is not None:
            self.lost = None
        if phase is Phase.SOUND:
            metadata.add_to_digest(self, self._committed)
        ending.method(self.file)
        if self._finished and self.file.team.rank == 0:
            allocation.remember_as_allocated(self.file)

    def _finish(self) -> None:
        (any_lost,) = self.steps.largest("close: earlier writes", self.lost is not None)
        metadata.write_out(self)
        self._finished = not (any_lost and (self.file.staged or self.file.journal))
        if any_lost:
            with self.file.team.step("close: lost writes"):
                if self.lost is not None:
                    raise self.lost
