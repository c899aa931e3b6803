"""A contiguous dataset, which is one unfiltered chunk. Its values move by address arithmetic.

That is right because neither we nor HDF5 hold any of them: see `Store._features`.
"""

from __future__ import annotations

from math import prod

import numpy as np
from h5py import h5s

import vfd

from .._bridge.types import Anything, Array, DatasetId, Shape
from .._store.store import Store
from .convert import StoredType
from .cut import as_index
from .deliver import move_in_place
from .normalise import Grid, Selection, selection_of

_DRAW = vfd.MemType.DRAW


class Contiguous:
    def __init__(self, store: Store, stored: StoredType, shape: Shape) -> None:
        self.store, self.stored, self.shape = store, stored, shape
        self.chunks = (1,) * len(shape)  # A long call may be cut anywhere.
        self._addr: int | None = None

    def has_space(self, dataset: DatasetId) -> bool:
        if self._addr is None and (addr := dataset.get_offset()) is not None:
            # With a user block, HDF5 gives an address even to a dataset that has no space.
            size = prod(self.shape) * self.stored.cell.itemsize
            if size == dataset.get_storage_size() and addr + size <= self.store.eoa:
                self._addr = addr
        return self._addr is not None

    def peek(self, key: Anything) -> Array | None:
        """A read of one run of elements, which needs no HDF5."""
        if self._addr is None or not self.stored.is_exact:
            return None
        grid = selection_of(key, self.shape)
        if not (type(grid) is Grid and grid.is_regular):
            return None
        first = last = 0
        for axis, length in zip(grid.axes, self.shape, strict=False):
            first, last = first * length + axis[0], last * length + axis[-1]
        if last - first + 1 != prod(grid.shape):
            return None
        values = np.empty(grid.shape, self.stored.dtype)
        self.store.ways["peeked"] += 1
        self.store.read(_DRAW, self._addr + first * values.itemsize, values.ravel().view(np.uint8))
        return values

    def read(self, dataset: DatasetId, selection: Selection, out: Array) -> bool:
        return self.has_space(dataset) and self._move(selection, out, writing=False)

    def write(self, dataset: DatasetId, selection: Selection, cells: Array) -> bool:
        if self._addr is None and not self.has_space(dataset):
            self.store.require_owner()
            if self._write_first(dataset, selection, cells):
                return True
        return self.has_space(dataset) and self._move(selection, cells, writing=True)

    def _write_first(self, dataset: DatasetId, selection: Selection, cells: Array) -> bool:
        """HDF5 gives the dataset its space as it writes. Returns whether it wrote all."""
        index = as_index(selection)
        is_whole = cells.shape == self.shape and cells.flags.c_contiguous and selection.is_regular
        if is_whole:
            dataset.write(h5s.ALL, h5s.ALL, cells, self.stored.id)
        else:
            space, first = dataset.get_space(), cells.flat[:1]
            space.select_elements([[x.start if type(x) is slice else x.flat[0] for x in index]])
            dataset.write(h5s.create_simple((1,)), space, first, self.stored.id)
        return is_whole

    def _move(self, selection: Selection, cells: Array, *, writing: bool) -> bool:
        assert self._addr is not None
        self.store.ways["in place"] += 1
        moves = [(self._addr, as_index(selection), cells)]
        move_in_place(self.store, self.shape, moves, writing=writing)
        return True
