"""Many chunks of one dataset on their way to or from the file: fetched, coded on threads, sent."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import cycle
from math import prod
from typing import TypeVar

import numpy as np
from h5py import h5d, h5s

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge.chunks import Place
from .._bridge.guard import stepping_out
from .._bridge.types import Array, Bytes, Corner, DatasetId, PropertyList, Shape
from .._store.readahead import ExpectedChunks
from .._store.store import Store
from .convert import StoredType
from .cut import Cut, Index, Patch, is_regular
from .deliver import Directory, fetch, fetch_packed, move_in_place, send
from .encode import Chain, Encoded, damaged
from .hold import Change, Tile
from .threads import in_order, thread_count

T = TypeVar("T")
# A chunk, with all of its cells or else with its changes in their order.
Draft = tuple[Corner, Array | Sequence[Change]]
# A chunk, an index into it, and the array and the index that those elements are read to.
_Wanted = tuple[Corner, Index, Array, Index]


class Stream:
    dataset: DatasetId
    shape: Shape

    def __init__(self, store: Store, stored: StoredType, created: PropertyList) -> None:
        self._store, self._stored = store, stored
        self._settings, self.directory = store.settings, Directory(store)
        self.chunks: Shape = created.get_chunk()
        self.chunk_size = prod(self.chunks)
        self.chunk_bytes = self.chunk_size * stored.cell.itemsize
        self.whole = tuple(slice(0, length, 1) for length in self.chunks)
        self.chain = Chain(hdf5_chunks.filters_of(created), self.chunks, stored)
        self.fill = hdf5_chunks.fill_element(stored.id, created).view(stored.cell)
        self.reads_in_place = (
            not self.chain and self.chunk_bytes > self._settings.request_bytes // 4
        )
        self.has_large_chunks = self.chunk_bytes > self._settings.large_chunk_bytes
        # Each thread holds a few copies of a chunk, where HDF5 needs two.
        is_sized = not self.chain or self.chunk_bytes <= 32 * self._settings.large_chunk_bytes
        self.can_read, self.can_write = (
            self.chain.decodes and is_sized,
            self.chain.encodes and is_sized,
        )

    @cached_property
    def maxshape(self) -> Shape:
        return tuple(self.dataset.get_space().get_simple_extent_dims(True))

    def inside(self, corner: Corner, shape: Shape) -> Shape:
        """How much of a chunk lies within that shape."""
        return tuple(map(min, self.chunks, map(operator.sub, shape, corner)))

    def _run(self, jobs: Iterable[Callable[[], T]], threads: int, count: int) -> Iterator[T]:
        """Other threads may use h5py meanwhile, unless the ranks' order of calls depends on it."""
        file = self._store.file
        is_long = self.chain and count * self.chunk_bytes >= self._settings.job_bytes // 4
        is_free = is_long and self.chain.encodes and (file.team.size == 1 or file.mode == "r")
        return in_order(jobs, threads, stepping_out if is_free else nullcontext)

    def _plan(self, count: int, *, decoding: bool = False) -> tuple[int, int]:
        """How many threads code so many chunks, and how many chunks make one job."""
        settings, total = self._settings, count * self.chunk_bytes
        most = settings.job_bytes if self.chain else settings.request_bytes
        least = most // 8 if self.chain else most // 2
        # Starting threads takes as long as decoding a job.
        if count == 1 or total < (2 * most if decoding else 4 * least if self.chain else most):
            return 1, count
        threads = settings.threads or thread_count(self._store.file.team.size)
        threads = max(1, min(threads, 2 * settings.large_chunk_bytes // self.chunk_bytes))
        if self.chain and not self.chain.encodes:
            threads = 1
        return threads, max(1, min(most, max(least, total // (4 * threads))) // self.chunk_bytes)

    # Reading

    def read(self, cuts: Sequence[Cut], out: Array, share: float) -> None:
        """`share` is how many elements are wanted of a chunk, on average."""
        self._store.ways["streamed"] += 1
        self._read([(corner, where, out, taken) for corner, where, taken in cuts], share)

    def load(self, tiles: Iterable[Tile]) -> None:
        if not self.can_read:
            for tile in tiles:
                with self._store.during(expected=self.expected([*tile.chunks])):
                    self._read_by_hdf5(tile.low, tile.cells)
            return
        chunks = ((tile.cells, *each) for tile in tiles for each in tile.chunks.items())
        wanted = [(corner, self.whole, cells, index) for cells, corner, index in chunks]
        self._read(wanted, self.chunk_size)

    def expected(self, corners: list[Corner]) -> ExpectedChunks:
        """HDF5 applies filters one chunk at a time, but the chunks can be fetched together."""
        places = filter(None, self.directory.locate(self.dataset, corners))
        return ExpectedChunks(self._store.file, list(places), self._store.request_bytes)

    def _read(self, wanted: list[_Wanted], share: float) -> None:
        is_scant = len(wanted) >= 32 and share <= min(16, self.chunk_size / 8)
        # In a collective block, ranks that want small parts of the same chunks can exchange those.
        in_place = is_scant or (self._store.may_meet and 2 * share < self.chunk_size)
        places, found = self.directory.locate(self.dataset, [each[0] for each in wanted]), []
        for place, each in zip(places, wanted, strict=True):
            if place is None:
                each[2][each[3]] = self.fill[0]
            else:
                found.append((place, each))
        try:
            if found and self.chain:
                threads, each_job = self._plan(len(found), decoding=True)
                jobs = self._decoding(found, each_job, 4 * share < self.chunk_size)
                for _ in self._run(jobs, threads, len(found)):
                    pass
            elif any(place[1] != self.chunk_bytes for place, _ in found):
                raise damaged("it has no filter, and not its full size either")
            elif found and not in_place and self._read_straight(found):
                pass
            elif in_place or self.reads_in_place:
                self._read_in_place(found)
            elif found:
                self._read_unfiltered(found)
        except vfd.DamagedError as error:
            error.filename = error.filename or self._store.file.path
            raise

    def _decoding(
        self, found: list[tuple[Place, _Wanted]], each_job: int, is_sparse: bool
    ) -> Iterator[Callable[[], None]]:
        def decode(chunks: list[tuple[Encoded, _Wanted]]) -> None:
            for encoded, (corner, where, out, taken) in chunks:
                inside = self.inside(corner, self.shape)
                if is_sparse:
                    out[taken] = self.chain.decode_few(encoded, inside, where)
                else:
                    out[taken] = self.chain.decode(encoded, inside)[where]

        first = size = 0
        for stop, (place, _) in enumerate(found, 1):
            size += place[1]
            if size >= self._store.request_bytes or stop == len(found):
                places, wanted = zip(*found[first:stop], strict=True)
                chunks = list(zip(self._fetched(places), wanted, strict=True))
                for at in range(0, len(chunks), each_job):
                    yield partial(decode, chunks[at : at + each_job])
                first, size = stop, 0

    def _fetched(self, places: Sequence[Place]) -> list[Encoded]:
        if (size := max(place[1] for place in places)) > 2 * self.chunk_bytes + 4096:
            raise damaged(f"its {self.chunk_bytes} bytes are said to take {size}")
        return list(map(Encoded, [place[2] for place in places], fetch_packed(self._store, places)))

    def _read_straight(self, found: list[tuple[Place, _Wanted]]) -> bool:
        """Chunks that are whole rows of the result need no copy. False for any others."""
        out, rest = found[0][1][2], self.whole[1:]
        if out.shape[1:] != self.chunks[1:] or not out.flags.c_contiguous:
            return False
        row, addrs, sizes, offsets = self.chunk_bytes // self.chunks[0], [], [], []
        for place, (_, where, target, taken) in found:
            if not (
                target is out and is_regular(where) and where[0].step == 1 and where[1:] == rest
            ):
                return False
            addrs.append(place[0] + where[0].start * row)
            sizes.append((where[0].stop - where[0].start) * row)
            offsets.append(taken[0].start * row)
        fetch(self._store, addrs, sizes, offsets, out.reshape(-1).view(np.uint8))
        return True

    def _read_unfiltered(self, found: list[tuple[Place, _Wanted]]) -> None:
        """Of each chunk, only the rows from the first that is wanted to the last are fetched.

        A mere copy is quickest from the cache of the core that fetched it, so threads do not help.
        """
        size, most = self.chunk_bytes, max(1, self._store.request_bytes // 2 // self.chunk_bytes)
        row, room = size // self.chunks[0], np.empty(min(most, len(found)) * size, np.uint8)
        chunks = room.view(self._stored.cell).reshape(-1, *self.chunks)
        for first in range(0, len(found), most):
            addrs, sizes, offsets, some = [], [], [], found[first : first + most]
            for number, (place, (_, where, _, _)) in enumerate(some):
                rows = where[0]
                is_a_slice = type(rows) is slice
                low, high = (
                    (rows.start, rows.stop) if is_a_slice else (rows.flat[0], rows.flat[-1] + 1)
                )
                addrs.append(place[0] + int(low) * row)
                sizes.append(int(high - low) * row)
                offsets.append(number * size + int(low) * row)
            fetch(self._store, addrs, sizes, offsets, room)
            for chunk, (_, (_, where, out, taken)) in zip(chunks, some, strict=False):
                out[taken] = chunk[where]

    def _read_in_place(self, found: list[tuple[Place, _Wanted]]) -> None:
        moves = [(place[0], where, out[taken]) for place, (_, where, out, taken) in found]
        move_in_place(self._store, self.chunks, moves, writing=False)
        for (_, (_, _, out, taken)), (_, _, cells) in zip(found, moves, strict=True):
            if type(taken[0]) is np.ndarray:  # Those were not views.
                out[taken] = cells

    # Writing

    def write(self, drafts: Sequence[Draft]) -> None:
        if not drafts:
            return
        self._store.ways["streamed"] += 1
        corner, only = drafts[0]
        if len(drafts) == 1 and isinstance(only, np.ndarray) and not self.chain:
            (addr,) = self.directory.place(self.dataset, [corner], self.chunk_bytes)
            self._store.write_own(addr, np.ascontiguousarray(only).reshape(-1).view(np.uint8))
            return
        for corners, masks, sizes, data in self.encoded(drafts):
            if self.chain:
                addrs, _ = self.directory.replace(self.dataset, corners, sizes, masks)
            else:
                addrs = self.directory.place(self.dataset, corners, self.chunk_bytes)
            send(self._store, addrs, sizes, data)

    def encoded(
        self, drafts: Sequence[Draft]
    ) -> Iterator[tuple[list[Corner], list[int], list[int], Bytes]]:
        """Some chunks at a time: their corners, filter masks and sizes, and their stored bytes."""
        threads, each_job = self._plan(len(drafts))
        shape = (1 if self.chain else each_job, *self.chunks)
        # Jobs use these arrays in turn, since fresh memory costs more than copying into it.
        rooms = cycle([np.empty(shape, self._stored.cell) for _ in range(threads + (threads > 1))])

        def encode(
            some: Sequence[Draft], bases: dict[Corner, Encoded | Array], room: Array
        ) -> tuple[list[Corner], list[int], list[int], Bytes]:
            corners = [corner for corner, _ in some]
            if not self.chain:
                for (corner, changes), chunk in zip(some, room, strict=False):
                    if type(changes) is np.ndarray:
                        chunk[...] = changes
                    else:
                        self._build(corner, changes, bases.get(corner), chunk)
                data = room[: len(some)].reshape(-1).view(np.uint8)
                return corners, [0] * len(some), [self.chunk_bytes] * len(some), data
            masks, parts = [], []
            for corner, changes in some:
                encoded = None if isinstance(changes, np.ndarray) else changes[-1]
                if not isinstance(encoded, Encoded):
                    chunk = self._build(corner, changes, bases.get(corner), room[0])
                    encoded = self.chain.encode(chunk)
                masks.append(encoded.mask)
                part = np.frombuffer(encoded.data, np.uint8)
                parts.append(part.copy() if np.may_share_memory(part, room) else part)
            return corners, masks, [*map(len, parts)], np.concatenate(parts)

        shares = (drafts[at : at + each_job] for at in range(0, len(drafts), each_job))
        jobs = (partial(encode, some, self._bases(some), next(rooms)) for some in shares)
        return self._run(jobs, threads, len(drafts))

    def built(self, corner: Corner, changes: Sequence[Change]) -> Array:
        """A chunk with what the file has under its changes."""
        base = self._bases([(corner, changes)]).get(corner)
        return self._build(corner, changes, base, np.empty(self.chunks, self._stored.cell))

    def _bases(self, drafts: Sequence[Draft]) -> dict[Corner, Encoded | Array]:
        """What the file has of the chunks that are changed only in part."""
        corners = [
            corner
            for corner, changes in drafts
            if type(changes) is not np.ndarray and not self._is_whole(corner, changes)
        ]
        places = self.directory.locate(self.dataset, corners) if corners else []
        found = {corner: place for corner, place in zip(corners, places, strict=True) if place}
        if not self.chain.decodes:
            empty = partial(np.empty, self.chunks, self._stored.cell)
            return {corner: self._read_by_hdf5(corner, empty()) for corner in found}
        return dict(zip(found, self._fetched([*found.values()]), strict=True)) if found else {}

    def _is_whole(self, corner: Corner, changes: Iterable[Change]) -> bool:
        inside = self.inside(corner, self.shape)
        return any(isinstance(change, Encoded) or change.covers(inside) for change in changes)

    def _read_by_hdf5(self, corner: Corner, cells: Array) -> Array:
        """Fill a box of whole chunks."""
        cells[...] = self.fill[0]
        inside = tuple(map(min, cells.shape, map(operator.sub, self.shape, corner)))
        in_file, in_memory = self.dataset.get_space(), h5s.create_simple(cells.shape)
        in_file.select_hyperslab(corner, inside)
        in_memory.select_hyperslab((0,) * len(corner), inside)
        h5d.DatasetID.read(self.dataset, in_memory, in_file, cells, self._stored.id)
        return cells

    def _build(
        self,
        corner: Corner,
        changes: Array | Sequence[Change],
        base: Encoded | Array | None,
        chunk: Array,
    ) -> Array:
        """With codecs, this may run on any thread."""
        if isinstance(changes, np.ndarray):
            base, changes = changes, ()
        first = changes[0] if changes else None
        if base is None and not (isinstance(first, Patch) and first.covers(self.chunks)):
            base = self.fill
        for change in changes if base is None else (base, *changes):
            if isinstance(change, Patch):
                change.apply(chunk)
            elif isinstance(change, Encoded):
                chunk[...] = self.chain.decode(change, self.inside(corner, self.shape))
            else:
                chunk[...] = change
        return chunk
