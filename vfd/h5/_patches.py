"""One assignment to a chunked dataset, cut into what it changes in each chunk."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5p, h5s
from h5py._hl import selections
from numpy.typing import NDArray

from ._spaces import runs_of, slabs_of

# A chunk is known by the index of its first element.
Corner = tuple[int, ...]

_scratch_numbers = itertools.count()


class Patch(NamedTuple):
    """Elements are rows of bytes in the file's own type, so that no rank converts them again."""

    where: tuple[Any, ...]
    values: NDArray[np.uint8]
    # The bytes of an element that are written, where only some fields are.
    fields: NDArray[np.bool_] | None

    def apply(self, chunk: NDArray[np.uint8]) -> None:
        if self.fields is None:
            items = f"V{chunk.shape[-1]}"
            chunk.view(items)[self.where] = self.values.view(items)
        else:
            chunk[self.where] = np.where(self.fields, self.values, chunk[self.where])


@contextmanager
def scratch(like: Any, shape: tuple[int, ...], properties: Any = None) -> Iterator[Any]:
    """A dataset in memory with the type of `like`, for HDF5 to convert or compress in."""
    name = f"vfd scratch {next(_scratch_numbers)}"
    with h5py.File(name, "w", driver="core", backing_store=False, rdcc_nbytes=0) as file:
        space = h5s.create_simple(shape, properties and (h5s.UNLIMITED,) * len(shape))
        yield h5py.Dataset(h5d.create(file.id, b"d", like.id.get_type().copy(), space, properties))


def chunked_like(dataset: Any) -> Any:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk(dataset.chunks)
    return properties


def transfer(move: Any, dataset: Any, corner: Corner, chunk: NDArray[np.uint8]) -> None:
    """Read or write the part of a chunk that lies within the dataset, with no conversion."""
    inside = tuple(np.minimum(chunk.shape[:-1], np.subtract(dataset.shape, corner)).tolist())
    in_file, in_memory = dataset.id.get_space(), h5s.create_simple(chunk.shape[:-1])
    in_file.select_hyperslab(corner, inside)
    in_memory.select_hyperslab((0,) * len(inside), inside)
    move(in_memory, in_file, chunk, dataset.id.get_type())


def select(dataset: Any, key: Any) -> tuple[Any, tuple[str, ...]]:
    """h5py's selection for an index, and the field names in that."""
    keys = key if isinstance(key, tuple) else (key,)
    names = tuple(item for item in keys if isinstance(item, str))
    rest = tuple(item for item in keys if not isinstance(item, str))
    return selections.select(dataset.shape, rest, dataset=dataset), names


def patches(dataset: Any, key: Any, value: Any) -> Iterator[tuple[Corner, Patch]]:
    selection, names = select(dataset, key)
    if not selection.nselect:
        return
    values, fields = _as_stored(dataset, selection.array_shape, names, value)
    for corner, index, part in places(dataset, selection, values):
        yield corner, Patch(index, part, fields)


def _as_stored(
    dataset: Any, shape: tuple[int, ...], names: tuple[str, ...], value: Any
) -> tuple[NDArray[np.uint8], NDArray[np.bool_] | None]:
    """A copy, broadcast and converted as an assignment to the dataset would."""
    stored = dataset.id.get_type()
    size = stored.get_size()
    plain = isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and not names
    if plain and value.shape == shape and h5py.h5t.py_create(value.dtype) == stored:
        return np.array(value, order="C").reshape(-1).view(np.uint8).reshape(-1, size), None
    results = []
    with scratch(dataset, shape) as stage:
        # What is the same over two different backgrounds is what the assignment wrote.
        for background in (0, 255) if dataset.dtype.names else (0,):
            result = np.full((*shape, size), background, np.uint8)
            stage.id.write(h5s.ALL, h5s.ALL, result, stored)
            stage[(..., *names)] = value
            stage.id.read(h5s.ALL, h5s.ALL, result, stored)
            results.append(result.reshape(-1, size))
    fields = results[0][0] == results[-1][0]
    return results[0], None if fields.all() else fields


def places(
    dataset: Any, selection: Any, values: NDArray[np.uint8]
) -> Iterator[tuple[Corner, tuple[Any, ...], NDArray[np.uint8]]]:
    """For each chunk that is touched: its corner, an index into it, and the values for that."""
    chunks, slabs = dataset.chunks, slabs_of(selection.id.id, dataset.shape)
    if slabs is None:
        yield from _scattered(dataset, selection, values)
        return
    indices = [
        (slab.start + slab.stride * np.arange(slab.blocks)[:, None] + np.arange(slab.block)).ravel()
        for slab in slabs
    ]
    values = values.reshape(*map(len, indices), values.shape[-1])
    for cell in itertools.product(*map(_along_one_axis, indices, chunks)):
        corner, within, taken = zip(*cell, strict=True)
        slices = tuple(map(_as_slice, within))
        yield corner, slices if all(slices) else np.ix_(*within), values[taken]


def _along_one_axis(indices: NDArray[Any], chunk: int) -> list[tuple[int, NDArray[Any], slice]]:
    cells, firsts = np.unique(indices // chunk, return_index=True)
    spans = map(slice, firsts, np.append(firsts[1:], len(indices)))
    corners = (cells * chunk).tolist()
    return [(at, indices[span] - at, span) for at, span in zip(corners, spans, strict=True)]


def _as_slice(indices: NDArray[Any]) -> slice | None:
    steps = np.unique(np.diff(indices)).tolist() or [1]
    return slice(int(indices[0]), int(indices[-1]) + 1, steps[0]) if len(steps) == 1 else None


def _scattered(
    dataset: Any, selection: Any, values: NDArray[np.uint8]
) -> Iterator[tuple[Corner, tuple[Any, ...], NDArray[np.uint8]]]:
    starts, lengths = runs_of(selection.id.id, 1)
    elements = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(len(values))
    coords = np.array(np.unravel_index(elements, dataset.shape))
    within = coords % np.array(dataset.chunks)[:, None]
    corners = np.ravel_multi_index(tuple(coords - within), dataset.shape)
    order = np.argsort(corners, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(corners[order])) + 1):
        corner = tuple((coords[:, group[0]] - within[:, group[0]]).tolist())
        yield corner, tuple(within[:, group]), values[group]
