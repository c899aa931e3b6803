"""The other files to which external links and virtual datasets lead."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Literal, TypeVar

from h5py import h5f

import vfd

from .._bridge import files
from .._bridge.format import read_superblock
from .._bridge.guard import call
from .._bridge.types import PropertyList
from .._store import sharing, watching
from .._store.serial import LinkedStore, SerialStore, StockStore, SwmrSourceStore, is_ordinary
from .._store.store import Ending, Store
from .._values.hold import holdings_of

S = TypeVar("S", bound=Store)
Journal = bool | Literal["sync"]
# By a file's real path: its driver, and the version that a reader first found there.
Pins = dict[str, tuple[vfd.Driver, Hashable]]


class Links:
    """A reader sees one commit of each journalled file that it reaches, until it is refreshed.

    A writer that can take its changes back gives each a journal, and commits those with its own.
    """

    def __init__(self, *, locking: bool, journal: Journal, pins: Pins, joins: bool = False) -> None:
        self._locking, self._journal, self.pins = locking, journal, dict(pins)
        # To a stock program, a file that it has opened and one that a link leads to are one.
        self.joins = joins
        self.journalled: list[LinkedStore] = []

    def store_of(self, path: str, driver: vfd.Driver | None, writing: bool) -> Store:
        if store := sharing.find(path, driver, writing=writing):
            return store
        if writing:
            return self._store_for_writing(path, driver)
        if pin := self.pins.get(os.path.realpath(path)):
            return sharing.find_reader(path, *pin, journal=True) or self._following(
                vfd.open(path, driver=pin[0], journal=True, version=pin[1])
            )
        store = sharing.find_as_stock(path, driver, writing=False) if self.joins else None
        file = store.file if store else vfd.open(path, driver=driver, journal=bool(self._journal))
        if file.journal:
            self.pins[os.path.realpath(path)] = file.driver, file.version
            return store or self._following(file)
        if is_ordinary(file) and read_superblock(file).has_swmr_writer:
            return linked(SwmrSourceStore, file, shared=False)
        return sharing.twin_of(file) or linked(SerialStore, file, shared=True)

    def _following(self, file: vfd.File) -> Store:
        if not self.joins:
            return linked(SerialStore, file, shared=True)
        store = linked(StockStore, file, shared=True)
        store.begin_reading(locking=False)
        return store

    def _store_for_writing(self, path: str, driver: vfd.Driver | None) -> Store:
        watching.take(path, "w")
        open_ = partial(vfd.open, path, "r+", driver=driver, locking=self._locking)
        if self._journal:
            with suppress(vfd.OptionError, PermissionError):
                store = linked(LinkedStore, open_(journal=self._journal), shared=True)
                self.journalled.append(store)
                store.after_close.append(partial(self.journalled.remove, store))
                return store
        plain = linked(SerialStore, open_(), shared=True)
        if self._journal:
            text = f"the linked file {path!r} can have no journal, so writes to it are not atomic"
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        return plain

    def commit(self, access_list: Callable[[], PropertyList], sync: bool) -> None:
        """Inside the guard. HDF5 flushes a file only through an identifier of that file."""
        for store in list(self.journalled):
            holdings_of(store).settle()
            file_id = h5f.open(os.fsencode(store.absolute_path), h5f.ACC_RDWR, fapl=access_list())
            try:
                store.flush_all(partial(h5f.flush, file_id), sync)
            finally:
                file_id.close()

    def roll_back(self) -> None:
        """Inside the guard, once the writer's own objects are closed."""
        for store in list(self.journalled):
            if store.openings_by_name <= 0:  # Else such an opening decides.
                store.attempt(partial(holdings_of(store).settle, forgetting=True))
                files.close_everything(store)
        self.let_go(Ending(vfd.File.abort))

    def let_go(self, ending: Ending) -> None:
        with ExitStack() as afterwards:
            for store in self.journalled:
                afterwards.callback(store.let_go, ending)

    def are_outdated(self) -> bool:
        return any(is_outdated(path, *pin, journal=True) for path, pin in self.pins.items())


def is_outdated(path: str, driver: vfd.Driver, version: Hashable, *, journal: bool) -> bool:
    """A file that cannot be opened so is left for HDF5 to report."""
    with suppress(OSError, vfd.OptionError), vfd.open(path, driver=driver, journal=journal) as now:
        return now.version != version
    return True


def linked(kind: type[S], file: vfd.File, *, shared: bool) -> S:
    """A store for a file that only HDF5 holds open."""
    try:
        store = kind(file)
        if file.mode != "r":
            store.check_superblock()
    except BaseException:
        with suppress(Exception):
            file.abort()
        raise
    sharing.remember(store, shared=shared)
    file.at_exit(lambda error: call(None, close_in_hdf5, store))
    return store


def close_in_hdf5(store: Store) -> None:
    holdings_of(store).settle()
    files.close_everything(store)
