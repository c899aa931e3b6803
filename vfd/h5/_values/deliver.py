"""Where a dataset's chunks lie, and moving stored bytes there and back in few requests."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from h5py import h5d, h5s

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge.chunks import Place
from .._bridge.types import Array, Bytes, Corner, DatasetId, Dtype, Integers, Shape
from .._store.store import Store
from .._workarounds import masks
from .cut import Index, as_index, is_regular
from .normalise import Grid

_DRAW = vfd.MemType.DRAW
# Listing the runs of so few elements is quicker than describing them.
_MOST_LISTED = 1024


class Directory:
    """The places of one dataset's chunks, as far as they have been looked up."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.known: dict[Corner, Place] = {}

    def locate(self, dataset: DatasetId, corners: Sequence[Corner]) -> list[Place | None]:
        """None for a chunk that was never written."""
        places = list(map(self.known.get, corners))
        if None in places:
            unknown = [i for i, place in enumerate(places) if place is None]
            found = hdf5_chunks.locate(dataset, [corners[i] for i in unknown])
            for i, place in zip(unknown, found, strict=True):
                places[i] = place
            self._remember(zip(corners, places, strict=True))
            if None in found and self._store.file.mode in ("r", "r+"):
                _require_sound_index(dataset, [corners[i] for i in unknown if places[i] is None])
        return places

    def place(self, dataset: DatasetId, corners: Sequence[Corner], size: int) -> list[int]:
        """The addresses of unfiltered chunks, which get their space if they have none."""
        if new := [corner for corner in corners if corner not in self.known]:
            addrs = hdf5_chunks.place(dataset, new, [size] * len(new), [0] * len(new))
            found = {at: (addr, size, 0) for at, addr in zip(new, addrs, strict=True)}
        addrs = [(self.known.get(corner) or found[corner])[0] for corner in corners]
        self._remember(found.items() if new else ())
        return addrs

    def replace(
        self, dataset: DatasetId, corners: Sequence[Corner], sizes: list[int], skipped: list[int]
    ) -> tuple[list[int], list[Place | None]]:
        """New addresses for filtered chunks with these sizes and masks, and their old places."""
        old = hdf5_chunks.locate(dataset, corners)
        for corner in corners:
            self.known.pop(corner, None)
        return masks.replace(dataset, corners, sizes, skipped, old), old

    def _remember(self, places: Iterable[tuple[Corner, Place | None]]) -> None:
        if len(self.known) > self._store.settings.known_chunks:
            self.known.clear()
        self.known.update({corner: place for corner, place in places if place})


def _require_sound_index(dataset: DatasetId, missing: list[Corner]) -> None:
    """A chunk is not found either if its index is damaged. Reading it through HDF5 then raises."""
    space, stored = dataset.get_space(), dataset.get_type()
    space.select_elements(missing)
    room = np.empty(len(missing) * stored.get_size(), np.uint8)
    h5d.DatasetID.read(dataset, h5s.create_simple((len(missing),)), space, room, stored)


def _are_few(store: Store, runs: int, size: int, span: int) -> bool:
    """Whether so many runs move sooner one by one than as a vector, which may join close ones."""
    return runs == 1 or (runs <= store.few_pieces and (runs <= 4 or span > 4 * size))


def fetch(
    store: Store, addrs: list[int], sizes: list[int], offsets: list[int], room: Bytes
) -> None:
    """Read each range to its offset in `room`."""
    runs: list[list[int]] = []
    for addr, size, offset in sorted(zip(addrs, sizes, offsets, strict=True)):
        if runs and addr - runs[-1][0] == runs[-1][1] == offset - runs[-1][2]:
            runs[-1][1] += size
        else:
            runs.append([addr, size, offset])
    # What a forked child's HDF5 has written is in its memory, which only `read` shows.
    if _are_few(store, len(runs), sum(sizes), runs[-1][0] - runs[0][0]) or store.file.inherited:
        for addr, size, offset in runs:
            store.read(_DRAW, addr, room[offset : offset + size])
    else:
        columns = np.array(runs).T
        store.read_alone([vfd.Vector(columns[0], columns[1], room, offsets=columns[2])])


