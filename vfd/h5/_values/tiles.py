"""The chunks that a box touches, in tiles: blocks of neighbouring chunks that move together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .._bridge.types import Array, Integers
from .box import Box


class Tile(NamedTuple):
    """Along each axis, a range of chunk numbers."""

    ranges: tuple[range, ...]
    chunks: tuple[int, ...]  # The shape of a chunk.

    @classmethod
    def touched_by(cls, box: Box, chunks: tuple[int, ...]) -> Tile:
        axes = zip(box.starts, box.counts, chunks, strict=True)
        return cls(tuple(range(a // size, -(-(a + n) // size)) for a, n, size in axes), chunks)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def corners(self) -> Integers:
        """The index of each chunk's first element, in C order."""
        numbers = np.indices(self.shape).reshape(len(self.chunks), -1).T
        firsts = np.array([axis.start for axis in self.ranges])
        return np.ascontiguousarray((numbers + firsts) * np.array(self.chunks), np.int64)

    def split(self, most: int) -> Iterator[Tile]:
        """Tiles of at most so many chunks, in C order."""
        cuts = []
        for axis in reversed(self.ranges):
            step = max(1, min(len(axis), most))
            cuts.append([axis[first : first + step] for first in range(0, len(axis), step)])
            most //= len(axis)
        return (Tile(ranges, self.chunks) for ranges in itertools.product(*reversed(cuts)))

    def matching(self, cells: Array, box: Box, values: Array) -> Iterator[tuple[Array, Array]]:
        """Pairs of views of the same elements: in the chunks' `cells`, and in the box's `values`.

        Along each axis the box has a partial chunk, whole ones, and another partial one, at most.
        So a few pairs cover a tile, however many chunks it has.
        """
        rank = len(self.chunks)
        by_axis = [axis + side for axis in range(rank) for side in (0, rank)]
        cells = cells.reshape(self.shape + self.chunks).transpose(by_axis)
        axes = map(_stretches, self.ranges, self.chunks, box.starts, box.counts)
        for stretches in itertools.product(*axes):
            in_cells = cells[tuple(part for stretch in stretches for part in stretch[:2])]
            # Splitting an axis in two never copies.
            yield in_cells, values[tuple(s[2] for s in stretches)].reshape(in_cells.shape)


def _stretches(numbers: range, size: int, start: int, count: int) -> list[Sequence[slice]]:
    """Along one axis: which of the tile's chunks, what part of each, and where in the box."""
    origin = numbers.start * size
    low, high = max(start, origin), min(start + count, numbers.stop * size)
    first_edge = min(high, -(-low // size) * size)
    edges = sorted({low, first_edge, max(first_edge, high // size * size), high})
    return [
        (
            slice((a - origin) // size, -(-(b - origin) // size)),
            slice(a % size, (b - 1) % size + 1),
            slice(a - start, b - start),
        )
        for a, b in itertools.pairwise(edges)
    ]
