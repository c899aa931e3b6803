"""A common dataset, as a writer has it."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import islice
from math import prod
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5s, h5t

import vfd

from .._bridge.chunks import Filter
from .._bridge.guard import phil
from .._bridge.scratch import scratch_dataset
from .._bridge.types import Anything, Array, Corner, Dtype, Shape
from .._values.convert import StoredType, as_array, stored_type
from .._values.cut import Cut, cut
from .._values.encode import Chain, Encoded
from .._values.normalise import Grid, selection_of
from .notes import ATTACHED, IN_THE_FILE, PATCH, PiecesNote

# How many bytes of chunks a writer encodes before it stores them.
_BATCH_BYTES = 4 << 20


class Layout(NamedTuple):
    """All that a writer needs to know of a common dataset."""

    number: int  # Its place among those that are shared.
    shape: Shape
    encoded_type: bytes
    is_chunked: bool
    chunks: Shape  # A contiguous dataset is cut into slabs, which the owner copies one by one.
    filters: tuple[Filter, ...]
    fill: bytes
    # A stored chunk of this size or more goes straight to the file. None if no chunk does.
    least_listed: int | None


class SharedArray:
    """A dataset of which each writer assigns to its own parts. It can be pickled, but not read.

    Attributes
    ----------
    shape, dtype, chunks
        As the dataset has them.
    """

    def __init__(self, loan: vfd.Loan, layout: Layout) -> None:
        self._loan, self._layout = loan, layout
        self.shape, self.chunks = layout.shape, layout.chunks if layout.is_chunked else None

    def __reduce__(self) -> tuple[Anything, ...]:
        return SharedArray, (self._loan, self._layout)

    @cached_property
    def _stored(self) -> StoredType:
        return stored_type(h5t.decode(self._layout.encoded_type))

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self._layout.filters, self._layout.chunks, self._stored)

    @property
    def dtype(self) -> Dtype:
        dtype: Dtype = self._stored.id.dtype
        return dtype

    def __getitem__(self, key: Anything) -> Anything:
        raise TypeError("a shared dataset can be read only from its file, once the share has ended")

    def __setitem__(self, key: Anything, value: Anything) -> None:
        """All of an assignment is kept, or none of it."""
        with self._loan.borrow() as space:
            if (grid := _grid_of(key, self.shape)) is None:
                return
            cells = self._cells(value, grid.shape).reshape(grid.counts)
            rows: list[list[int]] = []
            attached: list[Anything] = []
            offset = 0
            for kind, mask, addr, data, where in self._pieces(space, grid, cells):
                rows.append([kind, mask, offset if addr is None else addr, data.nbytes, *where])
                if addr is None:
                    attached.append(data)
                    offset += data.nbytes
            space.report(PiecesNote(self._layout.number, np.array(rows)).encoded(), *attached)

    def _pieces(
        self, space: vfd.Space, grid: Grid, cells: Array
    ) -> Iterator[tuple[int, int, int | None, Array, list[int]]]:
        """Each with its kind, its filter mask, its address if it has one, and its bytes."""
        layout, cuts = self._layout, cut(grid, self._layout.chunks)[1]
        each_batch = max(1, _BATCH_BYTES // (prod(layout.chunks) * cells.itemsize))
        while batch := list(islice(cuts, each_batch)):
            whole = []
            for each in batch:
                if layout.is_chunked and cells[each[2]].shape == self._inside(each[0]):
                    whole.append((self._encoded(cells[each[2]]), each))
                else:
                    yield PATCH, 0, None, _bytes_of(cells[each[2]]), _numbers(each)
            least = layout.least_listed
            listed = [x for x in whole if least is not None and len(x[0].data) >= least]
            for encoded, each in whole:
                if least is None or len(encoded.data) < least:
                    yield ATTACHED, encoded.mask, None, encoded.data, _numbers(each)
            if listed:
                parts = [encoded.data for encoded, _ in listed]
                data = np.concatenate(parts) if len(parts) > 1 else parts[0]
                space.write(addr := space.allocate(len(data)), data)
                for encoded, each in listed:
                    yield IN_THE_FILE, encoded.mask, addr, encoded.data, _numbers(each)
                    addr += len(encoded.data)

    def _inside(self, corner: Corner) -> Shape:
        return tuple(map(min, self._layout.chunks, map(operator.sub, self.shape, corner)))

    def _encoded(self, cells: Array) -> Encoded:
        if cells.shape != self._layout.chunks:
            chunk = np.empty(self._layout.chunks, cells.dtype)
            chunk[...] = np.frombuffer(self._layout.fill, cells.dtype)
            chunk[tuple(map(slice, cells.shape))], cells = cells, chunk
        with nullcontext() if self._chain.encodes else phil:
            mask, data = self._chain.encode(np.ascontiguousarray(cells))
        return Encoded(mask, np.frombuffer(data, np.uint8))

    def _cells(self, value: Anything, shape: Shape) -> Array:
        """The values in the stored type, converted and broadcast as h5py does."""
        stored = self._stored
        array = as_array(value[...] if isinstance(value, h5py.Dataset) else value, stored.dtype)
        fields = set(stored.dtype.names or ()) if stored.dtype is not None else set()
        if array is not None and array.dtype.names and fields - set(array.dtype.names):
            raise TypeError(f"a shared dataset takes all of its fields at once: {sorted(fields)}")
        if array is None or not (stored.is_bytes_of(array.dtype) or stored.converts(array.dtype)):
            scratch = scratch_dataset(stored.id, shape, shape)
            h5py.Dataset(scratch)[...] = value
            scratch.read(h5s.ALL, h5s.ALL, cells := np.empty(shape, stored.cell), stored.id)
            return cells
        if stored.is_bytes_of(array.dtype):
            cells = array.view(stored.cell)
        else:
            cells = np.empty(array.shape, stored.cell)
            if array.size:
                stored.to_cells(array, cells)
        while cells.ndim > len(shape) and len(cells) == 1:
            cells = cells.reshape(cells.shape[1:])
        try:
            return np.broadcast_to(cells, shape)
        except ValueError:
            raise TypeError(f"Can't broadcast {array.shape} -> {shape}") from None


def _grid_of(key: Anything, shape: Shape) -> Grid | None:
    """None if it selects nothing."""
    keys = key if type(key) is tuple else (key,)
    if not all(isinstance(x, int | np.integer | slice) or x is Ellipsis for x in keys):
        raise TypeError("a shared dataset takes only integers, slices and `...` as its index")
    if isinstance(grid := selection_of(key, shape), Grid):
        return grid
    if any(isinstance(x, slice) and (x.step or 1) < 0 for x in keys):
        raise ValueError("Step must be >= 1")
    if np.broadcast_to(False, shape)[key].size:  # It raises for an index that is wrong.
        raise TypeError(f"a shared dataset cannot take the index {key!r}")
    return None


def _bytes_of(cells: Array) -> Array:
    return np.ascontiguousarray(cells).reshape(-1).view(np.uint8)


def _numbers(piece: Cut) -> list[int]:
    corner, where, _ = piece
    return [*corner, *(getattr(x, name) for name in ("start", "stop", "step") for x in where)]
