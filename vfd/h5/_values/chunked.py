"""The chunk engine: a box of a chunked dataset in its stored type, a tile of chunks at a time.

HDF5 only says where the chunks lie. Each tile moves in one request, and is filtered and copied on
a thread. What the engine leaves, such as a chunk that was never written, goes through HDF5.
"""

from __future__ import annotations

import errno
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge.types import Array, Bytes, DatasetId, Dtype, Integers, PropertyList
from .._store.readahead import ExpectedChunks, fetch
from .._store.store import Store
from .box import Box, through_hdf5
from .deflating import Deflater
from .threads import in_order, thread_count, under_way
from .tiles import Tile

_TILE_BYTES = 2 << 20
# For a tile that is quickly done, setting it up and handing it to a thread count for more.
_QUICK_TILE_BYTES = 6 << 20
# Less work than this does not repay a thread.
_LEAST_TILE_BYTES = 128 << 10
# Fewer unfiltered chunks than this move as quickly through HDF5.
_FEW_CHUNKS = 4
# So few runs of chunks are written sooner one by one than as a vector.
_FEW_RUNS = 4
_MOST_LOCATED_CHUNKS = 1 << 14


class _Located(NamedTuple):
    """Chunks in C order, and where they are stored. One that was never written has size 0."""

    corners: Integers
    addrs: Integers
    sizes: Integers
    masks: Integers


