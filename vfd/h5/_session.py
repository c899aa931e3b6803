"""One opening of an HDF5 file. Every object reached from it carries the session."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from h5py import h5f, h5i

from vfd._driver.driver import Driver
from vfd._ranks import exit as _exit

from . import _callbacks
from ._guard import call
from ._sharing import release
from ._store import Store


class Session:
    def __init__(
        self, store: Store, driver: Driver | None, classes: dict[type, type], *, locking: bool
    ) -> None:
        self.store, self.driver, self.locking = store, driver, locking
        self.opening = True
        # The file object that was opened, while it lives. Objects are in it, unless a link led on.
        self.file: Callable[[], Any] = lambda: None
        self.follows_links = False
        # Whether the caller left the chunk cache to us.
        self.chooses_cache = True
        # Our class for each of h5py's.
        self._classes = classes
        # A collective close cannot be left to the last object that happens to be dropped.
        self._holds_store = True
        store.users += 1

    def opened(self) -> None:
        self.opening = False
        collective = self.store.file._team.comm is not None
        if not collective:
            self.let_go()
        self.store.last_session = self
        _exit.register(self, self._at_exit, uses_mpi=collective)

    def let_go(self) -> None:
        if self._holds_store:
            self._holds_store = False
            release(self.store)

    def run(self, method: Callable[..., Any], owner: object, arguments: Any, keywords: Any) -> Any:
        store = self.store
        # Inside a collective block, a failure waits for the end, where all ranks hear of it.
        if store.users and not store.blocks:
            store.require_sound()
        store.at_boundary()
        try:
            return self.adopt(method(owner, *arguments, **keywords))
        finally:
            store.at_boundary()

    def adopt(self, thing: Any) -> Any:
        """h5py builds its own classes: make what it returns one of ours."""
        if (ours := self._classes.get(type(thing))) is not None:
            thing.__class__ = ours
            thing._session = self
        return thing

    def owns(self, file_id: Any) -> bool:
        """False for another file that a link led to."""
        return _callbacks.store_of(file_id) is self.store

    def close(
        self, close_ids: Callable[[], None], error: BaseException | None, *, publish: bool
    ) -> None:
        store = self.store

        def close() -> None:
            store.leaving, store.publish = error, publish
            try:
                with store.closing():
                    close_ids()
            finally:
                try:
                    self.let_go()
                finally:
                    store.leaving, store.publish = None, False
                    if not store.users:
                        _exit.unregister(self)
            if error is None and (store.users or store.untold):
                store.require_sound()

        call(self, close)

    def close_every_id(self) -> None:
        """Close all that is open in the file, whoever opened it."""
        for kinds in (
            h5f.OBJ_DATASET | h5f.OBJ_GROUP | h5f.OBJ_ATTR,
            h5f.OBJ_DATATYPE,
            h5f.OBJ_FILE,
        ):
            for found in h5f.get_obj_ids(h5f.OBJ_ALL, kinds):
                stored = kinds != h5f.OBJ_DATATYPE or found.committed()
                if stored and self.owns(h5i.get_file_id(found)):
                    while found.valid:
                        h5i.dec_ref(found)

    def _at_exit(self, error: BaseException | None) -> None:
        """HDF5's own exit handler would call the driver after Python has gone."""
        if self.store.users:
            self.close(self.close_every_id, error, publish=False)

    def __del__(self) -> None:
        _exit.unregister(self)
