"""A contiguous dataset, which is one unfiltered chunk. Its values move by address arithmetic.

That is right because neither we nor HDF5 hold any of them: see `Store._features`.
"""

from __future__ import annotations

from math import prod

from h5py import h5s

from .._bridge.types import Anything, Array, DatasetId, Shape
from .._store.store import Store
from .convert import StoredType
from .cut import as_index
from .deliver import move_in_place, move_run, read_around, read_run, run_of
from .normalise import Grid, Selection, selection_of


class Contiguous:
    def __init__(self, store: Store, stored: StoredType, shape: Shape) -> None:
        self.store, self.stored, self.shape = store, stored, shape
        self.chunks = (1,) * len(shape)  # A long call may be cut anywhere.
        self._addr: int | None = None
        self._row, self._origin = prod(shape[1:]), (0,) * len(shape)

    def has_space(self, dataset: DatasetId) -> bool:
        if self._addr is None and (addr := dataset.get_offset()) is not None:
            # With a user block, HDF5 gives an address even to a dataset that has no space.
            size = prod(self.shape) * self.stored.cell.itemsize
            if size == dataset.get_storage_size() and addr + size <= self.store.eoa:
                self._addr = addr
        return self._addr is not None

    def peek(self, dataset: DatasetId, key: Anything) -> Array | None:
        """A read of one run, or of elements that are close together, which needs no HDF5."""
        if self._addr is None or not self.stored.is_exact:
            return None
        if type(key) is int and self.shape and 0 <= key < self.shape[0] and self._row:
            first, shape = key * self._row, self.shape[1:]
        else:
            grid = selection_of(key, self.shape)
            if type(grid) is not Grid:
                return None
            if (found := run_of(grid, self.shape, self._origin)) is None:
                return read_around(self.store, self._addr, self.shape, grid, self.stored.dtype)
            first, shape = found, grid.shape
        return read_run(self.store, self._addr, first, shape, self.stored.dtype)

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
        first = run_of(selection, self.shape, self._origin) if type(selection) is Grid else None
        if first is not None and cells.flags.c_contiguous:
            move_run(self.store, self._addr + first * cells.itemsize, cells, writing)
        else:
            moves = [(self._addr, as_index(selection), cells)]
            move_in_place(self.store, self.shape, moves, writing=writing)
        return True
