"""A file with `driver="mpio"`, and the access lists that ask for one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import h5py
from h5py import h5fd, h5p

import vfd

from .._bridge import callbacks, collector, mpi_names
from .._bridge.guard import phil, state
from .._bridge.types import Anything, FileId, H5Object, PropertyList
from .._core.options import Options
from .._core.session import Session, open_for_hdf5, session_of
from .._file import File
from .drivers import driver_for
from .dropped import close_dropped
from .settings import settings


def is_available() -> bool:
    """A library that is told of MPI imports it, which must not break a serial program."""
    return not settings.takes_serial_files or _has_an_mpi_library()


@cache
def _has_an_mpi_library() -> bool:
    try:
        return find_spec("mpi4py.MPI") is not None  # That loads the library, and does not start it.
    except (ImportError, RuntimeError):
        return False


class MpioFile(File):
    """What differs for a program that believes it has a parallel build of h5py."""

    @property
    def driver(self) -> str:
        return "mpio"

    @property
    def atomic(self) -> bool:
        return self.vfd_session.options.atomic

    @atomic.setter
    def atomic(self, value: bool) -> None:
        self.vfd_session.options.atomic = bool(value)

    def flush(self, *, sync: bool = True) -> None:
        super().flush(sync=sync)


class _MpioOptions(Options):
    def check(self, team: vfd.Team) -> None:
        super().check(team)
        with team.step("closing dropped files"):
            close_dropped(self.path, self.mode, team)
        self.driver = driver_for(self.driver, self.path, self.mode, team)


def parallel_options(
    path: Anything, mode: str, comm: Anything, info: Anything, keywords: dict[str, Anything]
) -> Options:
    if comm is None:
        raise TypeError("driver='mpio' needs comm, an mpi4py communicator")
    driver, journal = settings.driver, False if mode == "r" else settings.journal
    if info and (driver is None or driver == vfd.get_driver("mpio")):
        driver = vfd.get_driver("mpio", hints=info)
    options = _MpioOptions(path, mode, driver, comm, False, journal, "first", keywords)
    options.as_parallel_build, options.hints = True, dict(info.items()) if info else {}
    return options


# Access lists. One is for mpio while it has our driver, and a mark with a number from this table.


class _Request(NamedTuple):
    comms: tuple[Anything, ...]  # The first that has not been freed counts.
    hints: dict[str, str]
    is_a_duplicate: bool = False


_requests: dict[int, _Request] = {}
_numbers = itertools.count()


def request_of(access_list: PropertyList | None) -> tuple[Anything, dict[str, str]] | None:
    """The communicator and the hints that an access list was given."""
    if access_list is None or not has_our_driver(access_list):
        return None
    for number, (comms, hints, _) in _requests.items():
        if mpi_names.has_mark(access_list, number):
            return next(filter(None, comms), comms[0]), hints
    return None


def has_our_driver(access_list: PropertyList) -> bool:
    return mpi_names.driver_of(access_list) == _our_driver()


@cache
def _our_driver() -> int:
    callbacks.use_on(access_list := h5p.create(h5p.FILE_ACCESS), open_for_hdf5, as_family=False)
    return mpi_names.driver_of(access_list)


def _set(access_list: PropertyList, request: _Request) -> None:
    with phil:
        live = collector.live_ids(h5p.PropFAID)
        for number in list(_requests):
            mpi_names.set_mark(access_list, number, False)
            if not any(mpi_names.has_mark(other, number) for other in live):
                unused = _requests.pop(number)
                if unused.is_a_duplicate:
                    unused.comms[0].Free()
        _requests[number := next(_numbers)] = request
        mpi_names.set_mark(access_list, number, True)


def set_fapl_mpio(self: PropertyList, comm: Anything, info: Anything = None) -> None:
    """As HDF5 does, it keeps copies, since the program may free its own."""
    hints = dict(info.items()) if info else {}
    may_be_freed = comm.name not in ("MPI_COMM_WORLD", "MPI_COMM_SELF")
    callbacks.use_on(self, open_for_hdf5, as_family=False)
    _set(self, _Request((comm.Dup() if may_be_freed else comm,), hints, may_be_freed))


def get_fapl_mpio(self: PropertyList) -> tuple[Anything, Anything]:
    if (request := request_of(self)) is None:
        raise ValueError("this access list is not set to the mpio driver")
    return request[0].Dup(), vfd.load_mpi().Info.Create(request[1])


def driver_getter(stock: Callable[..., int]) -> Callable[..., int]:
    def get_driver(self: PropertyList) -> int:
        if not has_our_driver(self):
            return stock(self)
        return int(h5fd.MPIO if request_of(self) else h5fd.SEC2)

    return get_driver


def _parallel_session(identifier: FileId) -> Session | None:
    session = None if state.depth else session_of(identifier)
    return None if session is None or session.options.comm is None else session


def access_list_getter(stock: Callable[..., PropertyList]) -> Callable[..., PropertyList]:
    def get_access_plist(self: FileId) -> PropertyList:
        access_list = stock(self)
        if (session := _parallel_session(self)) is not None:
            comms = session.options.comm, session.store.file.team.comm
            _set(access_list, _Request(comms, session.options.hints))
        return access_list

    return get_access_plist


def _parallel_file(identifier: FileId) -> H5Object:
    if (session := _parallel_session(identifier)) is None:
        raise ValueError("only a file that was opened with driver='mpio' has an atomic mode")
    return session.adopt(h5py.File(identifier))


def get_mpi_atomicity(self: FileId) -> bool:
    return bool(_parallel_file(self).atomic)


def set_mpi_atomicity(self: FileId, atomicity: bool) -> None:
    _parallel_file(self).atomic = atomicity
