"""The stores of this process: a file that is opened twice, or through a link, has one."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from vfd._driver.driver import Driver
from vfd._file import opening as _opening

from ._guard import state
from ._store import Store

if TYPE_CHECKING:
    from ._session import Session

_open_stores: dict[Store, object] = {}


def _identity(path: str, driver: Driver | None) -> object:
    local = path if driver is None else driver.local_path(path)
    if local is not None:
        with suppress(OSError):
            info = os.stat(local)
            return info.st_dev, info.st_ino
    return type(driver and driver._core()), os.path.abspath(path)


def find(path: str, driver: Driver | None, *, writing: bool) -> Store | None:
    """Readers with different drivers stay apart, so that each gets the one it asked for."""
    identity = _identity(path, driver)
    for store, known in _open_stores.items():
        alike = driver is None or driver == store.file.driver
        if known == identity and (writing or alike or store.file.mode != "r"):
            return store
    return None


def remember(store: Store) -> None:
    _open_stores[store] = _identity(store.file.path, store.file.driver)


def release(store: Store) -> None:
    store.users -= 1
    if not store.users:
        _open_stores.pop(store, None)
        store.last_session = None
        store.close()


def open_linked(path: str, writing: bool, session: Session | None) -> Store | None:
    """A file that an external link or a virtual dataset names. HDF5 tries several folders."""
    name = os.path.basename(path)
    state.sought.setdefault(name, None)
    if session is not None:
        session.follows_links = True
    if writing and session is not None and session.store.file._team.size > 1:
        raise NotImplementedError(
            f"{path!r} is reached through a link or a virtual dataset, which a parallel writer "
            "cannot follow; open this file with mode r, or open that one by itself"
        )
    failure = None
    for driver in (session.driver, None) if session and session.driver else (None,):
        try:
            store = find(path, driver, writing=writing)
            if store is None:
                locking = session is None or session.locking
                file = _opening.open(path, "r+" if writing else "r", driver=driver, locking=locking)
                remember(store := Store(file))
            return store
        except (FileNotFoundError, NotADirectoryError) as error:
            state.sought[name] = error
        except Exception as error:
            failure = error
    if failure is not None:
        raise failure
    return None


def unopened_source() -> BaseException | None:
    """Why a file that HDF5 asked for during this call is not open now, if one is not."""
    opened = {os.path.basename(store.file.path) for store in _open_stores}
    for name, error in state.sought.items():
        if name not in opened:
            return error or OSError(f"{name!r} does not hold the source of this virtual dataset")
    return None