def fetch_packed(store: Store, places: Sequence[Place]) -> list[Bytes]:
    """The stored bytes of each chunk."""
    addrs, sizes, _ = map(list, zip(*places, strict=True))
    order, offsets, end = sorted(range(len(addrs)), key=addrs.__getitem__), [0] * len(addrs), 0
    for i in order:
        offsets[i], end = end, end + sizes[i]
    fetch(store, addrs, sizes, offsets, room := np.empty(end, np.uint8))
    return [room[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]


def send(store: Store, addrs: list[int], sizes: list[int], data: Bytes) -> None:
    """Write chunks that lie back to back in `data`. Mostly they do so in the file too."""
    ends = [0, *accumulate(sizes)]
    breaks = [i for i in range(1, len(addrs)) if addrs[i] != addrs[i - 1] + sizes[i - 1]]
    if not _are_few(store, len(breaks) + 1, ends[-1], max(addrs) - min(addrs)):
        store.write_many_own([vfd.Vector(addrs, sizes, data)[np.argsort(addrs)].joined()])
        return
    for first, stop in pairwise([0, *breaks, len(addrs)]):
        store.write_own(addrs[first], data[ends[first] : ends[stop]])


# Unfiltered values can move in place, with no copy of their chunk.


def run_of(grid: Grid, shape: Shape, corner: Corner) -> int | None:
    """The position of a selection's first element, if all follow each other in this array."""
    if not grid.is_regular:
        return None
    first = last = 0
    for axis, length, at in zip(grid.axes, shape, corner, strict=False):
        if axis[-1] - at >= length:
            return None
        first, last = first * length + axis[0] - at, last * length + axis[-1] - at
    return first if last - first + 1 == prod(grid.shape) else None


def read_run(store: Store, addr: int, first: int, shape: Shape, dtype: Dtype | None) -> Array:
    values = np.empty(shape, dtype)
    store.ways["one run"] += 1
    store.read(_DRAW, addr + first * values.itemsize, values.ravel().view(np.uint8))
    return values


def read_row(
    store: Store, addrs: list[int], first: int, edges: range, row: range, dtype: Dtype
) -> Array:
    """A row that crosses chunks, which begin at `edges`. In each, it is at position `first`."""
    values, size = np.empty(len(row), dtype), dtype.itemsize
    store.ways["one row"] += 1
    room, before = values.view(np.uint8), (row.start - edges.start) * size
    ends = range(edges.step * size - before, len(room) + edges.step * size, edges.step * size)
    for addr, done, end in zip(addrs, [0, *ends], ends, strict=False):
        store.read(_DRAW, addr + first * size + (0 if done else before), room[done:end])
    return values


def read_around(
    store: Store, addr: int, shape: Shape, grid: Grid, dtype: Dtype | None
) -> Array | None:
    """Elements whose rows take few bytes are picked from those. None for any others."""
    rows, row = grid.axes[0], prod(shape[1:])
    low, count = int(rows[0]), int(rows[-1] - rows[0]) + 1
    if count * row * np.dtype(dtype).itemsize > 4 * store.settings.small_bytes or store.may_meet:
        return None
    shifted = range(0, count, rows.step) if isinstance(rows, range) else rows - low
    where = as_index(Grid((shifted, *grid.axes[1:]), grid.shape, grid.is_regular))
    around = read_run(store, addr, low * row, (count, *shape[1:]), dtype)
    return np.ascontiguousarray(around[where]).reshape(grid.shape)


def _run_at(shape: Shape, where: Index, count: int) -> int | None:
    """The position of the first of `count` selected elements, if they follow each other."""
    first = last = 0
    for length, part in zip(shape, where, strict=True):
        if type(part) is not slice:
            return None
        first, last = first * length + part.start, last * length + part.stop - 1
    return first if last - first + 1 == count else None


def move_in_place(
    store: Store, shape: Shape, moves: Iterable[tuple[int, Index, Array]], *, writing: bool
) -> None:
    """Each move has the address of an array of this shape, an index into that, and the cells."""
    request: list[vfd.Pieces] = []
    listed: list[tuple[Integers, int, Array]] = []  # Each with its runs, and their size.
    patterns: dict[str, tuple[Integers, int]] = {}  # Most chunks of a call are cut alike.
    for addr, where, cells in moves:
        is_small = cells.size <= _MOST_LISTED
        if is_regular(where) and not is_small and not cells.flags.c_contiguous:
            first = None  # It is not worth a copy.
        else:
            first = _run_at(shape, where, cells.size)
        if first is not None:
            move_run(store, addr + first * cells.itemsize, cells, writing)
        elif is_regular(where) and not is_small:
            request += vfd.Part(addr, vfd.Selection(shape)[where], cells).pieces()
        else:
            key = repr(where) if is_regular(where) else ""
            if not key or key not in patterns:
                patterns[key] = _runs(shape, where)
            starts, length = patterns[key]
            listed.append((addr + starts * cells.itemsize, length * cells.itemsize, cells))
    arrays = [cells for _, _, cells in listed]
    is_direct = len(arrays) == 1 and arrays[0].flags.c_contiguous
    if listed:
        if is_direct or writing:
            packed = arrays[0].ravel() if is_direct else np.concatenate(arrays, axis=None)
        else:
            packed = np.empty(sum(cells.size for cells in arrays), arrays[0].dtype)
        addrs = np.concatenate([starts for starts, _, _ in listed])
        sizes = np.repeat([size for _, size, _ in listed], [len(starts) for starts, _, _ in listed])
        request += _move_if_few(store, addrs, sizes, packed.view(np.uint8), writing)
    if request:
        store.write_many_own(request) if writing else store.read_many(_DRAW, request)
    if not (writing or is_direct):
        for cells, end in zip(arrays, accumulate(cells.size for cells in arrays), strict=True):
            cells[...] = packed[end - cells.size : end].reshape(cells.shape)


def _move_if_few(
    store: Store, addrs: Integers, sizes: Integers, room: Bytes, writing: bool
) -> list[vfd.Vector]:
    """Returns what is left to move. In a block, the ranks may move even a few runs together."""
    if store.is_in_a_block or not _are_few(store, len(addrs), len(room), int(np.ptp(addrs))):
        return [vfd.Vector(addrs, sizes, room)]
    move, ends = store.write_own if writing else partial(store.read, _DRAW), sizes.cumsum().tolist()
    for addr, start, stop in zip(addrs.tolist(), [0, *ends], ends, strict=False):
        move(addr, room[start:stop])
    return []


def move_run(store: Store, addr: int, cells: Array, writing: bool) -> None:
    packed = np.ascontiguousarray(cells)
    if writing:
        store.write_own(addr, packed.reshape(-1).view(np.uint8))
        return
    store.read(_DRAW, addr, packed.reshape(-1).view(np.uint8))
    if packed is not cells:
        cells[...] = packed.reshape(cells.shape)


def _runs(shape: Shape, where: Index) -> tuple[Integers, int]:
    """Where each run of an irregular index begins, and their length, in elements."""
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if slice not in map(type, where):
        return np.ravel(sum(x * stride for x, stride in zip(where, strides, strict=True))), 1
    axes = [range(x.start, x.stop, x.step) if type(x) is slice else x for x in where]
    starts, length = np.zeros(1, np.int64), 1
    while (
        isinstance(last := axes[-1], range) and last.step == 1 and length == strides[len(axes) - 1]
    ):
        starts, length = starts + last.start * length, length * len(axes.pop())
    for axis, stride in zip(axes, strides, strict=False):
        indices = np.arange(axis.start, axis.stop, axis.step) if isinstance(axis, range) else axis
        starts = np.add.outer(starts, indices * stride).ravel()
    return starts, length
