"""A chunked dataset: what becomes of each chunk that a call touches."""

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
from .._bridge.guard import call
from .._bridge.types import Anything, Array, Corner, DatasetId, PropertyList, Shape
from .._store.store import Store
from .convert import StoredType
from .cut import Cut, Patch, cut
from .deliver import move_in_place, read_row, read_run, run_of
from .hold import LEAST_WEIGHT, Cache, Tile, Turn, holdings_of
from .normalise import Grid, Selection, selection_of, size_of
from .stream import Draft, Stream


class Chunked:
    """All handles of a dataset share one. Call `read` and `write` in its turn, after `begin`."""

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

    # The short ways, for a call within one tile, or of one run in each of a few unfiltered chunks

    def peek(self, dataset: DatasetId, key: Anything) -> Array | None:
        if self.turn.depth or self._holdings.waiting or not self.stored.is_exact or not self.shape:
            return None
        if type(key) is int and self.tiles and 0 <= key < self.shape[0]:
            tile = self.tiles.get((key - key % self.chunks[0], *self._origin))
            if tile is not None and tile.rows is not None:
                self._use(tile)
                return tile.rows[key - tile.low[0], ...].copy()
        grid = selection_of(key, self.shape)
        if type(grid) is not Grid or not grid.is_regular:
            return None
        corner = self._corner_of(grid)
        if (tile := self.tiles.get(corner)) is not None:
            cells = self._within(tile, grid)
            return None if cells is None else cells.view(self._as_read).copy().reshape(grid.shape)
        if self.stream.chain or self._holdings.is_exposed:
            return None
        if (first := run_of(grid, self.chunks, corner)) is None:
            return self._peek_along_a_row(dataset, grid, corner)
        if not (addrs := self._addresses(dataset, [corner])):
            return None
        return read_run(self.store, addrs[0], first, grid.shape, self.stored.dtype)

    def _peek_along_a_row(self, dataset: DatasetId, grid: Grid, corner: Corner) -> Array | None:
        *above, row = grid.axes
        edges = range(corner[-1], row[-1] + 1, self.chunks[-1])
        if not (isinstance(row, range) and row.step == 1 and len(row) == prod(grid.shape)):
            return None
        if len(edges) > self.store.few_pieces or self.store.may_meet:
            return None
        if not (addrs := self._addresses(dataset, [(*corner[:-1], at) for at in edges])):
            return None
        first = 0
        for axis, length, at in zip(above, self.chunks, corner, strict=False):
            first = first * length + axis[0] - at
        return read_row(self.store, addrs, first * edges.step, edges, row, self._as_read).reshape(
            grid.shape
        )

    def _addresses(self, dataset: DatasetId, corners: list[Corner]) -> list[int] | None:
        """Those of unfiltered chunks to be read in place. None if they had better be held."""
        if self._is_a_scan(corners[0]) and self._may_hold(len(corners), self.cache.least):
            return None
        directory = self.stream.directory
        places = list(map(directory.known.get, corners))
        if None in places:
            places = call(None, directory.locate, dataset, corners)
        addrs = [place[0] for place in places if place and place[1] == self._chunk_bytes]
        if len(addrs) < len(corners):
            return None
        self._recent.append(corners[0])
        return addrs

    def poke(self, grid: Grid, cells: Array) -> bool:
        if self.turn.depth or self.store.failure or self.store.file.inherited:
            return False
        tile = self.tiles.get(self._corner_of(grid))
        if tile is None or (target := self._within(tile, grid)) is None:
            return False
        if len(tile.changed) < len(tile.chunks):
            axes = zip(grid.axes, self.chunks, strict=True)
            tile.changed.update(
                product(*({i - i % size for i in _ends(x, size)} for x, size in axes))
            )
        target[...] = cells
        return True

    def _corner_of(self, grid: Grid) -> Corner:
        """That of the first chunk."""
        return tuple([x[0] - x[0] % size for x, size in zip(grid.axes, self.chunks, strict=False)])

    def _within(self, tile: Tile, grid: Grid) -> Array | None:
        index = []
        for axis, low, high in zip(grid.axes, tile.low, tile.high, strict=False):
            if not isinstance(axis, range) or axis[-1] >= high:
                return None
            index.append(slice(axis.start - low, axis.stop - low, axis.step))
        self._use(tile)
        return tile.cells[tuple(index)]

    def _use(self, tile: Tile) -> None:
        self.cache.tiles.move_to_end(tile)
        self.store.ways["held"] += 1

    # Any other call

    def read(self, dataset: DatasetId, selection: Selection, out: Array) -> bool:
        count, cuts = cut(selection, self.chunks)
        is_partial = size_of(selection) < count * self.stream.chunk_size
        if is_partial and self._is_better_in_hdf5(count):
            return False
        if not (self.stream.can_read or self._may_hold_for_hdf5(count)):
            return False
        waiting = self._holdings.waiting.get(self._address)
        for batch in self._batches(cuts):
            if self._is_worth_caching(batch[0][0], count, out.nbytes):
                self._load([each[0] for each in batch if each[0] not in self.tiles], ahead=True)
            rest = self._read_held(batch, out) if self.tiles else batch
            if rest and not self.stream.can_read:
                return False
            if rest:
                self.stream.read(rest, out, out.size / count)
            for corner, where, taken in batch if waiting else ():
                if waiting and (changes := waiting.changes(corner)):
                    out[taken] = self.stream.built(corner, changes)[where]
        return True

    def _read_held(self, batch: list[Cut], out: Array) -> list[Cut]:
        """Returns the rest."""
        rest = []
        for each in batch:
            if (tile := self.tiles.get(each[0])) is None:
                rest.append(each)
            else:
                out[each[2]] = tile.chunk(each[0])[each[1]]
                self._use(tile)
        return rest

    def write(self, dataset: DatasetId, selection: Selection, cells: Array) -> bool:
        stream, (count, cuts) = self.stream, cut(selection, self.chunks)
        is_partial = cells.size < count * stream.chunk_size
        if not stream.can_write or (is_partial and self._is_better_in_hdf5(count)):
            return False
        if stream.chain:
            self.store.require_owner()
        for batch in self._batches(cuts):
            is_a_scan = self._is_a_scan(batch[0][0])
            self._recent.append(batch[0][0])
            drafts: list[Draft] = []
            patches: dict[Corner, Patch] = {}
            for corner, where, taken in batch:
                values = cells[taken]
                if corner in self.tiles or values.shape != self.chunks or self.store.file.inherited:
                    patches[corner] = Patch(where, values)
                else:
                    drafts.append((corner, values))
            if patches and not self._write_patches(patches, drafts, is_a_scan):
                return False
            stream.write(drafts)
        return True

    def _write_patches(
        self, patches: dict[Corner, Patch], rest: list[Draft], is_a_scan: bool
    ) -> bool:
        """Each goes in place, or to a tile, or else to the `rest`. False declines the call."""
        new = [at for at in patches if at not in self.tiles and not self._fills(at, patches[at])]
        if new and not self.stream.chain and self._suits_its_place(patches[new[0]], is_a_scan):
            places = self.stream.directory.locate(self.stream.dataset, new)
            if None in places:
                self.store.require_owner()
                if self.stream.has_large_chunks:
                    return False
            moves = [
                (to[0], *patches.pop(at)[:2]) for at, to in zip(new, places, strict=True) if to
            ]
            self.store.ways["in place"] += bool(moves)
            move_in_place(self.store, self.chunks, moves, writing=True)
            new = [corner for corner in new if corner in patches]
        if self._may_hold(len(new), self.cache.least // (1 if is_a_scan else 4)):
            self._load(new, ahead=False)
        for corner, patch in patches.items():
            if (tile := self.tiles.get(corner)) is None:
                rest.append((corner, [patch]))
            else:
                tile.changed.add(corner)
                patch.apply(tile.chunk(corner))
                self._use(tile)
        rest.sort(key=operator.itemgetter(0))
        return True

    def _fills(self, corner: Corner, patch: Patch) -> bool:
        """Whether nothing else of an edge chunk can ever be written, even if the dataset grows."""
        inside = self.stream.inside(corner, self.stream.maxshape)
        return patch.covers(inside) and not self.store.file.inherited

    def _suits_its_place(self, patch: Patch, is_a_scan: bool) -> bool:
        """Whether an unfiltered patch must, or had better, be written with no copy of its chunk."""
        if self.is_common or self.stream.has_large_chunks:
            return True
        last = patch.where[-1]
        has_long_runs = type(last) is slice and last.step == 1 and last.stop - last.start >= 16
        is_small = patch.cells.nbytes < self.store.settings.small_bytes
        return (has_long_runs or patch.cells.size <= 16) and not (is_a_scan and is_small)

    def _batches(self, cuts: Iterator[Cut]) -> Iterator[list[Cut]]:
        while batch := list(islice(cuts, self.store.settings.chunks_at_once)):
            yield batch

    # What to hold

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
        changed = {at: tile for tile in tiles or set(self.tiles.values()) for at in tile.changed}
        if changed:
            drafts = [(corner, changed[corner].chunk(corner)) for corner in sorted(changed)]
            self.store.attempt(self.stream.write, drafts)
            for tile in changed.values():
                tile.changed.clear()

    def forget(self, *tiles: Tile) -> None:
        self.settle(*tiles)
        for tile in tiles or set(self.tiles.values()):
            self.cache.remove(tile)
        if not tiles:
            self.stream.directory.known.clear()
            self._next = (), 0


def _corners(low: Corner, high: Corner, chunks: Shape, most: int | None = None) -> Iterator[Corner]:
    return islice(product(*map(range, low, high, chunks)), most)


def _ends(axis: Anything, size: int) -> Anything:
    """Enough indices of a range to meet each chunk that it touches."""
    return axis if axis.step >= size else [*range(axis[0], axis[-1], size), axis[-1]]
