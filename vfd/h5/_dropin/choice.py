"""Whether a file that the program opens with no communicator goes through vfd, or stays stock."""

from __future__ import annotations

import errno
import os
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from h5py import h5f

import vfd

from .._bridge.format import Superblock, superblock_at
from .._bridge.guard import phil, state
from .._bridge.types import Anything
from .._core.file_object import is_file_object
from .._core.options import Options
from .._file import File
from .._store import sharing, watching
from .._store.serial import StockStore
from .._store.store import Store
from .drivers import serial_driver_for
from .dropped import warn_if_dropped
from .serial import SerialFile, SerialOptions
from .settings import settings

T = TypeVar("T")

_MODES = ("r", "r+", "w", "w-", "x", "a")

# The ordinary files that stock h5py was given, and may still have open.
_given_to_stock: set[object] = set()
_is_in_stock_h5py = False


class Call(NamedTuple):
    """The arguments of `h5py.File`."""

    path: Anything
    mode: str
    driver: str | None
    keywords: dict[str, Anything]


class Stock(NamedTuple):
    why: str | None = None  # Why it can have no journal. None if it stores nothing, or will fail.


class Ours(NamedTuple):
    kind: type
    options: Options


def choose(call: Call) -> Stock | Ours:
    path, mode, driver, keywords = call
    if is_file_object(path):
        return Stock("it is a file object")
    if (driver := driver or os.environ.get("HDF5_DRIVER") or "sec2") != "sec2":
        is_stored = driver != "core" or keywords.get("backing_store", True)
        return Stock(f"it is on HDF5's {driver} driver" if is_stored else None)
    if not isinstance(path, str | bytes | os.PathLike) or mode not in _MODES:
        return Stock()
    if "://" in (path := os.fsdecode(path)) or "\0" in path:
        return Stock("its name looks like a URL")
    if sharing.is_open(path, Store if settings.takes_serial_files else StockStore):
        return _ours(call, path)  # HDF5 must see that it is one file.
    if not settings.takes_serial_files:
        return _ours(call, path) if _is_special(path) else Stock()
    if (why := _beyond_vfd(call, path)) is None or _is_special(path):
        return _ours(call, path)
    _given_to_stock.add(os.path.realpath(path))
    return Stock(why)


def _beyond_vfd(call: Call, path: str) -> str | None:
    """For an ordinary file. What is bound to fail is left to h5py too, for its own error."""
    mode, exists = call.mode, os.path.exists(path)
    folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path) or os.curdir
    may_create = os.access(folder, os.W_OK | os.X_OK, effective_ids=True)
    if exists:
        needs = os.R_OK if mode == "r" else os.R_OK | os.W_OK
        opens = os.path.isfile(path) and os.access(path, needs, effective_ids=True)
        if not opens or mode in ("x", "w-"):
            return "it is not an ordinary file"
    elif mode in ("r", "r+") or not (may_create and os.path.isdir(folder)):
        return "it does not exist"
    if _is_open_in_stock_h5py(path):
        return "stock h5py has it open already"
    superblock = superblock_at(path) if exists and mode != "w" else Superblock()
    if superblock.has_writer:
        return "another writer has marked it"
    if superblock.old_driver_block:
        return "another of HDF5's drivers wrote it"
    if settings.journal:
        return None if mode == "r" or may_create else "its folder is read-only"
    if call.keywords.get("page_buf_size") or (call.keywords.get("swmr") and mode == "r"):
        return "it needs HDF5's own page buffer or SWMR"
    return None


def _ours(call: Call, path: str) -> Ours:
    driver = serial_driver_for(settings.driver if settings.all_files else None, path, call.mode)
    options = SerialOptions(path, call.mode, driver, journal=settings.journal, as_stock=True)
    options.keywords = dict(call.keywords)
    return Ours(SerialFile if settings.takes_serial_files else File, options)


def _is_special(path: str) -> bool:
    """Whether a file has a journal, or belongs to a driver, so that stock h5py cannot read it."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return False  # To open a pipe or a device may wait, or change it.
    try:
        with vfd.open(path) as file:
            return file.driver.name != "posix" or bool(file.journal)
    except OSError as error:
        return isinstance(error, vfd.DamagedError) or error.errno == errno.ESTALE


def note_open_files() -> None:
    """Those that the program opened before `install`."""
    _given_to_stock.update(_open_in_hdf5())


def _open_in_hdf5() -> set[str]:
    kinds = h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET
    names = {h5f.get_name(found) for found in h5f.get_obj_ids(h5f.OBJ_ALL, kinds)}
    return {os.path.realpath(os.fsdecode(name)) for name in names}


def _is_open_in_stock_h5py(path: str) -> bool:
    if not _given_to_stock or (path := os.path.realpath(path)) not in _given_to_stock:
        return False
    _given_to_stock.intersection_update(_open_in_hdf5())
    return path in _given_to_stock


def is_decided() -> bool:
    """Whether a low-level call is part of an opening that has been given its way."""
    return bool(state.depth) or _is_in_stock_h5py


def open_as_chosen(call: Call, ours: Callable[[Ours], T], stock: Callable[[], T]) -> T:
    if isinstance(call.path, str | bytes | os.PathLike):
        warn_if_dropped(os.fsdecode(call.path))  # Under h5py's lock, no identifier is collected.
    deadline = time.monotonic() + watching.MOMENT_SECONDS * (call.mode == "r")
    while True:
        try:
            with phil:
                way = choose(call)
                return ours(way) if isinstance(way, Ours) else _in_stock_h5py(call, way, stock)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.005)


def _in_stock_h5py(call: Call, way: Stock, stock: Callable[[], T]) -> T:
    global _is_in_stock_h5py
    with suppress(TypeError, ValueError):
        watching.take(os.fsdecode(call.path), "w")
    before, _is_in_stock_h5py = _is_in_stock_h5py, True
    try:
        opened = stock()
    finally:
        _is_in_stock_h5py = before
    if settings.journal and call.mode != "r" and way.why:
        text = f"{call.path!r} is written with no journal, since {way.why}"
        warnings.warn(text, RuntimeWarning, stacklevel=4)
    return opened
