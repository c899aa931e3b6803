"""One write to a chunked dataset, cut into what it changes in each chunk."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._bridge import spaces
from .._bridge.types import Anything, Array, Bytes, Integers, SpaceId
from .transfers import positions

# A chunk is known by the index of its first element.
Corner = tuple[int, ...]
# An index into a chunk, or the positions of elements in it.
Where = tuple[Anything, ...] | Array


class Patch(NamedTuple):
    """Elements are rows of bytes in the stored type, so that no rank converts them again."""

    where: Where
    values: Bytes
    # The bytes of an element that are written, where only some fields are.
    fields: Array | None

    def apply(self, chunk: Bytes) -> None:
        if not isinstance(self.where, tuple):
            chunk = chunk.reshape(-1, chunk.shape[-1])
        if self.fields is None:
            items = f"V{chunk.shape[-1]}"
            chunk.view(items)[self.where] = self.values.view(items)
        else:
            chunk[self.where] = np.where(self.fields, self.values, chunk[self.where])

    def covers(self, count: int) -> bool:
        """Whether it sets all of a chunk that has so many elements within the dataset."""
        regular = isinstance(self.where, tuple)  # Points may come twice.
        return regular and self.fields is None and self.values.size == count * self.values.shape[-1]


class Encoded(NamedTuple):
    """A whole chunk as it is stored."""

    mask: int
    data: bytes


def cut(space: SpaceId, chunks: Corner, rows: Bytes) -> Iterator[tuple[Corner, Where, Bytes]]:
    """For each chunk that a selection touches: its corner, a place in it, and the rows for that.

    A chunk may come more than once.
    """
    shape = space.shape
    slabs = spaces.slabs_of(space.id, shape)
    if slabs is None:
        done = 0
        for runs in spaces.runs_of(space.id, 1):
            elements = positions(runs)
            yield from _scattered(elements, shape, chunks, rows[done : done + len(elements)])
            done += len(elements)
        return
    rows = rows.reshape(*(slab.blocks * slab.block for slab in slabs), rows.shape[-1])
    for cell in itertools.product(*map(_along_one_axis, slabs, chunks)):
        corner, within, taken = zip(*cell, strict=True)
        if not all(isinstance(index, slice) for index in within):
            within = np.ix_(*(np.arange(n)[index] for n, index in zip(chunks, within, strict=True)))
        yield corner, within, rows[taken]


def _along_one_axis(slab: spaces.Slab, size: int) -> list[tuple[int, slice | Integers, slice]]:
    """For each chunk: where it starts, an index into it, and which of the selected indices."""
    if slab.blocks == 1 or slab.block == 1:
        step = 1 if slab.blocks == 1 else slab.stride
        indices = range(slab.start, slab.start + slab.blocks * slab.block * step, step)
        found: list[tuple[int, slice | Integers, slice]] = []
        done = 0
        while done < len(indices):
            at = indices[done] // size * size
            stop = min(len(indices), -(-(at + size - slab.start) // step))
            inside = slice(indices[done] - at, indices[stop - 1] - at + 1, step)
            found.append((at, inside, slice(done, stop)))
            done = stop
        return found
    listed = slab.start + slab.stride * np.arange(slab.blocks)[:, None] + np.arange(slab.block)
    cells, firsts = np.unique(listed.ravel() // size, return_index=True)
    spans = map(slice, firsts, np.append(firsts[1:], listed.size))
    corners = (cells * size).tolist()
    return [(at, listed.ravel()[span] - at, span) for at, span in zip(corners, spans, strict=True)]


def _scattered(
    elements: Integers, shape: Corner, chunks: Corner, rows: Bytes
) -> Iterator[tuple[Corner, Where, Bytes]]:
    coords = np.array(np.unravel_index(elements, shape))
    within = coords % np.array(chunks)[:, None]
    corners = np.ravel_multi_index(tuple(coords - within), shape)
    places = np.ravel_multi_index(tuple(within), chunks).astype(np.uint32)
    order = np.argsort(corners, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(corners[order])) + 1):
        corner = tuple((coords[:, group[0]] - within[:, group[0]]).tolist())
        yield corner, places[group], rows[group]
