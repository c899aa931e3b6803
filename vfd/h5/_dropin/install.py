"""`vfd.h5.install`, and what it does to h5py's high-level classes.

h5py's classes are changed in place, and not replaced, so it does not matter who has imported them.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps

import h5py
from h5py import h5d, h5f, h5o, h5r

import vfd

from .._bridge import mpi_names, private
from .._bridge.guard import state
from .._bridge.types import Anything, FileId, H5Object, ObjectId
from .._core.group import Group
from .._core.options import Journal, Options
from .._core.session import session_of
from .._file import File
from .._opening import open_file
from .._parallel.dataset_id import DatasetID
from .drivers import is_special
from .dropped import warn_if_dropped
from .low_level import (
    closing_id,
    dataset_creator,
    dereferencer,
    file_creator,
    file_opener,
    flusher,
    object_opener,
)
from .settings import MpioFile, parallel_options, settings


def install(driver: vfd.Driver | str | None = None, *, journal: Journal = False) -> None:
    """Make the stock h5py behave as a parallel build, for the rest of this process.

    `h5py.File(..., driver="mpio", comm=comm)` then opens a `vfd.h5.File`. A plain `h5py.File(path)`
    stays as it is, unless a driver claims the file or it has a journal. Call this before importing
    a library that asks `h5py.get_config().mpi`. `vfd run` does so for you.

    Parameters
    ----------
    driver : str or vfd.Driver, optional
        Where new parallel files are stored. The default is "mpio". An existing file is opened by
        the driver that wrote it.
    journal : bool or "sync"
        Give every parallel file that is written a journal.

    Raises
    ------
    vfd.OptionError
        If the driver cannot work in parallel.

    Examples
    --------
    >>> vfd.h5.install("subfiling")
    >>> import some_library
    """
    chosen = vfd.get_driver(driver) if isinstance(driver, str) else driver
    if chosen is not None and not chosen.capabilities.parallel:
        raise vfd.OptionError(f"the {chosen.name} driver works in one process only")
    if journal not in (False, True, "sync"):
        raise vfd.OptionError(f"journal must be False, True or 'sync', not {journal!r}")
    settings.driver, settings.journal = chosen, journal
    if settings.is_installed:
        return
    settings.is_installed = True
    mpi_names.add_all(_parallel_file)
    h5py.Dataset.collective = property(_block_of)
    h5py.File.__init__ = _opening_ours(h5py.File.__init__)
    for kind in (h5py.Group, h5py.Dataset):
        kind.__init__ = _adopting(kind.__init__)
    h5f.create, h5f.open = file_creator(h5f.create), file_opener(h5f.open)
    h5f.flush = flusher(h5f.flush)
    h5py.Group.copy = _following_the_destination(h5py.Group.copy)
    h5r.dereference = dereferencer(h5r.dereference)
    h5d.create = dataset_creator(h5d.create)
    h5d.open, h5o.open = object_opener(h5d.open), object_opener(h5o.open)


def _block_of(dataset: H5Object) -> AbstractContextManager[None]:
    """For h5py's own datasets, and for a library's subclass of those."""
    return dataset.id.block() if isinstance(dataset.id, DatasetID) else nullcontext()


def _parallel_file(identifier: FileId) -> H5Object:
    session = None if state.depth else session_of(identifier)
    if session is None or session.options.comm is None:
        return None
    return session.adopt(h5py.File(identifier))


def _opening_ours(stock: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(stock)

    @wraps(stock)
    def __init__(self: H5Object, /, *arguments: Anything, **keywords: Anything) -> None:
        given = signature.bind(self, *arguments, **keywords).arguments
        given |= given.pop("kwds", {})
        path, mode, driver = given.pop("name"), given.pop("mode", "r"), given.pop("driver", None)
        del given["self"]
        if driver == "mpio":
            if given.get("comm") is None:
                raise TypeError("driver='mpio' needs comm, an mpi4py communicator")
            comm, info = given.pop("comm"), given.pop("info", None)
            open_file(self, MpioFile, parallel_options(path, mode, comm, info, given))
            private.replace_id(self, closing_id(self.id))
            return
        is_plain = driver in (None, "sec2") and _is_path(path)
        if is_plain:
            warn_if_dropped(os.fsdecode(path))
        if is_plain and is_special(os.fsdecode(path)):
            open_file(self, File, Options(path, mode, keywords=given))
        else:
            stock(self, *arguments, **keywords)

    return __init__


def _is_path(name: object) -> bool:
    return isinstance(name, str | bytes | os.PathLike) and not hasattr(name, "read")


def _adopting(stock: Callable[..., None]) -> Callable[..., None]:
    """`h5py.Dataset(identifier)` gives one of our objects, if the identifier is in our file."""

    @wraps(stock)
    def __init__(
        self: H5Object, bind: ObjectId, *arguments: Anything, **keywords: Anything
    ) -> None:
        stock(self, bind, *arguments, **keywords)
        if not state.depth and (session := session_of(bind)) is not None:
            session.adopt(self)

    return __init__


def _following_the_destination(stock: Callable[..., None]) -> Callable[..., None]:
    """A copy from a stock file into one of ours must follow the rules of ours."""

    @wraps(stock)
    def copy(
        self: H5Object, source: Anything, dest: Anything, *more: Anything, **keywords: Anything
    ) -> None:
        if state.depth or not isinstance(dest, Group):
            stock(self, source, dest, *more, **keywords)
        else:
            origin = source if isinstance(source, h5py.HLObject) else self[source]
            dest.copy(origin, dest, *more, **keywords)

    return copy
