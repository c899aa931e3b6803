"""Which elements of a C-ordered array to take, and in what order."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple, SupportsIndex, final

import numpy as np
from numpy.typing import ArrayLike

from vfd._errors import SelectionError
from vfd._request.buffers import Integers
from vfd._request.strided import grid
from vfd._request.vector import MAX_ADDRESS


class Grid(NamedTuple):
    """Regularly spaced elements: a first index, and (count, step) for each axis of the grid.

    An axis of the grid moves along one axis of the array, which `along` names.
    """

    origin: tuple[int, ...]
    axes: tuple[tuple[int, int], ...]
    along: tuple[int, ...]

    def laid_out(self, strides: tuple[int, ...]) -> tuple[int, list[tuple[int, int]]]:
        """The first position, and (count, stride) axes, in an array with these strides."""
        first = sum(map(operator.mul, self.origin, strides))
        pairs = zip(self.axes, self.along, strict=True)
        return first, [(count, step * strides[axis]) for (count, step), axis in pairs]


class Runs(NamedTuple):
    """Stretches of consecutive positions."""

    starts: Integers
    lengths: Integers


@final
class Selection:
    """Some elements of a C-ordered array, in an order. A new selection has all of them.

    Index it with integers, slices and `...` as you would the array, or call `hyperslab` or
    `points`. `a | b` is the union of two selections.

    Parameters
    ----------
    extent : int or tuple of int
        The shape of the whole array.

    Raises
    ------
    SelectionError
        If a length is negative, or an index lies outside the array.

    Examples
    --------
    >>> Selection((10, 10))[2:6, ::2].shape
    (4, 5)
    """

    def __init__(self, extent: int | Iterable[int]) -> None:
        lengths = _integers(extent)
        if any(n < 0 for n in lengths) or prod(lengths) > MAX_ADDRESS:
            raise SelectionError(f"extent {lengths} must have lengths from 0, and fit in 2**63-1")
        self._extent = self._shape = lengths
        self._pattern: Grid | Runs = Grid(
            (0,) * len(lengths), tuple((n, 1) for n in lengths), tuple(range(len(lengths)))
        )
        self._indexable = True

    @property
    def extent(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        return self._extent

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what is selected."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of selected elements."""
        return prod(self._shape)

    def __repr__(self) -> str:
        return f"<vfd.Selection of {self._shape} in {self._extent}>"

    def _with(self, pattern: Grid | Runs, shape: Iterable[int], indexable: bool) -> Selection:
        new = object.__new__(Selection)
        new._extent, new._shape = self._extent, tuple(shape)
        new._pattern, new._indexable = pattern, indexable
        return new

    def __getitem__(self, key: Any) -> Selection:
        if not (self._indexable and isinstance(self._pattern, Grid)):
            raise SelectionError("a hyperslab, points or a union cannot be indexed further")
        origin, axes, along = list(self._pattern.origin), [], []
        for position, index in enumerate(_one_per_axis(key, len(self._shape))):
            (length, step), axis = self._pattern.axes[position], self._pattern.along[position]
            if isinstance(index, slice):
                if index.step == 0:
                    raise SelectionError(f"the slice on axis {position} has a step of 0")
                chosen = range(length)[index]
                origin[axis] += chosen.start * step
                axes.append((len(chosen), chosen.step * step if len(chosen) > 1 else 1))
                along.append(axis)
            elif -length <= index < length:
                origin[axis] += index % length * step
            else:
                raise SelectionError(f"index {index} is outside axis {position} of length {length}")
        pattern = Grid(tuple(origin), tuple(axes), tuple(along))
        return self._with(pattern, (count for count, _ in axes), True)

    def hyperslab(
        self,
        start: int | Iterable[int],
        count: int | Iterable[int],
        stride: int | Iterable[int] | None = None,
        block: int | Iterable[int] | None = None,
    ) -> Selection:
        """Select regularly spaced blocks of the whole array, as HDF5's hyperslab does.

        Parameters
        ----------
        start, count : tuple of int
            For each axis, the first index and the number of blocks.
        stride, block : tuple of int, optional
            For each axis, the distance between blocks and their length. Both default to 1.

        Raises
        ------
        SelectionError
            If the blocks overlap or leave the array, or this selection is not the whole array.
        """
        self._require_whole("hyperslab")
        ones = (1,) * len(self._extent)
        given = [ones if x is None else _integers(x) for x in (start, count, stride, block)]
        if any(len(values) != len(ones) for values in given):
            raise SelectionError(f"a hyperslab of {self._extent} needs {len(ones)} of each value")
        axes: list[tuple[int, int]] = []
        for axis, (length, first, n, step, width) in enumerate(
            zip(self._extent, *given, strict=True)
        ):
            if min(first, n, width) < 0 or step < 1:
                raise SelectionError(f"axis {axis} has a negative value, or a stride below 1")
            if n > 1 and width > step:
                raise SelectionError(f"blocks of {width} every {step} overlap on axis {axis}")
            if n and width and (end := first + (n - 1) * step + width) > length:
                raise SelectionError(
                    f"the hyperslab reaches {end} on axis {axis} of length {length}"
                )
            axes += [(n, step if n > 1 else 1), (width, 1)]
        along = tuple(position // 2 for position in range(len(axes)))
        shape = map(operator.mul, given[1], given[3])
        return self._with(Grid(given[0], tuple(axes), along), shape, False)

    def points(self, coords: ArrayLike) -> Selection:
        """Select single elements of the whole array, in the order given.

        Parameters
        ----------
        coords : array of int
            One row for each element, with one index for each axis.

        Raises
        ------
        SelectionError
            If a point lies outside the array, or this selection is not the whole array.
        """
        self._require_whole("points")
        rank, rows = len(self._extent), np.asarray(coords)
        if rows.ndim == 1 and (rank == 1 or not rows.size):
            rows = rows.reshape(len(rows), rank)
        if rows.ndim != 2 or rows.shape[1] != rank or (rows.size and rows.dtype.kind not in "iu"):
            raise SelectionError(
                f"points need 64-bit integers in shape (n, {rank}), not {rows.dtype} {rows.shape}"
            )
        for axis, length in enumerate(self._extent):
            outside = rows[(rows[:, axis] < 0) | (rows[:, axis] >= length)]
            if len(outside):
                point = tuple(outside[0].tolist())
                raise SelectionError(f"point {point} is outside axis {axis} of length {length}")
        starts = rows.astype(np.int64) @ np.array(c_strides(self._extent, 1), np.int64)
        return self._of_runs(Runs(starts, np.ones(len(starts), np.int64)))

    def __or__(self, other: Selection) -> Selection:
        """The union, in C order and without duplicates."""
        if not isinstance(other, Selection):
            return NotImplemented
        if other.extent != self._extent:
            raise SelectionError(f"a union needs one extent, not {self._extent} and {other.extent}")
        starts, lengths = map(np.concatenate, zip(self._runs(), other._runs(), strict=True))
        if not len(starts):
            return self._of_runs(Runs(starts, lengths))
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate((starts + lengths)[order])
        apart = starts[1:] > reach[:-1]
        starts, ends = starts[np.append(True, apart)], reach[np.append(apart, True)]
        return self._of_runs(Runs(starts, ends - starts))

    def _of_runs(self, runs: Runs) -> Selection:
        return self._with(runs, (int(runs.lengths.sum()),), False)

    def _runs(self) -> Runs:
        """The selection in its own order, counted in elements."""
        if isinstance(self._pattern, Runs):
            return self._pattern
        if not self.size:
            return Runs(np.empty(0, np.int64), np.empty(0, np.int64))
        return runs_of(*self._pattern.laid_out(c_strides(self._extent, 1)), 1)

    def _require_whole(self, what: str) -> None:
        if not self._indexable or self._pattern != Selection(self._extent)._pattern:
            raise SelectionError(f"{what}() works on a whole extent; start from Selection(extent)")


def runs_of(first: int, axes: list[tuple[int, int]], length: int) -> Runs:
    """Spell out a grid of items of `length`, as few runs as its inner axes allow."""
    axes = [axis for axis in axes if axis[0] != 1]
    while axes and axes[-1][1] == length:
        length *= axes.pop()[0]
    starts = grid(first, axes)
    return Runs(starts, np.full(len(starts), length, np.int64))


def c_strides(extent: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * prod(extent[axis + 1 :]) for axis in range(len(extent)))


def _integers(values: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, values if isinstance(values, Iterable) else (values,)))


def _one_per_axis(key: Any, rank: int) -> list[int | slice]:
    indices: list[int | slice] = []
    keys = key if isinstance(key, tuple) else (key,)
    ellipses = sum(index is Ellipsis for index in keys)
    if ellipses > 1 or len(keys) - ellipses > rank:
        raise SelectionError(f"too many indices for {rank} axes")
    for index in keys if ellipses else (*keys, Ellipsis):
        if index is Ellipsis:
            indices += [slice(None)] * (rank - len(keys) + ellipses)
        elif isinstance(index, slice):
            indices.append(index)
        elif (
            isinstance(index, SupportsIndex)
            and np.ndim(index) == 0  # type: ignore[arg-type]
            and not isinstance(index, bool | np.bool_)
        ):
            indices.append(operator.index(index))
        else:
            raise SelectionError(
                f"cannot index with {type(index).__name__}: use integers, slices and ..., "
                "or points() for a list of elements"
            )
    return indices
