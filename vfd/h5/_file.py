"""`vfd.h5.File`: opening, flushing and closing."""

from __future__ import annotations

import io
import os
import warnings
import weakref
from contextlib import suppress
from functools import cache, partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, cast

import h5py
from h5py._objects import phil

from vfd._driver.driver import Driver
from vfd._driver.registry import get_driver
from vfd._errors import OptionError
from vfd._file.opening import Path, named
from vfd._file.opening import open as open_file
from vfd._ranks.team import together

from . import _callbacks, _objects, _parallel_objects, _sharing
from ._guard import call, guarded
from ._parallel_store import ParallelStore
from ._session import Session
from ._store import Store

if TYPE_CHECKING:
    from mpi4py import MPI

_CACHE_KEYWORDS = ("rdcc_nbytes", "rdcc_nslots", "rdcc_w0")


def _configure(access_list: Any, configure: Any) -> None:
    _callbacks.use_on(access_list)
    configure(access_list)


h5py.register_driver("vfd", _configure)


class File(_objects.Group, h5py.File):
    """An `h5py.File` on any driver. With `comm`, several ranks share it, as in parallel h5py."""

    def __init__(
        self,
        path: Path,
        mode: str = "r",
        *,
        driver: Driver | str | None = None,
        comm: MPI.Intracomm | None = None,
        staged: bool = False,
        **keywords: Any,
    ) -> None:
        with together(comm) as team:
            parallel = team.size > 1 and mode != "r"
            locking = _locking(keywords.pop("locking", None))
            if "info" in keywords and driver in (None, "mpio"):  # Parallel h5py's name for hints.
                driver = get_driver("mpio", hints=keywords.pop("info") or None)
            name, driver = os.fsdecode(path), named(driver)
            _check_keywords(mode, keywords, parallel=parallel)
        shared = comm is None and not staged
        with phil:
            store = _sharing.find(name, driver, writing=mode != "r") if shared else None
            if store is None:
                how = {"driver": driver, "comm": comm, "staged": staged, "locking": locking}
                file = call(None, open_file, name, mode, **how)
                store = ParallelStore(file) if parallel else Store(file)
                if shared:
                    _sharing.remember(store)
                mode = "w" if file.mode in ("w", "x") or (mode, file.eoa) == ("a", 0) else mode
            classes = _objects.CLASSES | {h5py.File: File}
            if parallel:
                classes = _parallel_objects.CLASSES | {h5py.File: _parallel(File)}
                self.__class__ = _parallel(cast(type, type(self)))
            self._session = Session(store, driver, classes, locking=locking)
            self._session.chooses_cache = not parallel and not _sets_cache(keywords)
            self._start(name, mode, keywords)

    def _start(self, path: str, mode: str, keywords: dict[str, Any]) -> None:
        session, store = self._session, self._session.store

        def start() -> None:
            # Where opening fails, h5py's own mode a would go on to create.
            user_block = keywords.pop("userblock_size", None) if mode == "a" else None
            how = "r+" if mode == "a" else mode
            h5py.File.__init__(self, path, how, "vfd", configure=store.configure, **keywords)
            if user_block not in (None, self.userblock_size):
                raise ValueError(f"the file's user block has {self.userblock_size} bytes")

        try:
            with store.file._team.step("opening the HDF5 file"):
                call(session, start)
            call(session, store.opened, self.id)
        except BaseException as error:
            with suppress(Exception):
                session.close(self._close_ids, error, publish=False)
            raise
        session.file = weakref.ref(self)
        session.opened()

    def _close_ids(self) -> None:
        if hasattr(self, "_id"):
            h5py.File.close(self)

    @property
    def attrs(self) -> Any:
        return self["/"].attrs

    @property
    def driver(self) -> str:
        """The name of the vfd driver."""
        return (_callbacks.store_of(self.id) or self._session.store).file.driver.name

    @property
    def atomic(self) -> bool:
        """Parallel h5py's switch. Its usual purpose, reading what others wrote, needs none here."""
        return False

    @atomic.setter
    def atomic(self, value: bool) -> None:
        if value:
            text = "atomic mode is ignored: after a barrier, ranks see each other's writes anyway"
            warnings.warn(text, RuntimeWarning, stacklevel=2)

    @property
    def swmr_mode(self) -> bool:
        return False

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        _check_keywords("r", {"swmr": value}, parallel=False)

    def flush(self, *, sync: bool = False) -> None:
        """Write out what HDF5 holds, and with `sync` make it stable. Collective."""
        session = self._session
        if self.id and session.owns(self.id):
            call(session, session.store.flush_all, partial(h5py.File.flush, self), sync)
        else:
            guarded(h5py.File.flush)(self)

    def commit(self) -> None:
        """Close a staged file and put it in its place."""
        if not self.id:
            raise ValueError("the file is closed")
        if not self._session.store.file._staged:
            raise io.UnsupportedOperation("only a file opened with staged=True has a commit")
        self._close(None, publish=True)

    def close(self) -> None:
        """Close the file and its objects. A staged file is discarded."""
        self._close(None, publish=False)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(error, publish=error is None and self._session.store.file._staged)

    def _close(self, error: BaseException | None, *, publish: bool) -> None:
        with phil:
            if self.id and self._session.owns(self.id):
                self._session.close(self._close_ids, error, publish=publish)
            elif self.id:
                call(self._session, self._close_ids)


@cache
def _parallel(kind: type) -> type[File]:
    """The class of a parallel writer's file, also for a program's own subclass."""
    return type(kind.__name__, (kind, _parallel_objects.Group), {"__module__": kind.__module__})


def _locking(value: object) -> bool:
    choices = {"none": True, "true": True, "best-effort": True, "false": False}
    if str(value).lower() not in choices:
        raise OptionError(f"locking must be True, False or 'best-effort', not {value!r}")
    return choices[str(value).lower()]


def _sets_cache(keywords: dict[str, Any]) -> bool:
    return any(keywords.get(name) is not None for name in _CACHE_KEYWORDS)


def _check_keywords(mode: str, keywords: dict[str, Any], *, parallel: bool) -> None:
    if keywords.get("swmr"):
        raise OptionError("SWMR is not supported; open the file with stock h5py for that")
    if parallel and (keywords.get("rdcc_nbytes") or keywords.get("page_buf_size")):
        raise OptionError(
            "a chunk cache or page buffer would hide other ranks' writes; "
            "leave out rdcc_nbytes and page_buf_size"
        )
    if keywords and mode in ("w", "w-", "x", "a"):
        # h5py finds a bad keyword too late to spare the old file, so it tries one in memory first.
        name = os.path.join(os.devnull, "rehearsal")
        h5py.File(name, mode, "core", backing_store=False, **keywords).close()
