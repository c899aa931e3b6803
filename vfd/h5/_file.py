"""`vfd.h5.File`: opening, flushing and closing."""

from __future__ import annotations

import io
import os
import warnings
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial
from types import TracebackType
from typing import TYPE_CHECKING, Literal

import h5py

import vfd

from ._bridge import callbacks, private
from ._bridge.guard import call
from ._bridge.types import Anything, PropertyList
from ._parallel import classes as parallel_classes
from ._parallel import group as parallel_group
from ._parallel.session import ParallelSession
from ._parallel.store import ParallelStore
from ._serial import classes, sharing
from ._serial.group import Group
from ._serial.options import Journal, Options, refuse_swmr
from ._serial.session import Session, guarded, open_for_hdf5
from ._serial.store import Ending, MemberSizeError, Store

if TYPE_CHECKING:
    from mpi4py import MPI

# Opens the file in HDF5, given the mode and a function that adapts an access list to our driver.
Starter = Callable[[str, Callable[[PropertyList], None]], None]

h5py.register_driver("vfd", lambda access_list, configure: configure(access_list))


class File(Group, h5py.File):
    """An `h5py.File` on any driver. With `comm`, several ranks share it, as in parallel h5py.

    Parameters
    ----------
    path : path-like
    mode : {"r", "r+", "w", "x", "w-", "a"}
        As in h5py.
    driver : str or vfd.Driver, optional
        As for `vfd.open`. h5py's names "sec2", "core" and "family" work, with their keywords.
    comm : mpi4py.MPI.Intracomm, optional
        The ranks that share the file. All of them open it, and make the same calls that create,
        delete or resize something.
    staged : bool
        Keep the old file at `path` until `commit`, or until `with` ends without an exception.
    journal : bool or "sync"
        Make `flush` and `close` atomic, so that the file survives a kill, and with "sync" a loss
        of power.
    differing : {"raise", "first"}
        What happens when ranks give different values for an attribute or for `data=`. "first"
        keeps rank 0's, with one warning.
    **keywords
        Those of `h5py.File`, except `swmr`.

    Raises
    ------
    vfd.OptionError
        For an option that is wrong or not supported. The file is not touched.
    BlockingIOError
        If another writer has the file open.

    Examples
    --------
    >>> with vfd.h5.File("run.h5", "w", comm=comm) as f:
    ...     f.create_dataset("u", (comm.size,), "f8")[comm.rank] = 1.5
    """

    def __init__(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        mode: str = "r",
        *,
        driver: vfd.Driver | str | None = None,
        comm: MPI.Intracomm | None = None,
        staged: bool = False,
        journal: Journal = False,
        differing: Literal["raise", "first"] = "raise",
        **keywords: Anything,
    ) -> None:
        self._open(Options(path, mode, driver, comm, staged, journal, differing, keywords))

    # Opening

    def _open(self, options: Options, starter: Starter | None = None) -> None:
        self._given_class: type = type(self)
        with vfd.together(options.comm) as team:
            options.check(team)
        as_family = getattr(options.driver, "name", None) == "family"
        with private.phil:
            while True:
                try:
                    self._open_once(options, starter, team.size > 1, as_family)
                    return
                except MemberSizeError as error:
                    options.driver = replace(options.driver, member_size=error.member_size)
                except OSError as error:
                    # A copy of a family, in one file or another driver, still says what it was.
                    if as_family or "family driver should be used" not in str(error):
                        raise
                    as_family = True

    def _open_once(
        self, options: Options, starter: Starter | None, has_ranks: bool, as_family: bool
    ) -> None:
        shared = options.comm is None and not (options.staged or options.journal)
        mode, writing = options.mode, options.mode != "r"
        store = sharing.find(options.path, options.driver, writing=writing) if shared else None
        is_new = store is None
        if store is None:
            store = call(None, _new_store, options, has_ranks and writing, shared)
            mode = "w" if writing and not store.eof and mode != "r+" else mode
        session = self.vfd_session = self._new_session(store, options)

        def configure(access_list: PropertyList) -> None:
            callbacks.use_on(access_list, open_for_hdf5, as_family=as_family)
            store.configure(access_list)

        try:
            with store.file.team.step("opening the HDF5 file"):
                if is_new and writing and store.eof:
                    store.check_superblock()
                call(session, starter or self._start, mode, configure)
            call(session, store.opened, self.id)
        except BaseException as error:
            with suppress(Exception):
                session.close(self._close_ids, Ending(vfd.File.abort, error))
            raise
        session.configure = configure
        session.file = weakref.ref(self)
        session.opened()

    def _new_session(self, store: Store, options: Options) -> Session:
        parallel = isinstance(store, ParallelStore)
        self.__class__ = _class_when_open(self._given_class, parallel)
        ours = {h5py.File: _class_when_open(_our_class(options), parallel)}
        if isinstance(store, ParallelStore):
            return ParallelSession(store, options, parallel_classes.CLASSES | ours)
        return Session(store, options, classes.CLASSES | ours)

    def _start(self, mode: str, configure: Callable[[PropertyList], None]) -> None:
        options = self.vfd_session.options
        keywords = dict(options.keywords)
        # Where opening fails, h5py's own mode a would go on to create.
        user_block = keywords.pop("userblock_size", None) if mode == "a" else None
        mode = "r+" if mode == "a" else mode
        h5py.File.__init__(self, options.path, mode, "vfd", configure=configure, **keywords)
        if user_block not in (None, self.userblock_size):
            raise ValueError(f"the file's user block has {self.userblock_size} bytes")

    def _close_ids(self) -> None:
        if private.has_id(self):
            h5py.File.close(self)

    def __reduce__(self) -> tuple[Anything, ...]:
        session, options = self.vfd_session, self.vfd_session.options
        if not self.id or self.mode != "r" or options.comm is not None:
            raise TypeError("only a file that is open with mode r and no comm can be pickled")
        store = self._store
        keywords = options.keywords if store is session.store else {}
        keywords = keywords | {"driver": store.file.driver, "journal": options.journal}
        return partial(File, **keywords), (store.absolute_path,)

    # What h5py's file has

    @property
    def _store(self) -> Store:
        """Ours, or that of the file to which a link has led."""
        store = callbacks.backend_of(self.id)
        return store if isinstance(store, Store) else self.vfd_session.store

    @property
    def attrs(self) -> Anything:
        """The attributes of the root group."""
        return self["/"].attrs

    @property
    def driver(self) -> str:
        """The name of the vfd driver."""
        return self._store.file.driver.name

    @property
    def comm(self) -> MPI.Intracomm | None:
        """The communicator that the file was opened with, or None."""
        return self.vfd_session.options.comm

    @property
    def collective(self) -> AbstractContextManager[None]:
        """A collective block for every dataset, also for those that are created in it.

        All ranks enter `with f.collective:`, and each makes any number of writes. That lets a
        library which knows nothing of blocks write compressed datasets, and strings by rank.
        """
        return self.vfd_session.block()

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
        """Always False. To watch a file while it is written, use `journal=True` and `refresh`."""
        return False

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        refuse_swmr(value)

    def flush(self, *, sync: bool = False) -> None:
        """Write out what HDF5 holds. With a journal, that is a commit. Collective.

        Parameters
        ----------
        sync : bool
            Also wait until the storage has made it stable, as parallel h5py's `flush` does.
        """
        session = self.vfd_session
        if self.id and session.owns(self.id):
            call(session, session.flush, partial(h5py.File.flush, self), sync)
        else:
            guarded(h5py.File.flush)(self)

    def refresh(self) -> bool:
        """Move a reader to the newest commit of a journalled writer. Collective.

        Groups and datasets must be looked up again afterwards, since the old ones are closed.

        Returns
        -------
        bool
            Whether there was a newer commit. If not, nothing is closed.
        """
        session = self.vfd_session
        with private.phil:
            if not self.id:
                raise ValueError("the file is closed")
            if not call(session, session.store.file.refresh):
                return False
            call(session, session.restart, partial(self._start, "r", session.configure))
            session.file = weakref.ref(self)
            return True

    # Closing

    def commit(self) -> None:
        """Close a staged file, and put it in its place. Collective.

        Raises
        ------
        io.UnsupportedOperation
            If the file was not opened with `staged=True`.
        """
        if not self.id:
            raise ValueError("the file is closed")
        if not self.vfd_session.store.file.staged:
            raise io.UnsupportedOperation("only a file opened with staged=True has a commit")
        self._close(Ending(vfd.File.commit))

    def abort(self) -> None:
        """Close the file without keeping what can still be taken back. Collective.

        A staged file is discarded, and one with a journal goes back to its last commit. Otherwise
        a parallel file keeps the structure of its last flush, and a serial one is simply closed.
        """
        self._close(Ending(vfd.File.abort))

    def close(self) -> None:
        """Close the file and its objects. Collective. A staged file is discarded, and warns."""
        self._close(Ending())

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(Ending.of_with(error))

    def _close(self, ending: Ending) -> None:
        session = self.vfd_session
        with private.phil:
            if self.id and session.owns(self.id):
                session.close(self._close_ids, ending)
            elif self.id:
                call(session, self._close_ids)


class _AsParallelBuild(File):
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


_AsParallelBuild.__name__ = "File"


def _our_class(options: Options) -> type:
    return _AsParallelBuild if options.as_parallel_build else File


def open_as_ours(file: Anything, options: Options, starter: Starter | None = None) -> None:
    """Open a new object of h5py's class, or of a program's subclass of that, as one of ours."""
    given: type = type(file)
    ours = _our_class(options)
    file.__class__ = ours if given is h5py.File else _combined(given, ours)
    file._open(options, starter)


@cache
def _combined(first: type, second: type) -> type:
    return private.StandsIn(first.__name__, (first, second), {"__module__": first.__module__})


@cache
def _class_when_open(given: type, parallel: bool) -> type:
    kind = _combined(given, parallel_group.Group) if parallel else given
    return private.stand_in(kind, h5py.File) if given in (File, _AsParallelBuild) else kind


def _new_store(options: Options, parallel: bool, shared: bool) -> Store:
    file = options.open()
    try:
        store = ParallelStore(file) if parallel else Store(file)
    except BaseException:
        file.abort()
        raise
    sharing.remember(store, shared=shared)
    if options.is_temporary:
        store.after_close.append(partial(vfd.delete, options.path, driver=options.driver))
    return store
