"""A chunked dataset: what becomes of each chunk that a call touches."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from itertools import islice, product
from math import prod

from .._bridge.guard import call
from .._bridge.types import Anything, Array, Corner, DatasetId
from .cached import Cached
from .cut import Cut, Patch, cut, end_rows
from .deliver import move_in_place, read_row, read_run, run_of
from .hold import Tile
from .normalise import Grid, Selection, selection_of, size_of
from .stream import Draft


class Chunked(Cached):
    """All handles of a dataset share one. Call `read` and `write` in its turn, after `begin`."""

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
        """Those of unfiltered chunks to be read in place. None if any is held, or should be."""
        if self.tiles and not self.tiles.keys().isdisjoint(corners):
            return None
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
        store = self.store
        if self.turn.depth or store.failure or store.end_share or store.file.inherited:
            return False
        tile = self.tiles.get(self._corner_of(grid))
        if tile is None or (target := self._within(tile, grid)) is None:
            return False
        if len(tile.changed) < len(tile.chunks):
            axes = zip(grid.axes, self.chunks, strict=True)
            tile.changed.update(
                product(*({i - i % size for i in _ends(x, size)} for x, size in axes))
            )
        tile.note_rows(grid.axes[0][0], grid.axes[0][-1])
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
        if stream.chain or self.store.file.journal:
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
                tile.note_rows(*(corner[0] + row for row in end_rows(patch.where)))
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


def _ends(axis: Anything, size: int) -> Anything:
    """Enough indices of a range to meet each chunk that it touches."""
    return axis if axis.step >= size else [*range(axis[0], axis[-1], size), axis[-1]]
