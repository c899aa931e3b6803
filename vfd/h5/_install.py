"""Making the stock h5py behave as a parallel build, for programs that cannot be edited.

h5py's classes are changed in place, and not replaced, so it does not matter who has imported them.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps

import h5py
from h5py import h5d, h5f, h5i, h5o, h5p

import vfd

from ._bridge import mpi_names
from ._bridge.guard import call, state
from ._bridge.types import Anything, FileId, H5Object, ObjectId, PropertyList
from ._file import open_as_ours
from ._parallel.dataset_id import DatasetID
from ._parallel.session import ParallelSession
from ._serial.options import Journal, Options, is_special
from ._serial.session import session_of


@dataclass
class _Settings:
    driver: vfd.Driver | None = None
    journal: Journal = False
    is_installed: bool = False


_settings = _Settings()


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
    _settings.driver, _settings.journal = chosen, journal
    if _settings.is_installed:
        return
    _settings.is_installed = True
    mpi_names.add_all(_parallel_file)
    h5py.Dataset.collective = property(lambda self: nullcontext())
    h5py.File.__init__ = _opening_ours(h5py.File.__init__)
    for kind in (h5py.Group, h5py.Dataset):
        kind.__init__ = _adopting(kind.__init__)
    h5f.create, h5f.open = _file_creator(h5f.create), _file_opener(h5f.open)
    h5d.create = _dataset_creator(h5d.create)
    h5d.open, h5o.open = _object_opener(h5d.open), _object_opener(h5o.open)


def _parallel_options(
    path: Anything, mode: str, comm: Anything, info: Anything, keywords: dict[str, Anything]
) -> Options:
    driver, journal = _settings.driver, False if mode == "r" else _settings.journal
    if info and (driver is None or driver == vfd.get_driver("mpio")):
        driver = vfd.get_driver("mpio", hints=info)
    return Options(
        path, mode, driver, comm, False, journal, "first", keywords, as_parallel_build=True
    )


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
            open_as_ours(self, _parallel_options(path, mode, comm, info, given))
        elif driver in (None, "sec2") and _is_path(path) and is_special(os.fsdecode(path)):
            open_as_ours(self, Options(path, mode, keywords=given))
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


# The low-level API


class _FileID(h5f.FileID):
    """Closing a parallel file is collective, so it cannot be left to its last identifier."""

    file: H5Object

    def close(self) -> None:
        self.file.close()


def _open_at_low_level(
    name: bytes, mode: str, fapl: PropertyList, start: Callable[[PropertyList], FileId]
) -> FileId:
    if state.depth:
        return start(fapl)
    if (settings := mpi_names.mpio_settings(fapl)) is not None:
        options = _parallel_options(name, mode, *settings, {})
    elif fapl is None and is_special(os.fsdecode(name)):
        options, fapl = Options(name, mode), h5p.create(h5p.FILE_ACCESS)
    else:
        return start(fapl)
    file = h5py.File.__new__(h5py.File)

    def starter(_: str, configure: Callable[[PropertyList], None]) -> None:
        configure(access_list := fapl.copy())
        h5py.Group.__init__(file, start(access_list))

    open_as_ours(file, options, starter)
    ours = _FileID(file.id.id)
    h5i.inc_ref(ours)
    ours.file = file
    return ours


def _file_creator(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def create(
        name: bytes,
        flags: int = h5f.ACC_TRUNC,
        fcpl: PropertyList = None,
        fapl: PropertyList = None,
    ) -> FileId:
        mode = "x" if flags & h5f.ACC_EXCL else "w"
        return _open_at_low_level(name, mode, fapl, lambda fapl: stock(name, flags, fcpl, fapl))

    return create


def _file_opener(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def open_(name: bytes, flags: int = h5f.ACC_RDWR, fapl: PropertyList = None) -> FileId:
        mode = "r+" if flags & h5f.ACC_RDWR else "r"
        return _open_at_low_level(name, mode, fapl, lambda fapl: stock(name, flags, fapl))

    return open_


def _parallel_session(location: ObjectId) -> ParallelSession | None:
    session = None if state.depth else session_of(location)
    return session if isinstance(session, ParallelSession) else None


def _dataset_creator(stock: Callable[..., ObjectId]) -> Callable[..., ObjectId]:
    def create(
        loc: ObjectId,
        name: bytes | None,
        tid: Anything,
        space: Anything,
        dcpl: PropertyList = None,
        lcpl: PropertyList = None,
        dapl: PropertyList = None,
    ) -> ObjectId:
        if (session := _parallel_session(loc)) is None:
            return stock(loc, name, tid, space, dcpl, lcpl, dapl)

        def on_all_ranks() -> ObjectId:
            session.describe("h5d.create", loc, name, space.shape)
            early = not (dcpl or h5p.create(h5p.DATASET_CREATE)).get_nfilters()
            with session.store.replicated(early=early, strings=tid.dtype.hasobject):
                created = stock(loc, name, tid, space, dcpl, lcpl)
            if name is None:
                session.store.deleted.hold(h5o.open(created, b"."))
            return DatasetID.taking_over(created, session)

        return call(session, session.run, on_all_ranks)

    return create


def _object_opener(stock: Callable[..., ObjectId]) -> Callable[..., ObjectId]:
    @wraps(stock)
    def open_(loc: ObjectId, name: bytes, *arguments: Anything, **keywords: Anything) -> ObjectId:
        if (session := _parallel_session(loc)) is None:
            return stock(loc, name, *arguments, **keywords)
        # An access list could give the dataset a chunk cache, which would hide others' writes.
        found = call(session, session.run, stock, loc, name)
        return DatasetID.taking_over(found, session) if isinstance(found, h5d.DatasetID) else found

    return open_
