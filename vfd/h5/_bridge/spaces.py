"""HDF5's dataspace selections as requests, which stay a few numbers where they are regular."""

from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint64
from math import prod
from typing import NamedTuple

import numpy as np

import vfd

from . import library as hdf5
from .types import Bytes, Integers

_HYPERSLAB, _ALL = 2, 3
_DO_NOT_COPY = 0x2  # An iterator's flag: the selection does not change while it is in use.
_Dimensions = c_uint64 * 32
_ELEMENTS_AT_ONCE = 1 << 17


class Slab(NamedTuple):
    """A regular hyperslab along one axis."""

    start: int
    blocks: int
    stride: int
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
    return list(map(Slab, start[: len(extent)], count, stride, block))


def runs_of(space: int, itemsize: int) -> Iterator[Integers]:
    """Any selection in its own order, as a row of starts over a row of lengths, in bytes.

    Each array that is yielded covers the same number of elements, except the last.
    """
    iterator = hdf5.H5Ssel_iter_create(space, itemsize, _DO_NOT_COPY)
    try:
        left = hdf5.H5Sget_select_npoints(space)
        while left:
            wanted, count, elements = min(left, _ELEMENTS_AT_ONCE), c_size_t(), c_size_t()
            runs = np.empty((2, wanted), np.int64)
            starts, lengths = runs[0].ctypes.data, runs[1].ctypes.data
            hdf5.H5Ssel_iter_get_seq_list(
                iterator, wanted, wanted, byref(count), byref(elements), starts, lengths
            )
            assert elements.value == wanted
            left -= wanted
            yield runs[:, : count.value]
    finally:
        hdf5.H5Ssel_iter_close(iterator)


def positions(space: int) -> Integers:
    """Of all selected elements, in the selection's own order."""
    starts, lengths = np.concatenate(list(runs_of(space, 1)), axis=1)
    found: Integers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    found += np.arange(len(found))
    return found


def is_whole(space: int) -> bool:
    """Whether every element is selected, in order."""
    kind = hdf5.H5Sget_select_type(space)
    if kind != _HYPERSLAB:
        return bool(kind == _ALL)
    return bool(hdf5.H5Sget_select_npoints(space) == hdf5.H5Sget_simple_extent_npoints(space))


def single_run(space: int, count: int) -> int | None:
    """The position of the first of `count` selected elements, if they follow each other."""
    kind = hdf5.H5Sget_select_type(space)
    if kind != _HYPERSLAB:
        return 0 if kind == _ALL else None
    low, high, first, last = _Dimensions(), _Dimensions(), 0, 0
    hdf5.H5Sget_select_bounds(space, low, high)
    for axis, length in enumerate(extent_of(space)):
        first, last = first * length + low[axis], last * length + high[axis]
    return first if last - first + 1 == count else None


def as_one_piece(
    memory_space: int, file_space: int, addr: int, itemsize: int, buffer: int
) -> tuple[int, Bytes] | None:
    """An entry of a selection callback as an address and memory, if it is only that."""
    count = hdf5.H5Sget_select_npoints(file_space)
    in_file = single_run(file_space, count) if count else None
    if in_file is None or (in_memory := single_run(memory_space, count)) is None:
        return None
    return addr + in_file * itemsize, hdf5.memory_at(
        buffer + in_memory * itemsize, count * itemsize
    )


def in_address_order(vector: vfd.Vector) -> vfd.Vector:
    addrs = vector.addrs
    return vector if (addrs[1:] >= addrs[:-1]).all() else vector[np.argsort(addrs, kind="stable")]


def pieces_of(
    memory_space: int, file_space: int, addr: int, itemsize: int, buffer: int
) -> Iterator[vfd.Pieces]:
    """One entry of a selection callback. The elements of both spaces are paired in order."""
    if not hdf5.H5Sget_select_npoints(file_space):
        return
    shape, extent = extent_of(memory_space), extent_of(file_space)
    memory = hdf5.memory_at(buffer, prod(shape) * itemsize)
    in_file, in_memory = slabs_of(file_space, extent), slabs_of(memory_space, shape)
    if in_file is None or in_memory is None:
        sides = zip(runs_of(file_space, itemsize), runs_of(memory_space, itemsize), strict=True)
        yield from (_paired(addr, *runs, memory) for runs in sides)
        return
    array = memory.view(f"V{itemsize}").reshape(shape)
    part = vfd.Part(addr, _selection(extent, in_file), array, mem=_selection(shape, in_memory))
    yield from part.pieces()


def _selection(extent: tuple[int, ...], slabs: list[Slab]) -> vfd.Selection:
    whole = vfd.Selection(extent)
    if all(slab.block == length for slab, length in zip(slabs, extent, strict=True)):
        return whole
    return whole.hyperslab(*zip(*slabs, strict=True))


def _paired(addr: int, in_file: Integers, in_memory: Integers, memory: Bytes) -> vfd.Vector:
    """A piece ends wherever a run ends on either side."""
    ends = [np.cumsum(lengths) for _, lengths in (in_file, in_memory)]
    cuts = np.sort(np.concatenate(ends), kind="stable")
    cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
    sizes = np.diff(cuts, prepend=0)
    addrs, offsets = (
        (starts + lengths - end)[end.searchsorted(cuts)] + cuts - sizes
        for (starts, lengths), end in zip((in_file, in_memory), ends, strict=True)
    )
    return in_address_order(vfd.Vector(addr + addrs, sizes, memory, offsets=offsets))
