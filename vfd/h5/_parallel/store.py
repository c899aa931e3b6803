"""What stands behind a file that several ranks write: where HDF5's writes go, and commits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from h5py import h5f

import vfd
from vfd import MemType

from .._bridge import callbacks, files
from .._bridge import library as hdf5
from .._bridge.guard import state
from .._bridge.types import Bytes, FileId, PropertyList
from .._store.call import Call, Writes
from .._store.store import Ending, Store, write_request
from .._workarounds.heaps import Heaps
from . import allocation, holes, metadata
from .deleted import Deleted
from .history import OTHER_CAUSES, History
from .queue import Queue
from .replicated import Replicated
from .spool import Spool
from .steps import Phase, Steps


class ParallelStore(Store):
    default_cache_bytes = 0

    def __init__(self, file: vfd.File) -> None:
        super().__init__(file)
        self.steps, self.history = Steps(self), History()
        file.team.explain_with(lambda: self.history.entries, OTHER_CAUSES)
        self.spool = Spool(self.settings.spool_bytes)
        self.queue = Queue(file, self.spool, self.settings.round_bytes)
        self._lost: Exception | None = None
        # By the address of an unfiltered dataset: whether it has all its space.
        self.allocated: dict[int, bool] = {}
        # Those that we created with early allocation. HDF5 tells that only of a stored dataset.
        self.created_early: set[int] = set()
        self.replicated = Replicated(self, self.steps)
        # The checksums of the metadata that commits have written, by address.
        self._committed: dict[int, int] = {}
        self.call, self._least_eoa = Call(Writes.HELD), 0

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
        self.heaps = Heaps(self, file_id, self.flush_hdf5)
        self.deleted = Deleted(self, self.steps, file_id)
        self.call, self._least_eoa = Call(), vfd.MAX_ADDRESS
        self.steps.opened()
        self.holes.committed(self.eoa)
        self.deleted.committed(self.eoa)
        # A new file is not on disk yet. An old one may end with what a killed writer left.
        if self.eof != self.eoa:
            self.checkpoint("open")

    def allocates_early(self, wanted: bool) -> bool:
        """Set whether HDF5 allocates on creating or opening a dataset. Returns the old value."""
        old, self._struct.features = self._struct.features, wanted * hdf5.ALLOCATE_EARLY
        return bool(old)

    def note_created(self, address: int, *, has_its_space: bool) -> None:
        """Another dataset may have had this address before."""
        self.allocated.pop(address, None)
        self.created_early.discard(address)
        self.deleted.created.add(address)
        if has_its_space:
            self.allocated[address] = True
            self.created_early.add(address)

    def note_lost(self, error: Exception) -> None:
        """Writes that waited were lost. If the file closes with no other error, it raises this."""
        self._lost = error

    # Replicated calls

    @property
    def is_changing_structure(self) -> bool:
        return self.call.writes not in (Writes.OWN, Writes.LOW_LEVEL) and not self.call.is_copying

    def held(self, *, strings: bool, how: Writes = Writes.HELD) -> AbstractContextManager[None]:
        """A replicated call, which by default writes only metadata. It may store `strings`."""
        return self._storing_strings(how) if strings else self.during(writes=how)

    @contextmanager
    def _storing_strings(self, how: Writes) -> Iterator[None]:
        with self.during(writes=Writes.HELD), self.heaps.in_agreed_order(), self.during(writes=how):
            yield

    # HDF5's callbacks

    def set_eoa(self, eoa: int) -> None:
        # Addresses that were given back would be reused, while the file on disk still needs them.
        eoa = max(eoa, min(self.eoa, self._least_eoa))
        if eoa != self.eoa:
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

    def read_alone(self, request: Sequence[vfd.Pieces], kind: MemType = MemType.DRAW) -> None:
        for pieces in request:
            self._before_reading(pieces.start, pieces.stop)
        super().read_alone(request, kind)

    def _before_reading(self, start: int, stop: int) -> None:
        """A rank reads its own writes, also those that are still waiting."""
        self.replicated.before_reading(start, stop)
        if self.queue.rounds and self.queue.meets(start, stop):
            self.attempt(self.queue.write_alone)

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if kind is not MemType.DRAW or self.call.writes is Writes.HELD:
            self.overlay.put(addr, memory.tobytes())
        elif self.call.writes is Writes.OWN:
            self.write_own(addr, memory)
        elif self.call.writes is not Writes.ZEROS or addr < self.replicated.fresh:
            request = [vfd.Vector([addr], len(memory), memory)]
            wait = self.call.writes is not Writes.LOW_LEVEL
            self.attempt(lambda: self.replicated.write(request, wait=wait))

    def write_selected(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if self.call.writes is Writes.LOW_LEVEL:
            self.write_own(addr, memory)
        else:
            self.write(kind, addr, memory)

    def write_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        if kind is not MemType.DRAW or self.call.writes is Writes.HELD:
            self.overlay.put_all(request)
        elif self.call.writes in (Writes.OWN, Writes.LOW_LEVEL):
            # At the low level, selections come from a program's writes, and fill values do not.
            self.write_many_own(request)
        else:
            self.attempt(lambda: self.replicated.write(request, wait=True))

    def truncate(self) -> None:
        """A commit does this, and the flush."""

    def flush(self) -> None:
        pass

    # A rank's own data

    def write_own(self, addr: int, memory: Bytes) -> None:
        queue, size = self.queue, len(memory)
        passes = queue.passes(addr, size) if self.is_in_a_block else not queue.rounds
        if passes and not (self.call.narrow or self.file.inherited):
            self.attempt(lambda: self.file.write(addr, memory, mem_type=MemType.DRAW))
        else:
            self.write_many_own([vfd.Vector([addr], size, memory)])

    def write_many_own(self, request: Sequence[vfd.Pieces]) -> None:
        request = self.call.narrow(request) if self.call.narrow else request
        if request and self.file.inherited:
            self.write_for_a_child(request)
        elif request:
            self.attempt(self._write_in_order, request)

    def _write_in_order(self, request: Sequence[vfd.Pieces]) -> None:
        """Every write of a rank's own comes here, unless nothing of the queue can be in its way."""
        follows_queued = self.queue.follows(request)
        if not self.is_in_a_block:
            if follows_queued:
                self.queue.write_alone()
            write_request(self.file, request)
        elif not follows_queued and self._all_move_now(request, writing=True):
            self.file.write_selection(*request, transfer="collective", mem_type=MemType.DRAW)
        else:
            self.queue.write(request)

    def _all_move_now(self, request: Sequence[vfd.Pieces], *, writing: bool) -> bool:
        is_own = self.call.writes in (Writes.OWN, Writes.LOW_LEVEL) and self.failure is None
        return is_own and super()._all_move_now(request, writing=writing)

    def _place(self) -> int:
        """A collective transfer compares the digests, so the ranks must have come equally far."""
        return hash((self.steps.records, self.eoa))

    def _raises_at_once(self) -> bool:
        """In a collective block a failure waits for the end, where all ranks hear of it."""
        return bool(state.depth) and not (
            self.is_in_a_block and self.call.writes is not Writes.REPLICATED
        )

    def before_call(self) -> None:
        if not self._open_blocks or self.steps.phase is Phase.DIVERGED:
            super().before_call()

    # Commits

    def flush_hdf5(self) -> None:
        with self.during(writes=Writes.HELD):
            h5f.flush(self.file_id)

    def compare(self, name: str) -> dict[int, int]:
        """Collective: raise unless the ranks have the same metadata. Returns its checksums."""
        with self.steps.together(name):
            self.flush_hdf5()
            return metadata.add_to_digest(self, self._committed)

    def checkpoint(self, name: str) -> None:
        """Collective: a commit that the program did not ask for. A journal keeps it unseen."""
        self.commit(name, is_implicit=True)

    def commit(self, name: str, *, sync: bool = False, is_implicit: bool = False) -> None:
        """Collective: compare the metadata, and have rank 0 write it."""
        with self._shrinking_to(0):
            self._free_deleted(only_new=False)
            self._committed |= self.compare(name)
        with self.steps.fatal():
            metadata.write_out(self)
            if not (is_implicit and self.file.journal):
                self.file.flush(sync=sync)
        self.holes.committed(self.eoa)
        self.deleted.committed(self.eoa)
        self.history.entries.clear()

    def free_new_objects(self) -> None:
        """Collective: free deleted objects that no commit has had. That needs no commit either."""
        with self._shrinking_to(self.eof):
            self._free_deleted(only_new=True)
        if self.eoa < self.file.eoa:  # Space past the end must read as zeros when it is used again.
            self.overlay.evict(self.eoa, vfd.MAX_ADDRESS)
            self.metadata.clear()
            with self.steps.fatal():
                self.file.set_eoa(self.eoa)
                self.file.truncate()

    def _free_deleted(self, *, only_new: bool) -> None:
        if self.deleted:
            with self.during(writes=Writes.HELD):
                self.deleted.free_unused(only_new=only_new)
            self.allocated.clear()  # Their addresses may be used again.
            self.created_early.clear()

    @contextmanager
    def _shrinking_to(self, least: int) -> Iterator[None]:
        self._least_eoa = least
        try:
            yield
        finally:
            self._least_eoa = vfd.MAX_ADDRESS

    # Closing

    def close_hdf5(self, close_ids: Callable[[], None], ending: Ending) -> None:
        self.call, self._least_eoa = Call(Writes.HELD), 0
        self.spool.clear()
        try:
            if self.steps.phase is Phase.SOUND and self.deleted and self._can_read():
                self.deleted.close_the_others()
                self.deleted.free_all()
        finally:
            close_ids()

    def _can_read(self) -> bool:
        """Any step may have found that the ranks differ. HDF5 crashes if it then cannot free."""
        try:
            self.file.read(0, 0)
        except vfd.MismatchError as error:
            self.fail(error)
        return self.failure is None

    def _close(self, ending: Ending) -> None:
        phase = self.steps.phase
        if phase is Phase.CLOSED:
            return
        if phase is Phase.OPENING or (phase is Phase.DIVERGED and ending.error is None):
            self.file.abort()
            return
        if ending.error is not None:
            self._lost = None
        if phase is Phase.SOUND:
            metadata.add_to_digest(self, self._committed)
        ending.method(self.file)
        if self._finished and self.file.team.rank == 0:
            allocation.remember_as_allocated(self.file)

    def _finish(self) -> None:
        (any_lost,) = self.steps.largest("close: earlier writes", self._lost is not None)
        metadata.write_out(self)
        self._finished = not (any_lost and (self.file.staged or self.file.journal))
        if any_lost:
            with self.file.team.step("close: lost writes"):
                if self._lost is not None:
                    raise self._lost
