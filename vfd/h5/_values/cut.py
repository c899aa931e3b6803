"""A selection is cut by chunk. A chunk is known by its *corner*: the index of its first element."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from .._bridge.types import Anything, Array, Corner, Integers, Shape
from .normalise import Grid, Points, Selection, size_of

# An index for numpy. It has slices and at most one list, or else only arrays.
Index = tuple[Anything, ...]
# A chunk, the selected elements as an index into it, and those as an index into the values.
Cut = tuple[Corner, Index, Index]


class Patch(NamedTuple):
    """A write to one chunk."""

    where: Index
    cells: Array
    written: Array | None = None  # Which bytes of a cell it sets, where only some fields are.

    def apply(self, chunk: Array) -> None:
        if self.written is None:
            chunk[self.where] = self.cells
        else:
            old, new = (as_bytes(cells) for cells in (chunk[self.where], self.cells))
            chunk[self.where] = np.where(self.written, new, old).view(chunk.dtype)[..., 0]

    def covers(self, shape: Shape) -> bool:
        """Whether it sets all of a chunk that has this shape within the dataset."""
        return self.cells.shape == shape and self.written is None and is_regular(self.where)


def as_bytes(cells: Array) -> Array:
    """With one more axis, for the bytes of each cell."""
    return np.ascontiguousarray(cells)[..., None].view(np.uint8)


def is_regular(where: Index) -> bool:
    return np.ndarray not in map(type, where)


def end_rows(where: Index) -> tuple[int, int]:
    """The lowest and the highest index along axis 0."""
    rows = where[0]
    return (
        (rows.start, rows.stop - 1) if type(rows) is slice else (int(rows.min()), int(rows.max()))
    )


def as_index(selection: Selection) -> Index:
    if isinstance(selection, Points):
        return np.unravel_index(selection.positions, selection.extent)
    index = [slice(x.start, x.stop, x.step) if type(x) is range else x for x in selection.axes]
    return _crossed(tuple(index)) if not selection.is_regular else tuple(index)


def _crossed(where: Index) -> Index:
    """numpy pairs several lists up, unless each is given an axis of its own."""
    if [*map(type, where)].count(np.ndarray) < 2:
        return where
    return np.ix_(*(np.arange(x.start, x.stop, x.step) if type(x) is slice else x for x in where))


def cut(selection: Selection, chunks: Shape) -> tuple[int, Iterator[Cut]]:
    """How many chunks it touches, and each of those in C order."""
    if isinstance(selection, Points):
        return _cut_points(selection, chunks)
    corners, wheres, takens = zip(*map(_cut_axis, selection.axes, chunks), strict=True)
    within = product(*wheres) if selection.is_regular else map(_crossed, product(*wheres))
    return prod(map(len, corners)), zip(product(*corners), within, product(*takens), strict=True)


def _cut_axis(axis: range | Integers, size: int) -> tuple[list[int], list[Anything], list[slice]]:
    if not isinstance(axis, range):
        firsts = [0, *(np.flatnonzero(np.diff(axis // size)) + 1).tolist()]
        spans, within = list(map(slice, firsts, [*firsts[1:], len(axis)])), axis % size
        return (axis[firsts] - within[firsts]).tolist(), [within[part] for part in spans], spans
    corners: list[int] = []
    wheres: list[slice] = []
    takens: list[slice] = []
    done, count, step, whole = 0, len(axis), axis.step, slice(0, size, 1)
    while done < count:
        offset = axis[done] % size
        if step == 1 and not offset and (run := (count - done) // size) > 4:
            edges = range(done, done + (run + 1) * size, size)
            corners += axis[done : edges[-1] : size]
            wheres += [whole] * run
            takens += map(slice, edges, edges[1:])
            done = edges[-1]
            continue
        inside = min(count - done, (size - offset + step - 1) // step)
        corners.append(axis[done] - offset)
        wheres.append(slice(offset, offset + (inside - 1) * step + 1, step if inside > 1 else 1))
        takens.append(slice(done, done := done + inside))
    return corners, wheres, takens


def _cut_points(points: Points, chunks: Shape) -> tuple[int, Iterator[Cut]]:
    coords = np.array(np.unravel_index(points.positions, points.extent))
    within = coords % np.array(chunks)[:, None]
    coords -= within
    numbers = np.ravel_multi_index(tuple(coords), points.extent)
    order = np.argsort(numbers, kind="stable")
    firsts = [0, *(np.flatnonzero(np.diff(numbers[order])) + 1).tolist()]
    groups = list(map(slice, firsts, [*firsts[1:], len(order)]))
    corners = zip(*coords[:, order[firsts]].tolist(), strict=True)
    wheres = zip(*(map(axis[order].__getitem__, groups) for axis in within), strict=True)
    return len(groups), zip(corners, wheres, zip(map(order.__getitem__, groups)), strict=True)


def parts(selection: Selection, chunks: Shape, most: int) -> Iterator[tuple[Selection, Index]]:
    """Selections of at most so many elements, each with its index into the values.

    They meet at the edges of chunks. Only a part within one chunk may be larger.
    """
    if isinstance(selection, Points):
        for first in range(0, size_of(selection), most):
            taken = slice(first, first + most)
            yield selection._replace(positions=selection.positions[taken]), (taken,)
        return
    waiting = [tuple(slice(0, count) for count in selection.counts)]
    while waiting:
        index = waiting.pop()
        axes = tuple(axis[part] for axis, part in zip(selection.axes, index, strict=True))
        wide = [i for i, x in enumerate(axes) if x[0] // chunks[i] != x[-1] // chunks[i]]
        if not wide or prod(map(len, axes)) <= most:
            yield Grid(axes, tuple(map(len, axes)), selection.is_regular), (*index, ...)
            continue
        axis, size, whole = axes[at := wide[0]], chunks[at], index[at]
        edge = max(axis[len(axis) // 2] // size, axis[0] // size + 1) * size
        middle = whole.start + bisect_left(axis, edge)
        for half in (slice(middle, whole.stop), slice(whole.start, middle)):
            waiting.append((*index[:at], half, *index[at + 1 :]))
