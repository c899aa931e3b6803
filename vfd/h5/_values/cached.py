"""Which of a dataset's chunks are worth holding, and when they are loaded, written and dropped."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from math import prod
from weakref import WeakValueDictionary

import numpy as np

from .._bridge import chunks as hdf5_chunks
from .._bridge.types import Corner, DatasetId, PropertyList, Shape
from .._store.store import Store
from .convert import StoredType
from .deliver import move_run
from .hold import LEAST_WEIGHT, Cache, Tile, Turn, holdings_of
from .stream import Stream


class Cached:
    """What is known and held of one chunked dataset. `Chunked` adds reading and writing."""

    def __init__(
        self,
        store: Store,
        address: int,
        stored: StoredType,
        created: PropertyList,
        room: int | None,
    ) -> None:
        """`room` is the size of the chunk cache, if the program has chosen one."""
        self.store, self.stored, self._address = store, stored, address
        self._holdings, self.stream = holdings_of(store), Stream(store, stored, created)
        self.chunks, self._chunk_bytes = self.stream.chunks, self.stream.chunk_bytes
        self.cache = self._holdings.cache if room is None else Cache(room)
        self._hdf5_room = hdf5_chunks.DEFAULT_CACHE_BYTES if room is None else room
        self.turn, self.handles = Turn(), 0
        self.identifiers = WeakValueDictionary[int, DatasetId]()
        self.tiles: dict[Corner, Tile] = {}
        self.shape: Shape = ()
        self._as_read = (
            stored.dtype if stored.is_exact and stored.dtype is not None else stored.cell
        )
        self._weight = max(self._chunk_bytes, LEAST_WEIGHT)
        self._origin = (0,) * (len(self.chunks) - 1)
        # The first chunk of each of the last few calls, and how many chunks have been missed.
        self._recent, self._misses = deque[Corner](maxlen=4), 0
        self._next: tuple[Corner, int] = (), 0  # What follows the last tile, and that one's height.

    def begin(self, dataset: DatasetId) -> None:
        stream = self.stream
        stream.dataset = dataset
        if not self.shape or self.store.file.mode != "r":
            self.resized(dataset.shape)
        if self._holdings.is_exposed:
            stream.directory.known.clear()

    def end(self) -> None:
        if self.store.file.mode == "r":
            del self.stream.dataset  # It would keep the file open.

    def resized(self, shape: Shape) -> None:
        if self.shape and shape[1:] != self.shape[1:]:
            self.forget()
        self.shape = self.stream.shape = shape

    @property
    def is_open(self) -> bool:
        """Once all its handles are closed, a writer may give its address to another dataset."""
        return self.store.file.mode == "r" or any(x.valid for x in self.identifiers.values())

    @property
    def is_common(self) -> bool:
        """Whether other processes may be writing its chunks. Then only the selected bytes move."""
        holdings, file = self._holdings, self.store.file
        if self.stream.chain or file.mode == "r":
            return False
        has_children = holdings.has_forked and self._address not in holdings.unknown_to_children
        return has_children or file.team.size > 1

    # What to hold

    def _use(self, tile: Tile) -> None:
        self.cache.tiles.move_to_end(tile)
        self.store.ways["held"] += 1

    def _is_better_in_hdf5(self, count: int) -> bool:
        """Where we may hold nothing, HDF5's own cache can."""
        fits = count * self._chunk_bytes <= self._hdf5_room
        return fits and self._holdings.is_exposed and not self.is_common

    def _may_hold_for_hdf5(self, count: int) -> bool:
        """A reader also holds what only HDF5 can decode."""
        return self.store.file.mode == "r" and self._may_hold(count, self.cache.least)

    def _may_hold(self, count: int, room: int) -> bool:
        return count * self._weight <= room and not (self._holdings.is_exposed or self.is_common)

    def _is_a_scan(self, first: Corner) -> bool:
        """A scan comes back to its chunks, or goes on to the next. Random access may never."""
        recent = self._recent
        before = (first[0] - self.chunks[0], *first[1:])
        return (
            first == self._next[0]
            or (bool(recent) and recent[-1] in (first, before))
            or recent.count(first) > 1
        )

    def _is_worth_caching(self, first: Corner, count: int, wanted_bytes: int) -> bool:
        is_a_scan, has_calls = self._is_a_scan(first), bool(self._recent)
        self._recent.append(first)
        is_small = wanted_bytes < self.store.settings.small_bytes * count
        is_partial = wanted_bytes < count * self._chunk_bytes
        if not self.stream.chain:  # The system has its own cache, so only calls are saved.
            is_small &= is_partial or wanted_bytes < 8 * self.store.settings.small_bytes
            return is_a_scan and is_small and self._may_hold(count, self.cache.least)
        if is_a_scan and (is_partial or is_small):
            return self._may_hold(count, self.cache.least)
        is_likely = is_partial or (has_calls and self._fits_whole)
        return is_likely and self._may_hold(count, self.cache.least // 4)

    @property
    def _fits_whole(self) -> bool:
        return prod(self.shape) * self.stored.cell.itemsize <= self.cache.least

    def _load(self, corners: list[Corner], *, ahead: bool) -> None:
        """Hold these chunks, which are in C order: in one tile if they form a box."""
        if not corners:
            return
        boxes = [(corners[0], tuple(np.add(corners[-1], self.chunks).tolist()))]
        if list(_corners(*boxes[0], self.chunks, len(corners) + 1)) != corners:
            boxes = [(at, tuple(np.add(at, self.chunks).tolist())) for at in corners]
        elif ahead and (reach := self._reach(*boxes[0], len(corners))) != boxes[0][1]:
            with suppress(OSError):  # The damage may be in a chunk that is not wanted.
                self._hold([(corners[0], reach)])
                return
        self._hold(boxes)

    def _hold(self, boxes: list[tuple[Corner, Corner]]) -> None:
        if boxes[0][0] == self._next[0]:
            self._leave_behind(boxes[0][0])
        tiles = [Tile(self, *box, self.chunks, self.stored.cell) for box in boxes]
        self.cache.make_room(sum(len(tile.chunks) for tile in tiles) * self._weight)
        self.stream.load(tiles)
        for tile in tiles:
            within = tuple(map(slice, self.shape[1:]))
            if tile.low[1:] == self._origin and all(np.greater_equal(tile.high, self.shape)[1:]):
                tile.rows = tile.cells[:, *within].view(self._as_read)
            self.cache.add(tile)
        self._next = (tile.high[0], *tile.low[1:]), tile.high[0] - tile.low[0]
        self._misses += 1
        self.store.ways["loaded"] += 1

    def _reach(self, low: Corner, high: Corner, count: int) -> Corner:
        """A scan's tiles grow along axis 0. So do those of a small dataset that is much used."""
        ahead = self.store.settings.ahead_bytes * (4 if self.stream.chain else 1)  # For threads.
        height, most = high[0] - low[0], min(ahead, self.cache.least // 4)
        if low == self._next[0]:
            wanted = 2 * self._next[1]
        else:
            wanted = height * (self._misses // 4 if self._fits_whole and self.stream.chain else 0)
        stop = min(low[0] + min(wanted, height * (most // (count * self._weight))), self.shape[0])
        while high[0] < stop:
            further = (high[0] + self.chunks[0], *high[1:])
            if any(at in self.tiles for at in _corners((high[0], *low[1:]), further, self.chunks)):
                break
            high = further
        return high

    def _leave_behind(self, corner: Corner) -> None:
        """A scan moves on. Fresh memory is slow, and little should be left for a flush to do."""
        if not self.stream.chain:
            if tile := self.tiles.get((corner[0] - self.chunks[0], *corner[1:])):
                self.forget(tile)
        elif self.store.file.mode != "r":
            changed = sum(len(tile.changed) for tile in set(self.tiles.values()))
            if changed * self._chunk_bytes >= self.store.settings.behind_bytes:
                self.settle()

    # Letting go

    def is_empty(self) -> bool:
        dataset = self.stream.dataset
        return dataset.valid and not dataset.get_storage_size()

    def settle(self, *tiles: Tile) -> None:
        changed = [tile for tile in tiles or set(self.tiles.values()) if tile.changed]
        if changed:
            self.store.attempt(self._write_back, changed)
            for tile in changed:
                tile.changed.clear()
                tile.changed_rows = range(0)

    def _write_back(self, tiles: list[Tile]) -> None:
        """A few rows of an unfiltered chunk go alone, which spares a journal the whole chunk."""
        drafts, known, height = [], self.stream.directory.known, self.chunks[0]
        for tile in tiles:
            rows = tile.changed_rows
            are_few = not self.stream.chain and 2 * len(rows) <= height
            for corner in tile.changed:
                chunk = tile.chunk(corner)
                if are_few and (place := known.get(corner)):
                    first = max(rows.start - corner[0], 0)
                    addr = place[0] + first * (self._chunk_bytes // height)
                    move_run(self.store, addr, chunk[first : rows.stop - corner[0]], writing=True)
                else:
                    drafts.append((corner, chunk))
        self.stream.write(sorted(drafts, key=operator.itemgetter(0)))

    def forget(self, *tiles: Tile) -> None:
        self.settle(*tiles)
        for tile in tiles or set(self.tiles.values()):
            self.cache.remove(tile)
        if not tiles:
            self.stream.directory.known.clear()
            self._next = (), 0


def _corners(low: Corner, high: Corner, chunks: Shape, most: int | None = None) -> Iterator[Corner]:
    return islice(product(*map(range, low, high, chunks)), most)
