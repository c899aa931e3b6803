"""The stores of this process: a file that is opened twice, or through a link, has only one.

A writer's store serves every later opening. Readers share one only if they show the same version.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Hashable
from contextlib import suppress

import vfd

from .serial import StockStore
from .store import Store, innermost

# For each store, what identifies its file. That is None if the store is not to be shared.
_open_stores: dict[Store, object] = {}
# For each writer that was open at a fork: a byte that children see, set once it has been closed.
_closed_flags: dict[Store, mmap.mmap] = {}


def identity(path: str, driver: vfd.Driver | None) -> object:
    local = path if driver is None else driver.local_path(path)
    if local is not None:
        with suppress(OSError):
            info = os.stat(local)
            return info.st_dev, info.st_ino
    return type(innermost(driver)), os.path.abspath(path)


def _identity_now(store: Store, known: object) -> object:
    """Mode w with a journal puts another file at the path, at its first commit."""
    if known is not None and store.file.journal and store.file.mode == "w":
        return identity(store.absolute_path, store.file.driver)
    return known


def _stores_of(path: str, driver: vfd.Driver | None) -> list[Store]:
    wanted = identity(path, driver) if _open_stores else None
    found = [each[0] for each in list(_open_stores.items()) if _identity_now(*each) == wanted]
    return [store for store in found if store not in _closed_flags or not _closed_flags[store][0]]


def is_open(path: str, kind: type[Store]) -> bool:
    return any(isinstance(store, kind) for store in _stores_of(path, None))


def find_as_stock(path: str, driver: vfd.Driver | None, *, writing: bool) -> Store | None:
    """To stock h5py a file that is open twice is one, and programs mix what the two openings show.

    So a reader joins one that follows a journal, unless this process has written the file since.
    """
    if store := find(path, driver, writing=writing):
        return store
    for store in reversed(_stores_of(path, driver)):
        if isinstance(store, StockStore) and store.file.journal:
            store.may_be_joined &= not writing
            with suppress(vfd.DamagedError):  # It has lost its commit.
                if store.may_be_joined and store.file.read(0, 1):
                    return _shared(store)
    return None


def find(path: str, driver: vfd.Driver | None, *, writing: bool) -> Store | None:
    """A writer's store. For a writer also a plain reader's, which HDF5 then refuses."""
    for store in _stores_of(path, driver):
        if store.file.mode != "r" or (writing and not store.file.journal):
            return _shared(store)
    return None


def find_reader(
    path: str, driver: vfd.Driver | None, version: Hashable, *, journal: bool
) -> Store | None:
    """Readers with different drivers stay apart, so that each gets the one it asked for."""
    for store in _stores_of(path, driver):
        file = store.file
        suits = file.mode == "r" and driver in (None, file.driver) and (file.journal or not journal)
        if suits and file.version == version:
            return _shared(store)
    return None


def twin_of(file: vfd.File) -> Store | None:
    """The store that can stand for a reader that has just been opened, which is then closed."""
    if file.mode != "r" or file.journal:  # One that follows a journal keeps its own place in it.
        return None
    if store := find_reader(file.path, file.driver, file.version, journal=False):
        file.close()
    return store


def _shared(store: Store) -> Store:
    store.was_shared = True
    return store


def remember(store: Store, *, shared: bool) -> None:
    _open_stores[store] = identity(store.file.path, store.file.driver) if shared else None
    store.after_close.append(lambda: _forget(store))


def _forget(store: Store) -> None:
    del _open_stores[store]
    if (flag := _closed_flags.pop(store, None)) is not None and not store.file.inherited:
        flag[0] = 1


def open_names() -> set[str]:
    return {os.path.basename(store.file.path) for store in _open_stores}


def _before_fork() -> None:
    for store in list(_open_stores):
        if store.file.mode != "r" and store not in _closed_flags:
            _closed_flags[store] = mmap.mmap(-1, 1)


os.register_at_fork(before=_before_fork)
