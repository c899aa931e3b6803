"""A selection of a stored array, paired with memory."""

from __future__ import annotations

import operator
from itertools import pairwise
from math import lcm
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from vfd._errors import AddressError, SelectionError
from vfd._request.buffers import Bytes, pointer, refuse_objects, region
from vfd._request.pieces import Pieces
from vfd._request.selection import Grid, Runs, Selection, c_strides, runs_of
from vfd._request.strided import Axis, Strided
from vfd._request.vector import MAX_ADDRESS, Vector

# A first position and (count, stride) axes, or runs: both in bytes.
Layout = tuple[int, list[tuple[int, int]]] | Runs


@final
class Part:
    """Some elements of a stored array, paired with an array in memory.

    Parameters
    ----------
    addr : int
        The address at which the whole stored array begins.
    selection : Selection
        Which of its elements to move.
    array : numpy.ndarray
        The memory, with the selection's shape or flat. It may be strided, and is not copied.
        Its dtype gives the size of an element.
    mem : Selection, optional
        Which elements of `array` to use, if not all. It selects as many as `selection`.

    Raises
    ------
    SelectionError
        If the array does not fit the selection.
    TypeError
        If `array` is not a numpy array, or holds Python objects.

    Examples
    --------
    >>> column = Part(0, Selection((4, 3))[:, 1], np.zeros(4))
    >>> column.pieces()[0].start
    8
    """

    def __init__(
        self, addr: int, selection: Selection, array: NDArray[Any], *, mem: Selection | None = None
    ) -> None:
        if not isinstance(selection, Selection) or not isinstance(mem, Selection | None):
            raise TypeError("selection and mem must be vfd.Selection objects")
        if isinstance(array, np.generic):
            array = np.broadcast_to(array, ())  # Read-only: reading into a copy would be lost.
        if not isinstance(array, np.ndarray):
            raise TypeError(f"array must be a numpy array, not {type(array).__name__}")
        refuse_objects(array)
        if mem is None:
            if array.shape not in (selection.shape, (selection.size,)):
                raise _ShapeError(
                    f"the array has shape {array.shape}, but the selection {selection.shape}"
                )
        elif mem.extent != array.shape:
            raise _ShapeError(f"mem has extent {mem.extent}, but the array shape {array.shape}")
        elif mem.size != selection.size:
            raise _ShapeError(f"mem has {mem.size} elements, but the selection {selection.size}")
        self.addr = operator.index(addr)
        self.selection, self.array, self.mem = selection, array, mem

    def __repr__(self) -> str:
        return f"<vfd.Part at {self.addr}: {self.selection}>"

    def pieces(self) -> list[Pieces]:
        """The byte ranges that it covers, each paired with its place in the array's memory."""
        array, itemsize = self.array, self.array.itemsize
        if not self.selection.size or not itemsize:
            return []
        if self.addr < 0:
            raise AddressError(f"the address {self.addr} is below 0")
        memory, origin = _whole_memory(array)
        in_file = layout(self.selection, c_strides(self.selection.extent, itemsize), itemsize)
        in_memory = layout(self.mem or Selection(array.shape), array.strides, itemsize)
        return pair(self.addr, in_file, memory, origin, in_memory, itemsize)


class _ShapeError(SelectionError, ValueError):
    """Callers know a wrong shape as a ValueError from numpy."""


