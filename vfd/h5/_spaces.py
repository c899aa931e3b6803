"""HDF5's dataspace selections as layouts, symbolic where they are regular."""

from ctypes import byref, c_size_t, c_uint64
from math import prod
from typing import NamedTuple

import numpy as np

from vfd._request.buffers import region
from vfd._request.part import Layout, pair
from vfd._request.pieces import Pieces
from vfd._request.selection import Runs, c_strides

from . import _library as hdf5

_HYPERSLAB, _ALL = 2, 3
_Dimensions = c_uint64 * 32
_RUNS_AT_ONCE = 1 << 14


class Slab(NamedTuple):
    """A regular hyperslab along one axis."""

    start: int
    stride: int
    blocks: int
    block: int


def extent_of(space: int) -> tuple[int, ...]:
    lengths = _Dimensions()
    return tuple(lengths[: hdf5.H5Sget_simple_extent_dims(space, lengths, None)])


def slabs_of(space: int, extent: tuple[int, ...]) -> list[Slab] | None:
    """One slab for each axis, or None if the selection is irregular."""
    kind = hdf5.H5Sget_select_type(space)
    if kind == _ALL:
        return [Slab(0, 1, 1, length) for length in extent]
    if kind != _HYPERSLAB or not hdf5.H5Sis_regular_hyperslab(space):
        return None
    start, stride, count, block, end = (_Dimensions() for _ in range(5))
    hdf5.H5Sget_regular_hyperslab(space, start, stride, count, block)
    # That start is stale for a part of a chunk, and leaves out the selection's offset.
    hdf5.H5Sget_select_bounds(space, start, end)
    return list(map(Slab, start[: len(extent)], stride, count, block))


def runs_of(space: int, itemsize: int) -> Runs:
    """Any selection as runs of bytes, in its own order."""
    found = [np.empty((2, 0), np.int64)]
    iterator = hdf5.H5Ssel_iter_create(space, itemsize, 0)
    try:
        left = hdf5.H5Sget_select_npoints(space)
        while left:
            runs = np.empty((2, min(left, _RUNS_AT_ONCE)), np.int64)
            count, elements = c_size_t(), c_size_t()
            starts, lengths = runs[0].ctypes.data, runs[1].ctypes.data
            hdf5.H5Ssel_iter_get_seq_list(
                iterator, runs.shape[1], left, byref(count), byref(elements), starts, lengths
            )
            found.append(runs[:, : count.value])
            left -= elements.value
    finally:
        hdf5.H5Ssel_iter_close(iterator)
    return Runs(*np.concatenate(found, axis=1))


def _layout(space: int, extent: tuple[int, ...], itemsize: int) -> Layout:
    slabs = slabs_of(space, extent)
    if slabs is None:
        return runs_of(space, itemsize)
    first, axes = 0, []
    for slab, step in zip(slabs, c_strides(extent, itemsize), strict=True):
        first += slab.start * step
        axes += [(slab.blocks, slab.stride * step), (slab.block, step)]
    return first, axes


def whole_size(memory_space: int, file_space: int) -> int:
    """The number of elements if both selections are all of their extent, and else 0."""
    count = int(hdf5.H5Sget_select_npoints(file_space))
    for space in (file_space, memory_space):
        kind = hdf5.H5Sget_select_type(space)
        if kind != _ALL and (
            kind != _HYPERSLAB or hdf5.H5Sget_simple_extent_npoints(space) != count
        ):
            return 0
    return count


def pieces_of(
    memory_space: int, file_space: int, addr: int, itemsize: int, buffer: int
) -> list[Pieces]:
    """One entry of a selection callback."""
    if not hdf5.H5Sget_select_npoints(file_space):
        return []
    extent = extent_of(memory_space)
    memory = region(buffer, prod(extent) * itemsize)
    in_file = _layout(file_space, extent_of(file_space), itemsize)
    return pair(addr, in_file, memory, 0, _layout(memory_space, extent, itemsize), itemsize)