class ChunkedArray:
    def __init__(self, store: Store, dataset: DatasetId, created: PropertyList, dtype: Dtype):
        self._store, self._dataset, self._created, self.dtype = store, dataset, created, dtype
        self._chunks: tuple[int, ...] = created.get_chunk()
        self._chunk_bytes = prod(self._chunks) * dtype.itemsize
        self._filters = hdf5_chunks.filters_of(created)
        self._deflater = Deflater.for_pipeline(self._filters, dtype.itemsize)
        self._cell = np.dtype(f"V{dtype.itemsize}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._dataset.shape)

    def _suits(self, box: Box, touched: Tile) -> bool:
        """Whether the engine is quicker than HDF5, which keeps chunks that are used in part."""
        touched_bytes = touched.size * self._chunk_bytes
        mostly_used = 2 * prod(box.counts) * self.dtype.itemsize >= touched_bytes
        if self._filters:
            return mostly_used or touched_bytes > self._cache_bytes
        # HDF5 moves large chunks straight between the file and the array.
        return mostly_used and touched.size >= _FEW_CHUNKS and self._chunk_bytes <= _TILE_BYTES // 2

    @cached_property
    def _cache_bytes(self) -> int:
        return int(self._dataset.get_access_plist().get_chunk_cache()[1])

    def _plan(
        self, touched: Tile, largest: int, *, threaded: bool = True
    ) -> tuple[Iterator[tuple[Tile, Bytes]], int]:
        """The tiles, each with room for its chunks, and the number of threads for them."""
        total = touched.size * self._chunk_bytes
        least = _LEAST_TILE_BYTES if self._filters else _TILE_BYTES
        if total < 2 * least or touched.size == 1:
            return iter([(touched, np.empty(total, np.uint8))]), 1
        threads = thread_count(self._store.file.team.size) if threaded else 1
        each = min(largest, max(least, total // (2 * threads))) if threads > 1 else largest
        most = max(1, each // self._chunk_bytes)
        # The rooms take turns, since fresh memory costs more than copying into it.
        rooms = [np.empty(most * self._chunk_bytes, np.uint8) for _ in range(under_way(threads))]
        pairs = zip(touched.split(most), itertools.cycle(rooms))
        return ((tile, room[: tile.size * self._chunk_bytes]) for tile, room in pairs), threads

    # Reading

    def read(self, box: Box, out: Array | None = None) -> Array | None:
        """None if HDF5 would do it better. `out` is C-contiguous, and has the box's size."""
        touched = Tile.touched_by(box, self._chunks)
        if not self._suits(box, touched):
            return None
        # Zeros, since HDF5 may fill in nothing for a missing chunk.
        result = np.zeros(box.shape, self.dtype) if out is None else out
        values = result.reshape(box.counts)
        read = self._read_expected if self._filters and self._deflater is None else self._read_tiles
        # Looking chunks up between the copies would find the processor's caches cold each time.
        for batch in touched.split(_MOST_LOCATED_CHUNKS):
            corners = batch.corners()
            found = _Located(corners, *hdf5_chunks.locate(self._dataset, corners))
            self._store.before_reading_past_hdf5()
            read(batch, found, box, values)
        return result

    def _read_tiles(self, batch: Tile, found: _Located, box: Box, values: Array) -> None:
        if self._filters:
            tiles, threads = self._plan(batch, _QUICK_TILE_BYTES)
        else:  # A mere copy is quickest from the cache of the core that fetched the bytes.
            tiles, threads = self._plan(batch, _TILE_BYTES, threaded=False)
        left: list[Box] = []

        def jobs() -> Iterator[Callable[[], None]]:
            end = 0
            for tile, room in tiles:
                end += tile.size
                some = _Located(*(column[end - tile.size : end] for column in found))
                yield self._fetched(tile, room, some, box, values.view(self._cell), left)

        try:
            for _ in in_order(jobs(), threads):
                pass
        except vfd.DamagedError as error:
            error.filename = error.filename or self._store.file.path
            raise
        for part in left:
            through_hdf5(self._dataset.read, self._dataset, part, box, values)

    def _fetched(
        self, tile: Tile, room: Bytes, found: _Located, box: Box, values: Array, left: list[Box]
    ) -> Callable[[], None]:
        """Read a tile's chunks. Returns the job that unpacks them, and adds the rest to `left`."""
        corners, addrs, sizes, masks = found
        plain = (sizes > 0) & (masks == 0)
        if 2 * plain.sum() < len(plain):
            left.append(_overlap(box, corners[0], corners[-1] + self._chunks))
            return lambda: None
        left += [_overlap(box, corner, corner + self._chunks) for corner in corners[~plain]]
        if sizes.max() > 2 * self._chunk_bytes + 4096:
            text = f"a chunk of {self._chunk_bytes} bytes is said to take {sizes.max()}"
            raise vfd.DamagedError(errno.EIO, text)
        if self._deflater is not None:
            data, offsets = fetch(self._store.file, addrs[plain], sizes[plain], room)
            stored = [data[at : at + size] for at, size in zip(offsets, sizes[plain], strict=True)]
            return partial(self._inflate, self._deflater, stored, corners[plain], box, values)
        if (sizes[plain] != self._chunk_bytes).any():
            raise vfd.DamagedError(errno.EIO, "an unfiltered chunk does not have its full size")
        cells = room.reshape(tile.size, self._chunk_bytes)
        if plain.all() and (np.diff(addrs) > 0).all():
            fetch(self._store.file, addrs, sizes, room)
        else:
            data, offsets = fetch(self._store.file, addrs[plain], sizes[plain])
            cells[plain] = data.reshape(-1, self._chunk_bytes)[offsets // self._chunk_bytes]
            cells[~plain] = 0
        return partial(self._unpack, tile, cells, box, values)

    def _unpack(self, tile: Tile, cells: Bytes, box: Box, values: Array) -> None:
        for source, target in tile.matching(cells.view(self._cell), box, values):
            target[...] = source

    def _inflate(
        self, deflater: Deflater, stored: list[Bytes], corners: Integers, box: Box, out: Array
    ) -> None:
        """A chunk that lies wholly in the box goes straight to its place."""
        lows = corners - box.starts
        inside = np.maximum(lows, 0), np.minimum(lows + self._chunks, box.counts)
        for data, low, start, stop in zip(stored, lows, *(x.tolist() for x in inside), strict=True):
            target = out[tuple(map(slice, start, stop))]
            if target.shape == self._chunks:
                deflater.decode(data, target)
            else:
                deflater.decode(data, chunk := np.empty(self._chunks, self._cell))
                target[...] = chunk[tuple(map(slice, start - low, stop - low))]

    def _read_expected(self, batch: Tile, found: _Located, box: Box, values: Array) -> None:
        """HDF5 applies these filters, but the chunks are still fetched together."""
        corners, addrs, sizes, _ = found
        part = _overlap(box, corners[0], corners[-1] + self._chunks)
        self._store.expected = ExpectedChunks(self._store.file, addrs[sizes > 0], sizes[sizes > 0])
        try:
            through_hdf5(self._dataset.read, self._dataset, part, box, values)
        finally:
            self._store.expected = None

    # Writing

    def write(self, box: Box, values: Array, limits: tuple[int | None, ...]) -> bool:
        """False if HDF5 would do it better.

        A chunk counts as whole if the box reaches `limits`, beyond which it gets the fill value.
        """
        whole = self._whole_chunks(box, limits)
        if whole is None or (self._filters and self._deflater is None):
            return False
        touched = Tile.touched_by(whole, self._chunks)
        if not (self._filters or self._suits(box, touched)):
            return False
        tiles, threads = self._plan(touched, _TILE_BYTES if self._filters else _QUICK_TILE_BYTES)
        inside = values[_relative(whole, box)].view(self._cell)
        jobs = (partial(self._pack, *pair, whole, inside, self._fill) for pair in tiles)
        for corners, sizes, data in in_order(jobs, threads):
            masks = np.zeros_like(sizes)
            if self._filters:
                old = hdf5_chunks.locate(self._dataset, corners)
                addrs = hdf5_chunks.replace(self._dataset, corners, sizes, masks, old)
            else:
                addrs = hdf5_chunks.place(self._dataset, corners, sizes, masks)
            self._store_chunks(addrs, sizes, data)
        for part in _around(whole, box):
            some = np.ascontiguousarray(values[_relative(part, box)])
            through_hdf5(self._dataset.write, self._dataset, part, part, some)
        return True

    def _store_chunks(self, addrs: Integers, sizes: Integers, data: Bytes) -> None:
        """Chunks follow each other in the file, but for where a node of their index lies."""
        breaks = np.flatnonzero(np.diff(addrs) != sizes[:-1]) + 1
        if len(breaks) >= _FEW_RUNS:
            self._store.write_many_own([chunks_at(addrs, sizes, data)])
            return
        runs = np.split(data, np.cumsum(sizes)[breaks - 1])
        for addr, run in zip(addrs[[0, *breaks]].tolist(), runs, strict=True):
            self._store.write_own(addr, run)

    @cached_property
    def _fill(self) -> Array:
        return hdf5_chunks.fill_element(self._dataset, self._created).view(self._cell)

    def _whole_chunks(self, box: Box, limits: tuple[int | None, ...]) -> Box | None:
        starts, counts = [], []
        for a, n, size, limit in zip(box.starts, box.counts, self._chunks, limits, strict=True):
            starts.append(-(-a // size) * size)
            counts.append((a + n if a + n == limit else (a + n) // size * size) - starts[-1])
        return Box(starts, counts, counts) if min(counts) > 0 else None

    def _pack(
        self, tile: Tile, room: Bytes, box: Box, values: Array, fill: Array
    ) -> tuple[Integers, Integers, Bytes]:
        """A tile's corners, and its chunks' sizes and bytes as they are stored."""
        corners, cells = tile.corners(), room.reshape(tile.size, self._chunk_bytes)
        at_an_edge = (corners + self._chunks > np.add(box.starts, box.counts)).any(axis=1)
        cells.view(self._cell)[at_an_edge] = fill
        for target, source in tile.matching(cells.view(self._cell), box, values):
            target[...] = source
        if self._deflater is None:
            return corners, np.full(tile.size, self._chunk_bytes), cells.reshape(-1)
        stored = [self._deflater.encode(cell) for cell in cells]
        return corners, np.array([*map(len, stored)]), np.frombuffer(b"".join(stored), np.uint8)


def chunks_at(addrs: Integers, sizes: Integers, data: Bytes) -> vfd.Vector:
    """Chunks that lie back to back in `data`, as a request in which neighbours are one piece."""
    return vfd.Vector(addrs, sizes, data)[np.argsort(addrs)].joined()


def _overlap(box: Box, low: Integers, high: Integers) -> Box:
    starts = np.maximum(box.starts, low)
    counts = (np.minimum(np.add(box.starts, box.counts), high) - starts).tolist()
    return Box(starts.tolist(), counts, counts)


def _relative(part: Box, box: Box) -> tuple[slice, ...]:
    """Where a part lies in its box's values."""
    return part._replace(starts=np.subtract(part.starts, box.starts).tolist()).index


def _around(inner: Box, box: Box) -> Iterator[Box]:
    """Boxes that cover what `box` has beyond `inner`."""
    for axis, (start, count) in enumerate(zip(inner.starts, inner.counts, strict=True)):
        first, stop = box.starts[axis], box.starts[axis] + box.counts[axis]
        for a, b in ((first, start), (start + count, stop)):
            if a < b:
                counts = [*inner.counts[:axis], b - a, *box.counts[axis + 1 :]]
                yield Box([*inner.starts[:axis], a, *box.starts[axis + 1 :]], counts, counts)
