"""A chunked dataset: what becomes of each chunk that a call touches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice, product
from math import prod

import numpy as np

from .._bridge import chunks as hdf5_chunks
from .._bridge.types import Anything, Array, Corner, DatasetId, PropertyList, Shape
from .._store.store import Store
from .convert import StoredType
from .cut import Cut, Patch, cut
from .deliver import move_in_place, run_at
from .hold import Cache, Tile, Turn, holdings_of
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
        self._cache = self._holdings.cache if room is None else Cache(room)
        self._hdf5_room = hdf5_chunks.DEFAULT_CACHE_BYTES if room is None else room
        self.turn, self.handles = Turn(), 0
        self.tiles: dict[Corner, Tile] = {}
        self.shape: Shape = ()
        self._as_read = (
            stored.dtype if stored.is_exact and stored.dtype is not None else stored.cell
        )
        self._origin = (0,) * (len(self.chunks) - 1)
        # The first chunk of each of the last few calls, and how many chunks have been missed.
        self._recent, self._misses = deque[Corner](maxlen=4), 0
        self._last: Tile | None = None

    def begin(self, dataset: DatasetId) -> None:
        stream = self.stream
        stream.dataset = dataset
        if not self.shape or self.store.file.mode != "r":
            self.resized(dataset.shape)
        if self._is_exposed:
            stream.directory.known.clear()

    def end(self) -> None:
        if self.store.file.mode == "r":
            del self.stream.dataset  # It would keep the file open.

    def resized(self, shape: Shape) -> None:
        if self.shape and shape[1:] != self.shape[1:]:
            self.forget()
        self.shape = self.stream.shape = shape

    @property
    def _is_exposed(self) -> bool:
        exposed = self._holdings.exposed
        return None in exposed or self._address in exposed

    @property
    def is_common(self) -> bool:
        """Whether other processes may be writing its chunks. Then only the selected bytes move."""
        holdings, file = self._holdings, self.store.file
        if self.stream.chain or file.mode == "r":
            return False
        has_children = holdings.has_forked and self._address not in holdings.unknown_to_children
        return has_children or file.team.size > 1

    # A call within one tile needs no HDF5.

    def peek(self, key: Anything) -> Array | None:
        if not self.tiles or self.turn.depth or self._holdings.waiting or not self.stored.is_exact:
            return None
        if type(key) is int and 0 <= key < self.shape[0]:
            tile = self.tiles.get((key - key % self.chunks[0], *self._origin))
            if tile is not None and tile.rows is not None:
                self._use(tile)
                return np.array(tile.rows[key - tile.low[0], ...])
        grid = selection_of(key, self.shape)
        if type(grid) is not Grid or (found := self._within_a_tile(grid)) is None:
            return None
        return np.array(found[1].view(self._as_read), order="C").reshape(grid.shape)

    def poke(self, grid: Grid, cells: Array) -> bool:
        if self.turn.depth or self.store.failure or self.store.file.inherited:
            return False
        if (found := self._within_a_tile(grid)) is None:
            return False
        tile, target = found
        if len(tile.changed) < len(tile.chunks):
            axes = zip(grid.axes, self.chunks, strict=True)
            tile.changed.update(
                product(*({i - i % size for i in _ends(x, size)} for x, size in axes))
            )
        target[...] = cells
        return True

    def _within_a_tile(self, grid: Grid) -> tuple[Tile, Array] | None:
        corner = tuple(
            [x[0] - x[0] % size for x, size in zip(grid.axes, self.chunks, strict=False)]
        )
        if not grid.is_regular or (tile := self.tiles.get(corner)) is None:
            return None
        index = []
        for axis, low, high in zip(grid.axes, tile.low, tile.high, strict=False):
            if not isinstance(axis, range) or axis[-1] >= high:
                return None
            index.append(slice(axis.start - low, axis.stop - low, axis.step))
        self._use(tile)
        return tile, tile.cells[tuple(index)]

    def _use(self, tile: Tile) -> None:
        self._cache.tiles.move_to_end(tile)
        self.store.ways["held"] += 1

    # Any other call

    def read(self, dataset: DatasetId, selection: Selection, out: Array) -> bool:
        count, cuts = cut(selection, self.chunks)
        is_partial = size_of(selection) < count * self.stream.chunk_size
        if not self.stream.can_read or (is_partial and self._is_better_in_hdf5(count)):
            return False
        waiting = self._holdings.waiting.get(self._address)
        for batch in self._batches(cuts):
            if self._is_worth_caching(batch[0][0], count, is_partial):
                self._load([each[0] for each in batch if each[0] not in self.tiles], ahead=True)
            rest = self._read_held(batch, out) if self.tiles else batch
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
            patches = {corner: Patch(where, cells[taken]) for corner, where, taken in batch}
            is_repeated = self._is_repeated(batch[0][0])
            partial = [at for at, patch in patches.items() if patch.cells.size < stream.chunk_size]
            partial = [
                at for at in partial if at not in self.tiles and not self._fills(at, patches[at])
            ]
            if self.store.file.inherited or (partial and not stream.chain):
                if not self._write_in_place(patches, partial, is_repeated):
                    return False
                partial = [corner for corner in partial if corner in patches]
            if partial and self._may_hold(len(partial), self._cache.least):
                self._load(partial, ahead=False)
            stream.write(list(self._write_held(patches)))
        return True

    def _fills(self, corner: Corner, patch: Patch) -> bool:
        """Whether nothing else of an edge chunk can ever be written, even if the dataset grows."""
        return patch.covers(self.stream.inside(corner, self.stream.maxshape))

    def _write_in_place(
        self, patches: dict[Corner, Patch], partial: list[Corner], is_repeated: bool
    ) -> bool:
        """Write and remove the unfiltered patches that must or had better not meet their chunks."""
        stream, store = self.stream, self.store
        corners = list(patches) if store.file.inherited else partial
        must = self.is_common or stream.has_large_chunks
        if not must:
            is_a_run = [
                run_at(self.chunks, *patches[at][:1], patches[at].cells.size) for at in corners
            ]
            if is_repeated or None in is_a_run:
                return True
        places = stream.directory.locate(stream.dataset, corners)
        if None in places:
            store.require_owner()
            if stream.has_large_chunks:
                return False
        found = [
            (place[0], patches.pop(at)) for at, place in zip(corners, places, strict=True) if place
        ]
        store.ways["in place"] += 1
        move_in_place(
            store, self.chunks, [(addr, *patch[:2]) for addr, patch in found], writing=True
        )
        return True

    def _write_held(self, patches: dict[Corner, Patch]) -> Iterator[Draft]:
        """Yields the rest."""
        for corner, patch in patches.items():
            if (tile := self.tiles.get(corner)) is None:
                yield corner, [patch]
            else:
                tile.changed.add(corner)
                patch.apply(tile.chunk(corner))
                self._use(tile)

    def _batches(self, cuts: Iterator[Cut]) -> Iterator[list[Cut]]:
        while batch := list(islice(cuts, self.store.settings.chunks_at_once)):
            yield batch

    # What to hold

    def _is_better_in_hdf5(self, count: int) -> bool:
        """Where we may hold nothing, HDF5's own cache can."""
        fits = count * self._chunk_bytes <= self._hdf5_room
        return fits and self._is_exposed and not self.is_common

    def _may_hold(self, count: int, room: int) -> bool:
        return count * self._chunk_bytes <= room and not (self._is_exposed or self.is_common)

    def _is_repeated(self, corner: Corner) -> bool:
        is_repeated = corner in self._recent
        self._recent.append(corner)
        return is_repeated

    def _is_worth_caching(self, first: Corner, count: int, is_partial: bool) -> bool:
        """A scan comes back to its chunks, or goes on to the next. Random access may never."""
        follows = (first[0] - self.chunks[0], *first[1:]) in self._recent or self._follows(first)
        is_first_call, room = not self._recent, self._cache.least
        if self._is_repeated(first) or (follows and is_partial):
            return self._may_hold(count, room)
        if follows and count * self._chunk_bytes <= self.store.settings.ahead_bytes // 4:
            return self._may_hold(count, room)
        is_likely = (self.stream.chain and is_partial) or (not is_first_call and self._fits_whole)
        return bool(is_likely) and self._may_hold(count, room // 4)

    def _follows(self, corner: Corner) -> bool:
        return self._last is not None and corner == (self._last.high[0], *self._last.low[1:])

    @property
    def _fits_whole(self) -> bool:
        return prod(self.shape) * self.stored.cell.itemsize <= self._cache.least

    def _load(self, corners: list[Corner], *, ahead: bool) -> None:
        """Hold these chunks, which are in C order: in one tile if they form a box."""
        if not corners:
            return
        boxes = [(corners[0], tuple(np.add(corners[-1], self.chunks).tolist()))]
        if list(_corners(*boxes[0], self.chunks, len(corners) + 1)) != corners:
            boxes = [(at, tuple(np.add(at, self.chunks).tolist())) for at in corners]
        elif ahead:
            boxes = [(corners[0], self._reach(*boxes[0], len(corners)))]
        is_a_scan = self._follows(corners[0])
        if is_a_scan and not ahead and self._changed_bytes() >= self.store.settings.behind_bytes:
            self.settle()  # Little is then left for a flush to do.
        tiles = [Tile(self, *box, self.chunks, self.stored.cell) for box in boxes]
        self._cache.make_room(sum(tile.cells.nbytes for tile in tiles))
        self.stream.load([(corner, tile.chunk(corner)) for tile in tiles for corner in tile.chunks])
        for tile in tiles:
            within = tuple(map(slice, self.shape[1:]))
            if tile.low[1:] == self._origin and all(np.greater_equal(tile.high, self.shape)[1:]):
                tile.rows = tile.cells[:, *within].view(self._as_read)
            self._cache.add(tile)
        self._last, self._misses = tiles[-1], self._misses + 1
        self.store.ways["loaded"] += 1

    def _reach(self, low: Corner, high: Corner, count: int) -> Corner:
        """A scan's tiles grow along axis 0. So do those of a small dataset that is much used."""
        height, most = (
            high[0] - low[0],
            min(self.store.settings.ahead_bytes, self._cache.least // 4),
        )
        if self._last is not None and self._follows(low):
            wanted = 2 * (self._last.high[0] - self._last.low[0])
        else:
            wanted = height * (self._misses // 4 if self._fits_whole else 0)
        stop = min(
            low[0] + min(wanted, height * (most // (count * self._chunk_bytes))), self.shape[0]
        )
        while high[0] < stop:
            further = (high[0] + self.chunks[0], *high[1:])
            if any(at in self.tiles for at in _corners((high[0], *low[1:]), further, self.chunks)):
                break
            high = further
        return high

    def _changed_bytes(self) -> int:
        return self._chunk_bytes * sum(len(tile.changed) for tile in set(self.tiles.values()))

    # Letting go

    def settle(self, *tiles: Tile) -> None:
        changed = {at: tile for tile in tiles or set(self.tiles.values()) for at in tile.changed}
        if changed:
            whole = self.stream.whole
            self.stream.write(
                [(at, [Patch(whole, changed[at].chunk(at))]) for at in sorted(changed)]
            )
            for tile in changed.values():
                tile.changed.clear()

    def forget(self, *tiles: Tile) -> None:
        try:
            self.settle(*tiles)
        finally:
            for tile in tiles or set(self.tiles.values()):
                self._cache.remove(tile)
            if not tiles:
                self.stream.directory.known.clear()
                self._last = None


def _corners(low: Corner, high: Corner, chunks: Shape, most: int | None = None) -> Iterator[Corner]:
    return islice(product(*map(range, low, high, chunks)), most)


def _ends(axis: Anything, size: int) -> Anything:
    """Enough indices of a range to meet each chunk that it touches."""
    return axis if axis.step >= size else [*range(axis[0], axis[-1], size), axis[-1]]
