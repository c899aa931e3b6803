"""The store of a file that several ranks write, each running an HDF5 of its own.

All ranks make the same structural calls, so all compute the same addresses and metadata. Nothing
takes that on trust: whatever should be alike goes into the team's digest, and reaches the file
only after an exchange has compared that.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import Enum, auto
from typing import Any

import h5py
import numpy as np

from vfd._errors import MismatchError
from vfd._file.file import File
from vfd._request.buffers import Bytes, Integers
from vfd._request.checks import first_overlap
from vfd._request.kinds import MemType, Transfer
from vfd._request.pieces import Pieces
from vfd._request.vector import MAX_ADDRESS, Vector

from . import _library as hdf5
from ._guard import state
from ._holes import Holes
from ._journal import Journal
from ._metadata import marked_closed, without_times
from ._overlay import Overlay
from ._store import Store, as_request

# Raw data that is alike on all ranks is compared and written once this much has gathered.
_ALIKE_BYTES = 8 << 20
# In a collective block, pieces of this size gain nothing from waiting for other ranks'.
LARGE_PIECE = 64 << 10


class Writes(Enum):
    """What becomes of raw data. Metadata is always held."""

    ALIKE = auto()  # The same on all ranks: compared, then written by rank 0, before the call ends.
    HELD = auto()  # The same on all ranks, and held with the metadata until the next flush.
    OWN = auto()  # This rank's own: written at once, or queued in a collective block.
    DROPPED = auto()  # Another rank writes it.


class ParallelStore(Store):
    # Space is placed when a dataset is made, and HDF5 keeps no raw data or spare space to itself.
    _features = hdf5.ALLOCATE_EARLY

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.team, self.journal = file._team, Journal()
        self.team._journal = lambda: self.journal.entries
        self.team._other_causes = (
            "their calls look alike, so large values may differ, or only some ranks read "
            "variable-length values, made a region reference, kept a deleted object open, "
            "or used h5py's low-level API"
        )
        self.committed = file.eoa  # What the file on disk describes ends here.
        self.deleted: list[Any] = []  # Held open, so that their space is not reused before a flush.
        self.allocated: dict[int, bool] = {}  # By dataset: whether every chunk has its space.
        self.raw_writes = 0
        self._file_id: Any = None
        self._writes, self._may_shrink = Writes.HELD, True
        self._queue: list[Pieces] | None = None
        self._alike: list[Pieces] = []
        self._alike_bytes = 0
        self.must_compare = False  # Even if this rank's data turns out to be all zeros.
        self._fresh = MAX_ADDRESS  # Nothing has been written from here on.
        self._seen = Overlay()

    def configure(self, access_list: Any) -> None:
        access_list.set_cache(0, 0, 0, 0.75)
        # An eviction would write metadata at a moment that depends on what this rank has read.
        config = access_list.get_mdc_config()
        config.evictions_enabled = False
        config.incr_mode = config.flash_incr_mode = config.decr_mode = 0
        access_list.set_mdc_config(config)

    def opened(self, file_id: Any) -> None:
        self._file_id, self._writes, self._may_shrink = file_id, Writes.ALIKE, False
        self._holes = Holes(file_id)
        self.user_block = self._holes.user_block
        self.commit("open")
        if self.file.mode == "r+":
            with self.failing():
                self.open_everything(file_id, b"/")
            self.commit("open")

    def open_everything(self, location: Any, path: bytes) -> None:
        """Collective: do on all ranks what HDF5 would do on the first one to use an object.

        Opening a dataset that was never written gives it space. Reading a variable-length
        attribute makes the room left in its heap known, which the next string may then take.
        """
        names = [path]
        if h5py.h5o.get_info(location, path).type == h5py.h5o.TYPE_GROUP:
            top = h5py.h5g.open(location, path)
            h5py.h5o.visit(top, lambda name: names.append(path + b"/" + name))
        holes = self.before_allocating()
        for name in names:
            self.at_boundary()
            known, writes = len(state.errors), self.raw_writes
            # An object that cannot be opened fails the same way for whoever asks for it later.
            with suppress(KeyError, OSError, TypeError, ValueError):
                found = h5py.h5o.open(location, name)
                self.zero_if_reused(found, holes, writes)
                for index in range(h5py.h5a.get_num_attrs(found)):
                    attribute = h5py.h5a.open(found, index=index)
                    if attribute.dtype.hasobject and attribute.shape is not None:
                        attribute.read(np.empty(attribute.shape, attribute.dtype))
            if len(state.errors) > known:
                raise state.errors[known]
        self.at_boundary()

    def low_level_write(self) -> AbstractContextManager[None]:
        return self.writes(Writes.OWN)

    @contextmanager
    def writes(self, how: Writes, queue: list[Pieces] | None = None) -> Iterator[None]:
        before = self._writes, self._queue
        self._writes, self._queue = how, queue
        try:
            yield
        finally:
            self._writes, self._queue = before
            self._seen = Overlay()

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Also for a flush. Only here may `eoa` fall, since a commit follows."""
        self._may_shrink = True
        try:
            with self.writes(Writes.HELD):
                while self.deleted:
                    self.deleted.pop().close()
                yield
        finally:
            self._may_shrink = False

    def set_eoa(self, eoa: int) -> None:
        # Addresses that were given back would be reused, while the file on disk still needs them.
        super().set_eoa(eoa if self._may_shrink else max(eoa, self.file.eoa))

    # HDF5's transfers

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        self.read_many(kind, as_request(addr, memory))

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if kind is MemType.DRAW:
            self.write_many(kind, as_request(addr, memory))
        else:
            self.overlay.put(addr, memory.tobytes())

    def read_many(self, kind: MemType, request: Sequence[Pieces]) -> None:
        if kind is MemType.DRAW:
            if _meet(request, self._alike):
                self.attempt(self._settle)
            if self._queue and _meet(request, self._queue):
                self.attempt(self._write_alone, self._queue)
        self.read_stored(kind, request)
        self.overlay.show_in(request)
        if kind is MemType.DRAW and self._writes is Writes.OWN:
            self._seen.put_all(request)

    def read_stored(self, kind: MemType, request: Sequence[Pieces]) -> None:
        if self.file.closed or self.team._diverged:
            # HDF5 may read in order to close. The file can no longer serve it, so it gets an error.
            raise self.failure or MismatchError("the file can only be closed")
        self.move("read", kind, request)

    def write_many(self, kind: MemType, request: Sequence[Pieces]) -> None:
        self.raw_writes += 1
        if kind is not MemType.DRAW or self._writes is Writes.HELD:
            self.overlay.put_all(request)
        elif self._writes is Writes.ALIKE:
            self.attempt(self._write_alike, request)
        elif self._writes is Writes.OWN:
            # To write some fields, HDF5 rewrites whole elements. The others may be another rank's.
            self.attempt(self._write_own, self._seen.changed_by(request) if self._seen else request)

    def truncate(self) -> None:
        """A commit does this, and the flush."""

    def flush(self) -> None:
        pass

    # A rank's own data

    def _write_own(self, request: Sequence[Pieces]) -> None:
        large = all(pieces.nbytes >= pieces.count * LARGE_PIECE for pieces in request)
        if self._queue is None or (large and not _meet(request, self._queue)):
            self.move("write", MemType.DRAW, request)
        else:
            # The caller may reuse its array before the block ends.
            self._queue += [pieces.over(pieces.pack()) for pieces in request]

    def _write_alone(self, queue: list[Pieces]) -> None:
        # In one call, unless some overlap: then in order, so that the last write wins.
        for request in [queue] if first_overlap(queue) is None else [[pieces] for pieces in queue]:
            self.move("write", MemType.DRAW, request)
        queue.clear()

    def abandon(self, block: Any) -> None:
        """A block ends without the other ranks. What it holds is written, or is a failure."""
        self.attempt(self._write_alone, block.queue)
        if block.chunks is not None and block.chunks.pending and self.failure is None:
            text = "a collective block on a filtered dataset did not end, and its writes are lost"
            self.failure, self.untold = RuntimeError(text), True

    def drain(self, call: str) -> None:
        """Before a call that must see all earlier writes."""
        for block in self.blocks.values():
            if block.chunks is not None:
                raise NotImplementedError(
                    f"call {call} outside a filtered dataset's collective block"
                )
            self.attempt(self._write_alone, block.queue)

    def write_together(self, name: str, queue: list[Pieces]) -> None:
        """Collective: the end of a collective block."""
        if first_overlap(queue) is not None:
            self.attempt(self._write_alone, queue)
        self.wait_for_all(name)
        with self.failing():
            self.move("write", MemType.DRAW, queue, Transfer.COLLECTIVE)

    # Data that is alike on all ranks

    def _write_alike(self, request: Sequence[Pieces]) -> None:
        # Only a call on this file ends in `at_boundary`: not a low-level one, nor another's copy.
        bounded = state.session is not None and state.session.store is self
        for pieces in request:
            data = pieces.contiguous()
            data = pieces.pack() if data is None else data
            for addr, memory in pieces._spelled_out() if self.overlay else ():
                self.overlay.evict(addr, addr + len(memory))
            if bounded and pieces.start >= self._fresh and not data.max():
                self.team._note(pieces.start, len(data))  # Fresh space reads as zeros already.
                continue
            self.team._note(pieces.start, len(data), zlib.crc32(data.data))
            self._fresh = max(self._fresh, pieces.stop)
            self._alike_bytes += len(data)
            waits = self._alike_bytes < _ALIKE_BYTES and bounded
            self._alike.append(pieces.over(data.copy() if waits else data))
            if not waits:
                self._settle()

    def at_boundary(self) -> None:
        if self._alike or self.must_compare:
            self.attempt(self._settle)
        self._fresh = self.file.eoa

    def _settle(self) -> None:
        """Collective. It cannot wait: a rank may next write its own data over this."""
        alike, self._alike, self._alike_bytes = self._alike, [], 0
        self.must_compare = False
        self.wait_for_all("storing data that all ranks give")
        with self.together("the end of storing data that all ranks give"):
            if self.team.rank == 0:
                self._write_alone(alike)

    def zero_if_reused(self, thing: Any, holes: Integers, raw_writes_before: int) -> None:
        """HDF5 does not fill a contiguous dataset, and a hole still has its old bytes."""
        unfilled = self.raw_writes == raw_writes_before and isinstance(thing, h5py.h5d.DatasetID)
        start = thing.get_offset() if len(holes) and unfilled else None
        if start is not None and ((holes[:, 0] <= start) & (start < holes.sum(axis=1))).any():
            size = thing.get_storage_size()
            zeros = np.zeros(min(size, _ALIKE_BYTES), np.uint8)
            for addr in range(start, start + size, _ALIKE_BYTES):
                self.write(MemType.DRAW, addr, zeros[: start + size - addr])

    # Free space

    def before_allocating(self) -> Integers:
        """Make it safe to reuse any hole, and return the holes. Collective if it must commit."""
        holes = self._holes.now()
        if self._holes.opened_since_commit(holes, self.committed):
            self.commit("reusing space")  # The file on disk still has something there.
            return self._holes.now()
        for start, size in holes.tolist() if self.overlay else ():
            self.overlay.evict(start, start + size)
        return holes

    # Collective steps

    @contextmanager
    def failing(self) -> Iterator[None]:
        """An error in this block is all ranks', and leaves the file fit only to be closed."""
        try:
            yield
        except Exception as error:
            self.failure = error
            self.team._diverged |= isinstance(error, MismatchError)
            raise

    @contextmanager
    def together(self, name: str) -> Iterator[None]:
        """A step that also tells the others of a write that failed on this rank."""
        if self.file.closed or self.team._diverged:
            raise self.failure or MismatchError("the file can only be closed")
        with self.failing(), self.team.step(name):
            self.require_sound()
            known = len(state.errors)
            try:
                yield
            finally:
                if len(state.errors) > known:  # The others get the cause, not h5py's words for it.
                    raise state.errors[known]

    def wait_for_all(self, name: str) -> None:
        with self.together(name):
            pass

    def flush_all(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        self.drain("flush")
        self.commit("flush", sync=sync)

    def commit(
        self, name: str, change: Callable[[], object] = tuple, *, sync: bool = False
    ) -> None:
        """Collective: make a last change, compare the metadata, and have rank 0 write it."""
        with self.together(name):
            with self.closing():
                change()
                h5py.h5f.flush(self._file_id)
            self._note_metadata()
        with self.failing():
            self._write_metadata()
            self.file.flush(sync=sync)
        self._holes.committed()
        self.allocated.clear()
        self.journal.entries.clear()

    def _note_metadata(self) -> None:
        self.overlay.evict(self.file.eoa, MAX_ADDRESS)
        for addr, block in self.overlay:
            self.team._note(addr, zlib.crc32(without_times(block)))

    def _write_metadata(self) -> None:
        # New space goes first, so that a full disk is met before anything old is overwritten.
        new = [(addr, block) for addr, block in self.overlay if addr >= self.committed]
        old = [
            (addr, marked_closed(block)) for addr, block in self.overlay if addr < self.committed
        ]
        with self.team.step("writing new metadata"):
            if self.team.rank == 0:
                self.file.write_vector(Vector.of((a, marked_closed(block)) for a, block in new))
        grows = self.file.eoa >= self.committed
        if grows:
            self.file.truncate()
        with self.team.step("writing changed metadata"):
            if self.team.rank == 0:
                self.file.write_vector(Vector.of(old))
        if not grows:
            self.file.truncate()
        self.overlay, self.committed, self.eof = Overlay(), self.file.eoa, self.file.eoa

    def close(self) -> None:
        if self._file_id is None:  # It never opened, so nothing is committed.
            super().close()
            return
        while self.blocks:
            self.abandon(self.blocks.popitem()[1])
        self._note_metadata()
        self.close_file(self._write_metadata)


def _meet(request: Sequence[Pieces], others: Sequence[Pieces]) -> bool:
    return any(a.start < b.stop and b.start < a.stop for b in others for a in request)
