"""The stores of this process: a file that is opened twice, or through a link, has only one."""

from __future__ import annotations

import os
from contextlib import suppress

import vfd

from .store import Store, innermost

# For each store, what identifies its file. That is None if the store is not to be shared.
_open_stores: dict[Store, object] = {}


def identity(path: str, driver: vfd.Driver | None) -> object:
    local = path if driver is None else driver.local_path(path)
    if local is not None:
        with suppress(OSError):
            info = os.stat(local)
            return info.st_dev, info.st_ino
    return type(innermost(driver)), os.path.abspath(path)


def find(path: str, driver: vfd.Driver | None, *, writing: bool) -> Store | None:
    """Readers with different drivers stay apart, so that each gets the one it asked for."""
    wanted = identity(path, driver)
    for store, known in _open_stores.items():
        same_driver = driver is None or driver == store.file.driver
        if known == wanted and (writing or same_driver or store.file.mode != "r"):
            return store
    return None


def remember(store: Store, *, shared: bool) -> None:
    """A store with a journal is not shared, since each of its readers sees its own commit."""
    file = store.file
    _open_stores[store] = identity(file.path, file.driver) if shared and not file.journal else None
    store.after_close.append(lambda: _open_stores.pop(store))


def open_names() -> set[str]:
    return {os.path.basename(store.file.path) for store in _open_stores}
