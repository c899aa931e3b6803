"""The chunks that this process holds: cached, changed, or waiting for other ranks.

Neighbouring chunks are held as one array, a *tile*, so that a row of them is a single copy.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  (See the end of this module.)
import logging  # noqa: F401
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from typing import Protocol

import numpy as np

from .._bridge.guard import call, phil, stepping_out
from .._bridge.types import Array, Corner, Dtype, Shape, SpaceId, TypeId
from .._store.store import Store
from .cut import Index, Patch
from .encode import Encoded

Change = Patch | Encoded
# What it takes to list a held chunk, however few bytes it has.
LEAST_WEIGHT = 256


class Holder(Protocol):
    """One chunked dataset."""

    turn: Turn
    tiles: dict[Corner, Tile]  # By each of their chunks.
    handles: int
    cache: Cache

    def is_empty(self) -> bool:
        """Whether it has no chunk in the file. Asking also has HDF5 write those that it holds."""

    def settle(self, *tiles: Tile) -> None:
        """Write the changed chunks of those tiles, or of all."""

    def forget(self, *tiles: Tile) -> None:
        """Settle and drop those tiles. With none, drop all that is known of the dataset."""


class Waiting(Protocol):
    """A rank's writes to one dataset that can land only when the ranks meet."""

    def changes(self, corner: Corner) -> list[Change]: ...

    def read(self, in_memory: SpaceId, in_file: SpaceId, array: Array, kind: TypeId | None) -> None:
        """As `DatasetID.read`, for a call that HDF5 makes."""


