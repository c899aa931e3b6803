"""The low-level handle of a dataset that several ranks write. h5py's writes all pass through it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import cached_property, partial
from math import prod

import numpy as np
from h5py import h5d, h5i, h5s, h5t

from .._bridge import chunks as hdf5_chunks
from .._bridge import files
from .._bridge.mpi_names import is_collective
from .._bridge.types import Anything, Array, PropertyList, SpaceId, TypeId
from .._core.session import guarded
from .._values.chunked import Chunked
from .._values.encode import Encoded
from .._values.hold import holdings_of
from .._values.normalise import selection_in
from .._values.pipeline import Writer
from . import allocation, values
from .session import ParallelSession
from .transfers import Transfer, narrowed, written_bytes


class Way(Enum):
    """How a dataset's values are written."""

    OWN = auto()  # By any rank, at any time.
    DRAFTED = auto()  # When the ranks next meet, since writing a chunk allocates it.
    METADATA = auto()  # By all ranks alike, or replayed after a block: strings, or compact storage.


class DatasetID(h5d.DatasetID):
    vfd_session: ParallelSession

    @classmethod
    def taking_over(cls, theirs: h5d.DatasetID, session: ParallelSession) -> DatasetID:
        ours = cls(theirs.id)
        h5i.inc_ref(ours)
        ours.vfd_session = session
        return ours

    def __eq__(self, other: object) -> bool:
        """h5py's own compares only with objects of its exact class, or a subclass."""
        return isinstance(other, h5d.DatasetID) and bool(h5d.DatasetID.__eq__(other, self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = h5d.DatasetID.__hash__

    @cached_property
    def address(self) -> int:
        return files.address_of(self)

    @cached_property
    def created(self) -> PropertyList:
        created: PropertyList = self.get_create_plist()
        return created

    @cached_property
    def has_objects(self) -> bool:
        return allocation.has_objects(self)

    @property
    def _name(self) -> str:
        return (files.name_of(self) or b"").decode(errors="replace")

    @property
    def label(self) -> str:
        """For the name of a step. Ranks may have reached the dataset by different links."""
        return f"the dataset at address {self.address}"

    @property
    def way(self) -> Way:
        session = self.vfd_session
        session.require_own(self, self._name if session.follows_links else None)
        allocated = session.store.allocated
        if allocated.get(self.address):
            return Way.OWN
        layout = self.created.get_layout()
        if layout == h5d.VIRTUAL or self.created.get_external_count():
            raise NotImplementedError(
                f"{self._name!r} is stored in other files, which ranks cannot write through this "
                "one; write to those files"
            )
        if self.has_objects or layout == h5d.COMPACT:
            return Way.METADATA
        if self.created.get_nfilters():
            return Way.DRAFTED
        if self.address not in allocated:
            allocated[self.address] = allocation.has_all_its_space(self, self.created)
        if not allocated[self.address] and layout != h5d.CHUNKED:
            raise NotImplementedError(f"{self._name!r} has no space yet; open the file again")
        return Way.OWN if allocated[self.address] else Way.DRAFTED

    def block(self) -> AbstractContextManager[None]:
        self.vfd_session.describe("a collective block", self)
        return self.vfd_session.blocks.block(self.address, self.label)

    def block_if_collective(self, dxpl: PropertyList | None) -> AbstractContextManager[None]:
        return self.block() if dxpl is not None and is_collective(dxpl) else nullcontext()

    def _before_drafting(self) -> None:
        self.vfd_session.store.require_owner()
        if not self.vfd_session.blocks.keep_waiting(self.address):
            self.vfd_session.blocks.warn_of_waiting(self._name)

    def writer(self) -> Writer | None:
        """What takes cells that cannot go to the file now. None for those that can."""
        if self.way is Way.OWN:
            return None
        self._before_drafting()
        return self.vfd_session.blocks.drafts(self.address).add

    @guarded
    def write(
        self,
        mspace: SpaceId,
        fspace: SpaceId,
        arr_obj: Array,
        mtype: TypeId | None = None,
        dxpl: PropertyList | None = None,
    ) -> None:
        self.vfd_session.store.require_unshared()
        blocks, way = self.vfd_session.blocks, self.way
        with self.block_if_collective(dxpl):
            if way is Way.OWN:
                with blocks.own_write(self.address, narrow=self._narrowing(arr_obj, mtype)):
                    super().write(mspace, fspace, arr_obj, mtype, dxpl)
                return
            transfer = Transfer(self, mspace, fspace, arr_obj, mtype)
            if transfer.changes_nothing():
                return
            if way is Way.DRAFTED:
                self._before_drafting()
                selection = selection_in(transfer.in_file)
                cells = transfer.cells().reshape(selection.counts)
                blocks.drafts(self.address).add(selection, cells, transfer.fields)
            elif blocks.keep_waiting(self.address) and not values.has_references(self.dtype):
                blocks.replay(self.address).add(transfer)
            else:
                self._write_replicated(transfer)

    def _narrowing(self, array: Array, kind: TypeId | None) -> Callable[..., Anything] | None:
        if kind is None and not array.dtype.names:
            return None
        mask = written_bytes(h5t.py_create(array.dtype) if kind is None else kind, self.get_type())
        return None if mask is None else partial(narrowed, mask)

    def _write_replicated(self, transfer: Transfer) -> None:
        session, elements = self.vfd_session, transfer.elements()
        session.store.require_owner()
        where = transfer.in_file.get_select_bounds() if self.rank else ()
        if transfer.kind.get_class() == h5t.COMPOUND or not elements.dtype.hasobject:
            elements = values.as_written(elements, transfer.kind)
        elements = session.agreed(f"writing {where} of {self.label}", elements)
        session.describe("write", self, where, elements)
        with session.store.held(strings=self.has_objects):
            super().write(
                h5s.create_simple((transfer.count,)), transfer.in_file, elements, transfer.kind
            )
        session.store.steps.record("write", self.address, where, values.checksum(elements))

    @guarded
    def read(
        self,
        mspace: SpaceId,
        fspace: SpaceId,
        arr_obj: Array,
        mtype: TypeId | None = None,
        dxpl: PropertyList | None = None,
    ) -> None:
        if self.has_waiting_writes:
            self.vfd_session.blocks.waiting[self.address].read(mspace, fspace, arr_obj, mtype)
        else:
            super().read(mspace, fspace, arr_obj, mtype, dxpl)

    @property
    def has_waiting_writes(self) -> bool:
        session = self.vfd_session
        if not (session.blocks.waiting and self.valid and self.address in session.blocks.waiting):
            return False
        return not session.follows_links or session.owns(self)

    @guarded
    def write_direct_chunk(
        self,
        offsets: Anything,
        data: Anything,
        filter_mask: int = 0,
        dxpl: PropertyList | None = None,
    ) -> None:
        session, way, corner = self.vfd_session, self.way, tuple(map(int, offsets))
        stored = bytes(memoryview(data))
        self._require_a_chunk(corner, len(stored))
        if way is Way.METADATA:
            with session.store.held(strings=False):
                super().write_direct_chunk(corner, stored, filter_mask)
            session.store.steps.record("chunk", self.address, corner, zlib.crc32(stored))
            return
        in_a_block = session.blocks.keep_waiting(self.address)
        if way is Way.DRAFTED and not in_a_block and not (dxpl is not None and is_collective(dxpl)):
            # Outside a block it is a replicated call, so one rank's copy will do.
            session.blocks.land(
                f"write_direct_chunk({corner}, CRC {zlib.crc32(stored):x}) on {self.label}, "
                "which is a rank's own only in a collective block"
            )
            with self.block():
                if session.store.file.team.rank == 0:
                    self.write_direct_chunk(corner, stored, filter_mask)
            return
        with self.block_if_collective(dxpl):
            if way is Way.DRAFTED:
                session.blocks.drafts(self.address).add_encoded(
                    corner, Encoded(filter_mask, stored)
                )
            else:
                with session.blocks.own_write(self.address):
                    super().write_direct_chunk(corner, stored, filter_mask)

    def _require_a_chunk(self, corner: tuple[int, ...], size: int) -> None:
        chunks = self.created.get_chunk()
        axes = zip(corner, chunks, self.shape, strict=True)
        if not all(0 <= at < length and at % chunk == 0 for at, chunk, length in axes):
            raise ValueError(f"no chunk of {self._name!r} begins at {corner}")
        wanted = prod(chunks) * self.get_type().get_size()
        if not size or (size != wanted and not self.created.get_nfilters()):
            raise ValueError(f"a chunk of {self._name!r} has {wanted} bytes, not {size}")

    @guarded
    def read_direct_chunk(self, *arguments: Anything, **keywords: Anything) -> Anything:
        if self.has_waiting_writes:
            raise NotImplementedError(
                "a filtered chunk is stored only at a flush, or when its collective block ends"
            )
        return super().read_direct_chunk(*arguments, **keywords)

    def extend(self, shape: tuple[int, ...]) -> None:
        self.set_extent(tuple(map(max, zip(shape, self.shape, strict=True))))

    @guarded
    def set_extent(self, shape: tuple[int, ...]) -> None:
        session, store, old = self.vfd_session, self.vfd_session.store, self.shape
        session.describe("resize", self, shape)
        limits = self.get_space().get_simple_extent_dims(True)
        fits = len(shape) == len(old) and all(
            0 <= n <= m for n, m in zip(shape, limits, strict=True)
        )
        if not fits or self.created.get_layout() != h5d.CHUNKED:
            with store.held(strings=False):
                super().set_extent(shape)  # It raises in its own words, unless it is virtual.
            return
        shape = tuple(map(int, shape))
        store.steps.record("resize", self.address, shape)
        kept = tuple(map(min, old, shape))
        if kept != old:
            self._shrink(partial(super().set_extent, kept), kept)
        if kept != shape:
            self._grow(partial(super().set_extent, shape), kept)
        if isinstance(held := holdings_of(store).datasets.get(self.address), Chunked):
            held.resized(shape)

    def _shrink(self, shrink: Callable[[], None], shape: tuple[int, ...]) -> None:
        """HDF5 frees chunks, and rewrites those at the edge, which others may still be writing."""
        store = self.vfd_session.store
        self.vfd_session.blocks.land(f"shrinking {self.label} to {shape}")
        holdings_of(store).forget(self.address)
        with store.steps.fatal(), store.held(strings=self.has_objects):
            shrink()
        store.checkpoint("shrinking")

    def _grow(self, grow: Callable[[], None], old: tuple[int, ...]) -> None:
        store, created, way = self.vfd_session.store, self.created, self.way
        early = self.address in store.created_early or allocation.is_early(created)
        if not (early or way is Way.OWN):
            with store.held(strings=False):
                grow()
            return
        strings = way is Way.METADATA
        zeros = way is Way.OWN and not np.any(hdf5_chunks.fill_element(self.get_type(), created))
        with self.vfd_session.structure.replicated(early=False, strings=strings, zeros=zeros):
            grow()
            if not early:
                allocation.allocate_beyond(store, self, created, old)