def _whole_memory(array: NDArray[Any]) -> tuple[Bytes, int]:
    """All the bytes that an array reaches, and where its first element is among them."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    return region(pointer(array) - before, size, array, readonly=not array.flags.writeable), before


def layout(selection: Selection, strides: tuple[int, ...], itemsize: int) -> Layout:
    """Where the selected elements lie in an array with these strides."""
    pattern = selection._pattern
    if isinstance(pattern, Grid):
        return pattern.laid_out(strides)
    starts, lengths = pattern
    if strides == c_strides(selection.extent, itemsize):
        if int((starts + lengths).max()) * itemsize > MAX_ADDRESS:
            raise AddressError("the selection reaches beyond address 2**63-1")
        return Runs(starts * itemsize, lengths * itemsize)
    elements = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    elements += np.arange(len(elements))
    indices = np.unravel_index(elements, selection.extent)
    offsets = np.sum([i * stride for i, stride in zip(indices, strides, strict=True)], axis=0)
    return Runs(offsets, np.full(len(offsets), itemsize, np.int64))


def pair(
    addr: int, in_file: Layout, memory: Bytes, origin: int, in_memory: Layout, itemsize: int
) -> list[Pieces]:
    """Match the nth element in the file with the nth in memory."""
    if not isinstance(in_file, Runs) and not isinstance(in_memory, Runs):
        addr_0, offset_0 = addr + in_file[0], origin + in_memory[0]
        if grids := _common_grids(in_file[1], in_memory[1]):
            return [
                Strided(addr_0 + a, axes, itemsize, memory, offset_0 + o) for a, o, axes in grids
            ]
    if addr + _reach(in_file, itemsize) > MAX_ADDRESS:
        raise AddressError("the selection reaches beyond address 2**63-1")
    sides = [x if isinstance(x, Runs) else runs_of(*x, itemsize) for x in (in_file, in_memory)]
    # A piece ends wherever a run ends on either side.
    ends = [np.cumsum(side.lengths) for side in sides]
    cuts = np.sort(np.concatenate(ends), kind="stable")
    cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
    sizes = np.diff(cuts, prepend=0)
    places = []
    for side, end in zip(sides, ends, strict=True):
        run = end.searchsorted(cuts)
        places.append((side.starts + side.lengths - end)[run] + cuts - sizes)
    return [Vector._unchecked(addr + places[0], sizes, memory, origin + places[1])._sorted()]


def _reach(side: Layout, itemsize: int) -> int:
    if isinstance(side, Runs):
        return int((side.starts + side.lengths).max())
    return side[0] + itemsize + sum((n - 1) * max(stride, 0) for n, stride in side[1])


def _common_grids(
    in_file: list[tuple[int, int]], in_memory: list[tuple[int, int]]
) -> list[tuple[int, int, list[Axis]]]:
    """Split axes until both sides have one shape. Each grid has an offset on either side."""
    ours, theirs = _fewest_axes(in_file), _fewest_axes(in_memory)
    axes: list[Axis] = []
    while ours:
        (a, file_stride), (b, memory_stride) = ours[-1], theirs[-1]
        count = min(a, b)
        if max(a, b) % count:
            return _unequal_rows(ours, theirs, axes) if len(ours) == len(theirs) == 2 else []
        axes.insert(0, (count, file_stride, memory_stride))
        ours[-1:] = [(a // count, file_stride * count)] * (a > count)
        theirs[-1:] = [(b // count, memory_stride * count)] * (b > count)
    return [(0, 0, axes)]


def _unequal_rows(
    ours: list[tuple[int, int]], theirs: list[tuple[int, int]], inner: list[Axis]
) -> list[tuple[int, int, list[Axis]]]:
    """Rows of 6 against rows of 10 meet again after 30: one grid from each row end on."""
    ((rows, file_row), (a, file_step)), ((_, memory_row), (b, memory_step)) = ours, theirs
    period = lcm(a, b)
    repeats = (rows * a // period, period // a * file_row, period // b * memory_row)
    return [
        (
            start // a * file_row + start % a * file_step,
            start // b * memory_row + start % b * memory_step,
            [repeats, (stop - start, file_step, memory_step), *inner],
        )
        for start, stop in pairwise(sorted({*range(0, period, a), *range(0, period + 1, b)}))
    ]


def _fewest_axes(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for count, stride in axes:
        if count == 1:
            continue
        if merged and merged[-1][1] == count * stride:
            count *= merged.pop()[0]
        merged.append((count, stride))
    return merged