class Turn:
    """Lets one thread at a time work on a dataset. One that waits lets go of h5py's lock."""

    def __init__(self) -> None:
        self._lock, self.depth = threading.RLock(), 0

    def try_to(self, work: Callable[[], None]) -> bool:
        """Do it now, unless another thread has the turn."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            with self:
                work()
        finally:
            self._lock.release()
        return True

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            with stepping_out():
                self._lock.acquire()
        self.depth += 1

    def __exit__(self, *details: object) -> None:
        self.depth -= 1
        self._lock.release()


class Tile:
    def __init__(
        self, holder: Holder, low: Corner, high: Corner, chunks: Shape, cell: Dtype
    ) -> None:
        self.holder, self.low, self.high = holder, low, high
        self.cells = np.empty([b - a for a, b in zip(low, high, strict=True)], cell)
        starts = list(map(range, low, high, chunks))
        spans = [[slice(at - x[0], at - x[0] + x.step) for at in x] for x in starts]
        # Each chunk's index into `cells`.
        self.chunks: dict[Corner, Index] = dict(zip(product(*starts), product(*spans), strict=True))
        self.changed: set[Corner] = set()
        self.changed_rows = range(0)  # Along the dataset's axis 0. All changes lie within them.
        self.rows: Array | None = None  # The same values, if they are whole rows of the dataset.

    def note_rows(self, first: int, last: int) -> None:
        rows = self.changed_rows or range(first, first)
        self.changed_rows = range(min(rows.start, first), max(rows.stop, last + 1))

    def chunk(self, corner: Corner) -> Array:
        return self.cells[self.chunks[corner]]


class Cache:
    """Tiles, from the least recently used on. The limit is at least `share` a dataset."""

    def __init__(self, least: int, share: int = 0) -> None:
        self.least, self._share, self._used = least, share, 0
        self.tiles = OrderedDict[Tile, None]()
        self.users: set[Holder] = set()

    def make_room(self, size: int) -> None:
        limit = max(self.least, self._share * len(self.users))
        busy = 0  # Another thread's tiles stay.
        while self._used + size > limit and busy < len(self.tiles):
            tile = next(iter(self.tiles))
            if not tile.holder.turn.try_to(partial(tile.holder.forget, tile)):
                self.tiles.move_to_end(tile)
                busy += 1

    def add(self, tile: Tile) -> None:
        self.tiles[tile] = None
        self._used += _weight(tile)
        self.users.add(tile.holder)
        tile.holder.tiles.update(dict.fromkeys(tile.chunks, tile))

    def remove(self, tile: Tile) -> None:
        del self.tiles[tile]
        self._used -= _weight(tile)
        for corner in tile.chunks:
            del tile.holder.tiles[corner]
        if not tile.holder.tiles:
            self.users.discard(tile.holder)


def _weight(tile: Tile) -> int:
    return max(tile.cells.nbytes, LEAST_WEIGHT * len(tile.chunks))


class Holdings:
    """All that is held of one file. Datasets are known by their addresses."""

    def __init__(self, store: Store) -> None:
        self._store, settings = store, store.settings
        self.cache = Cache(settings.cache_bytes, settings.cache_bytes // 4)
        self.datasets: dict[int, Holder] = {}
        self.waiting: dict[int, Waiting] = {}
        # A program that has any identifier of the file can reach every chunk unseen.
        self.is_exposed = False
        # A forked child may write any unfiltered dataset that had chunks at the fork.
        self.has_forked, self.unknown_to_children = False, set[int]()
        self.settling = Turn()

    def settle(self, *, forgetting: bool = False) -> None:
        """From then on, until h5py's lock is let go, nothing is unwritten or half written."""
        if not self.datasets:
            return
        with self.settling, ExitStack() as turns:
            done: set[Holder] = set()
            while others := [each for each in self.datasets.values() if each not in done]:
                for holder in others:
                    turns.enter_context(holder.turn)
                    holder.forget() if forgetting else holder.settle()
                    done.add(holder)

    def forget(self, address: int) -> None:
        if holder := self.datasets.get(address):
            with holder.turn:
                holder.forget()

    def expose(self) -> None:
        self.is_exposed = True
        self.settle(forgetting=True)

    def lend(self) -> None:
        self.has_forked, self.unknown_to_children = True, set()
        self.settle(forgetting=True)
        self.unknown_to_children = {at for at, each in self.datasets.items() if each.is_empty()}

    def let_go(self, address: int) -> None:
        """A dataset's last handle has gone. A reader's chunks stay, since it may well be back."""
        if self._store.file.mode == "r" and self.datasets[address].cache is self.cache:
            self.datasets[address] = self.datasets.pop(address)
            if len(self.datasets) <= self._store.settings.idle_datasets:
                return
            address = next(at for at, holder in self.datasets.items() if not holder.handles)
        holder = self.datasets[address]
        if holder.turn.try_to(holder.forget) and not holder.handles:
            self.datasets.pop(address, None)

    def clear(self) -> None:
        for holder in self.datasets.values():
            holder.tiles.clear()
        self.datasets.clear()
        self.cache.tiles.clear()
        self.cache = Cache(self.cache.least, self.cache.least // 4)


_holdings: dict[Store, Holdings] = {}


def holdings_of(store: Store) -> Holdings:
    if (holdings := _holdings.get(store)) is None:
        holdings = Holdings(store)
        if not store.file.closed:
            _holdings[store] = holdings
            store.after_close.append(lambda: _holdings.pop(store).clear())
    return holdings


def settle_every_file() -> None:
    """Before HDF5 makes a call that links may lead anywhere."""
    for store, holdings in list(_holdings.items()):
        if store.file.mode != "r":
            holdings.settle(forgetting=True)


def _before_fork() -> None:
    """h5py's lock stays taken through the fork, so that no other thread can hold anything anew."""
    phil.acquire()
    for store, holdings in list(_holdings.items()):
        if store.file.mode != "r" and not store.file.inherited:
            with suppress(Exception):  # The file's next call raises it.
                call(None, holdings.lend)


def _in_the_child() -> None:
    for holdings in _holdings.values():
        holdings.settling = Turn()
        for holder in holdings.datasets.values():
            holder.turn = Turn()
    phil.release()


# A fork runs the hooks that were registered last first. So it waits for h5py's lock before it takes
# those of thread pools and of logging, which the thread that holds h5py's lock may need.
os.register_at_fork(before=_before_fork, after_in_parent=phil.release, after_in_child=_in_the_child)
