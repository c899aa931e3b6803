"""The other files to which external links and virtual datasets lead."""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import suppress

import vfd

from .._bridge import files
from .._bridge.guard import call
from .._store import sharing
from .._store.store import Store
from .._values.hold import holdings_of

# By a file's real path: its driver, and the version that a reader first found there.
Pins = dict[str, tuple[vfd.Driver, Hashable]]


class Links:
    """A reader sees one commit of each journalled file that it reaches, until it is refreshed."""

    def __init__(self, *, locking: bool, journal: bool, pins: Pins) -> None:
        self._locking, self._journal, self.pins = locking, journal, dict(pins)

    def store_of(self, path: str, driver: vfd.Driver | None, writing: bool) -> Store:
        if store := sharing.find(path, driver, writing=writing):
            return store
        if writing:
            file = vfd.open(path, "r+", driver=driver, locking=self._locking)
            return linked(Store, file, shared=True)
        if pin := self.pins.get(os.path.realpath(path)):
            return sharing.find_reader(path, *pin, journal=True) or linked(
                Store, vfd.open(path, driver=pin[0], journal=True, version=pin[1]), shared=True
            )
        file = vfd.open(path, driver=driver, journal=self._journal)
        if file.journal:
            self.pins[os.path.realpath(path)] = file.driver, file.version
        return sharing.twin_of(file) or linked(Store, file, shared=True)

    def are_outdated(self) -> bool:
        return any(is_outdated(path, *pin, journal=True) for path, pin in self.pins.items())


def is_outdated(path: str, driver: vfd.Driver, version: Hashable, *, journal: bool) -> bool:
    """A file that cannot be opened so is left for HDF5 to report."""
    with suppress(OSError, vfd.OptionError), vfd.open(path, driver=driver, journal=journal) as now:
        return now.version != version
    return True


def linked(kind: type[Store], file: vfd.File, *, shared: bool) -> Store:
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

    def close() -> None:
        holdings_of(store).settle()
        files.close_everything(store)

    file.at_exit(lambda error: call(None, close))
    return store
