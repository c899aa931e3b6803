"""The memory side of a write: which elements it takes, and what they become in the stored type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from h5py import h5s, h5t

import vfd

from .._bridge import spaces
from .._bridge.scratch import scratch_dataset
from .._bridge.types import Array, DatasetId, SpaceId, TypeId
from .._values.convert import cell_of, converted


class Transfer:
    """The arguments of one write, with HDF5's defaults filled in and its checks made."""

    def __init__(
        self,
        dataset: DatasetId,
        in_memory: SpaceId,
        in_file: SpaceId,
        array: Array,
        kind: TypeId | None,
    ) -> None:
        self.in_file = dataset.get_space() if in_file is h5s.ALL else in_file
        self.in_memory = self.in_file if in_memory is h5s.ALL else in_memory
        self.count: int = self.in_file.get_select_npoints()
        self.kind = h5t.py_create(array.dtype) if kind is None else kind
        self.stored, self._array = dataset.get_type(), array
        if self.in_memory.get_select_npoints() != self.count:
            raise ValueError("the selections in memory and in the file differ in their sizes")
        if not self.count:
            return
        if not array.flags.c_contiguous:
            raise TypeError("the array must be C-contiguous")
        if self.in_file.shape != dataset.shape or not self.in_file.select_valid():
            raise ValueError(f"the selection does not fit the dataset's shape, {dataset.shape}")

    def changes_nothing(self) -> bool:
        """Whether it has no elements, or no field that the dataset has."""
        if self.fields is None or self.fields.any():
            return not self.count
        # For some types h5py refuses that.
        element = np.zeros(self.kind.get_size(), np.uint8)
        scratch_dataset(self.stored, (1,), (1,)).write(h5s.ALL, h5s.ALL, element, self.kind)
        return True

    def elements(self) -> Array:
        """The selected elements in their order, along axis 0."""
        array, size = self._array.reshape(-1), self.kind.get_size()
        rows: Array = array if array.dtype.hasobject else array.view(np.uint8)
        rows = rows[: len(rows) - len(rows) % (size // rows.itemsize)]
        rows = rows.reshape(-1, size // rows.itemsize)
        if spaces.is_whole(self.in_memory.id):
            return rows[: self.count].reshape(self.count, -1)
        return rows[spaces.positions(self.in_memory.id)]

    def cells(self) -> Array:
        """The elements in the stored type."""
        given = np.ascontiguousarray(self.elements()).view(cell_of(self.kind.get_size()))[:, 0]
        return given if self.kind == self.stored else converted(given, self.kind, self.stored)

    @cached_property
    def fields(self) -> Array | None:
        return written_bytes(self.kind, self.stored)


def written_bytes(kind: TypeId, stored: TypeId) -> Array | None:
    """Which bytes of a stored element a write from `kind` sets. None if it leaves no field out."""
    if kind.get_class() == stored.get_class() == h5t.ARRAY:
        inner = written_bytes(kind.get_super(), stored.get_super())
        return None if inner is None else np.tile(inner, stored.get_size() // len(inner))
    if not kind.get_class() == stored.get_class() == h5t.COMPOUND:
        return None
    given = {kind.get_member_name(i): kind.get_member_type(i) for i in range(kind.get_nmembers())}
    mask, whole = np.zeros(stored.get_size(), bool), True
    for i in range(stored.get_nmembers()):
        member, name = stored.get_member_type(i), stored.get_member_name(i)
        inner = written_bytes(given[name], member) if name in given else np.array(False)
        whole &= inner is None
        mask[stored.get_member_offset(i) :][: member.get_size()] = True if inner is None else inner
    return None if whole else mask


def narrowed(mask: Array, request: Sequence[vfd.Pieces]) -> list[vfd.Pieces]:
    """Of a write of whole elements, only the bytes in `mask`.

    To write some fields, HDF5 reads whole elements and writes them back. The other fields may
    meanwhile have been written by another rank.
    """
    starts, stops = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    found: list[vfd.Pieces] = []
    for vector in vfd.Vector.batches(request) if len(starts) else ():
        counts, size = vector.sizes // len(mask), len(mask)
        offsets = np.arange(counts.sum()) * size
        addrs = np.repeat(vector.addrs - (np.cumsum(vector.sizes) - vector.sizes), counts) + offsets
        addrs, offsets = ((x[:, None] + starts).ravel() for x in (addrs, offsets))
        sizes = np.tile(stops - starts, counts.sum())
        found.append(vfd.Vector(addrs, sizes, vector.pack(), offsets=offsets))
    return found
