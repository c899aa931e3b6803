"""`vfd.h5.File`."""

from __future__ import annotations

import io
import os
import warnings
import weakref
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import IO, TYPE_CHECKING, Literal

import h5py
from h5py import h5f

import vfd
from vfd.kit import redacted

from ._bridge import callbacks, private
from ._bridge.guard import call, require_no_call
from ._bridge.types import Anything
from ._core.group import Group
from ._core.links import Pins
from ._core.options import Journal, Options, no_swmr
from ._core.session import guarded, with_blocks
from ._opening import close_ids, needs_hdf5s_reader, open_file, start_with_h5py
from ._share.owner import lend
from ._share.shared import Shared
from ._store.serial import is_ordinary
from ._store.store import Ending, Store
from ._values.hold import settle_every_file

if TYPE_CHECKING:
    from mpi4py import MPI


class File(Group, h5py.File):
    """An `h5py.File` on any driver. With `comm`, several ranks share it, as in parallel h5py.

    Parameters
    ----------
    path : path-like or file object
        A path, a URL, or a seekable binary file object, which is left open.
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
        Those of `h5py.File`.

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
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes],
        mode: str = "r",
        *,
        driver: vfd.Driver | str | None = None,
        comm: MPI.Intracomm | None = None,
        staged: bool = False,
        journal: Journal = False,
        differing: Literal["raise", "first"] = "raise",
        **keywords: Anything,
    ) -> None:
        options = Options(path, mode, driver, comm, staged, journal, differing, keywords)
        open_file(self, File, options)

    def __repr__(self) -> str:
        if not self.id:
            return "<Closed HDF5 file>"
        name = redacted(self.filename) if "://" in self.filename else self.filename
        return f'<HDF5 file "{os.path.basename(name)}" (mode {self.mode})>'

    def __reduce__(self) -> tuple[Anything, ...]:
        session, options = self.vfd_session, self.vfd_session.options
        if not self.id or self.mode != "r" or options.comm is not None:
            raise TypeError("only a file that is open with mode r and no comm can be pickled")
        if options.is_a_file_object:
            raise TypeError("a file that was opened from a file object cannot be pickled")
        store = self._vfd_store
        keywords = options.keywords if store is session.store else {}
        file, pins = store.file, session.links.pins
        version = None if options.is_left_to_hdf5 else file.version  # SWMR has no versions.
        keywords = keywords | ({"swmr": True} if options.swmr else {})
        return _like, (store.absolute_path, file.driver, file.journal, version, pins, keywords)

    # What h5py's file has

    @property
    def _vfd_store(self) -> Store:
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
        return self._vfd_store.file.driver.name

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
        """Whether it is read beside its writer. Setting it is collective.

        With a journal, setting it commits, and makes each dataset's `flush` a commit. Without one
        it is HDF5's own SWMR, which needs an ordinary file in one process.
        """
        in_hdf5 = private.id_of(self).get_intent() & (h5f.ACC_SWMR_READ | h5f.ACC_SWMR_WRITE)
        session, store = self.vfd_session, self._vfd_store
        return bool(
            in_hdf5 or store.commits_datasets or (session.options.swmr and store is session.store)
        )

    @swmr_mode.setter
    def swmr_mode(self, value: bool) -> None:
        session, store = self.vfd_session, self._vfd_store
        if not value:
            if self.swmr_mode or session.options.as_stock:
                raise ValueError("It is not possible to forcibly switch SWMR mode off.")
        elif store.file.mode != "r" and store.file.journal:
            self.flush()
            store.commits_datasets = True
        elif store.file.mode == "r" or is_ordinary(store.file):
            store.require_owner()
            call(session, session.expose, private.id_of(self))
            call(session, session.run, private.id_of(self).start_swmr_write)
        else:
            raise no_swmr(store.file)

    def flush(self, *, sync: bool = False) -> None:
        """Write out what HDF5 holds. With a journal, that is a commit. Collective.

        Parameters
        ----------
        sync : bool
            Also wait until the storage has made it stable, as parallel h5py's `flush` does.
        """
        session = self.vfd_session
        require_no_call()
        if self.id and session.owns(self.id):
            call(session, session.flush, partial(h5py.File.flush, self), sync)
        else:
            call(session, settle_every_file)
            guarded(h5py.File.flush)(self)

    def share(self, *datasets: h5py.Dataset | str) -> AbstractContextManager[Shared]:
        """Lend the file to any number of independent writers, for a `with` block. Collective.

        The block's value can be pickled. With it each writer makes groups of its own, and assigns
        to parts of the common `datasets`. Their finished work is in the file when the block ends.

        Examples
        --------
        >>> def work(shared, i):
        ...     with shared.create_group(f"samples/{i}") as g:
        ...         g["image"] = load(i)
        ...     shared["scores"][i] = score(i)
        >>> with f.share(f["scores"]) as shared, multiprocessing.Pool() as pool:
        ...     pool.map(functools.partial(work, shared), range(1000))
        """
        return lend(self, datasets)

    def refresh(self) -> bool:
        """Move a reader to the newest commit of a journalled writer. Collective.

        Groups, datasets and attributes stay usable, and stand for whatever has their path now. One
        that is gone raises `ValueError`. If the call raises, it can be made again.

        Returns
        -------
        bool
            Whether there was a newer commit. HDF5's own SWMR has none, and there it is always True.
        """
        session = self.vfd_session
        with private.phil:
            require_no_call()
            if (opened := session.file()) is not None and opened is not self:
                return bool(opened.refresh())
            if not (self.id or session.awaits_refresh):
                raise ValueError("the file is closed")
            if (live := session.live) is None:
                return bool(call(session, session.advance))
            if self.id:
                if not (session.options.is_left_to_hdf5 or session.owns(self.id)):
                    raise ValueError("keep the file that links to this one open, and refresh that")
                session.file = weakref.ref(self)
                if live.new:
                    call(session, live.note_places, self.id)
                if not (session.options.is_left_to_hdf5 or call(session, session.advance)):
                    return False
            try:
                self._show_the_present()
            except BaseException:
                if self.comm is not None and not session.store.file.closed:
                    session.close(partial(close_ids, self), Ending())
                self.vfd_session, session.awaits_refresh = session, True
                raise
            finally:
                self.vfd_session.live = live
                live.unbind(self)
            return True

    def _show_the_present(self) -> None:
        session, store, options = self.vfd_session, self.vfd_session.store, self.vfd_session.options
        keeps_its_store = self.id and not (store.was_shared or options.is_left_to_hdf5)
        if keeps_its_store and not (options.swmr and needs_hdf5s_reader(store.file, options)):
            call(session, session.restart, partial(start_with_h5py, self, "r"))
            return
        # With a store of its own, so that those who share the old one keep what they see.
        self._vfd_close(Ending())
        path = options.path if options.is_a_file_object else store.absolute_path
        options = replace(options, path=path, journal=store.file.journal, version=None, pins={})
        open_file(self, session.base, replace(options, wants_the_newest=True))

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
        self._vfd_close(Ending(vfd.File.commit))

    def abort(self) -> None:
        """Close the file without keeping what can still be taken back. Collective.

        A staged file is discarded, and one with a journal goes back to its last commit. Otherwise
        a parallel file keeps the structure of its last flush, and a serial one is simply closed.
        """
        self._vfd_close(Ending(vfd.File.abort))

    def close(self) -> None:
        """Close the file and its objects. Collective. A staged file is discarded, and warns."""
        self._vfd_close(Ending())

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        session = self.vfd_session
        is_lenient = with_blocks.commit_unless_failing and not session.store.file.staged
        if error is None or (is_lenient and _is_no_failure(error)):
            self._vfd_close(Ending.of_with(None) if session.store.file.staged else Ending())
        else:
            self._vfd_close(Ending.of_with(error))

    def _vfd_close(self, ending: Ending) -> None:
        session = self.vfd_session
        with private.phil:
            require_no_call()
            session.awaits_refresh = False
            if self.id and session.owns(self.id):
                if ending == Ending() and session.leaves_work_to_another_opening:
                    self.flush()
                session.close(partial(close_ids, self), ending)
            elif self.id:
                call(session, settle_every_file)
                call(session, close_ids, self)


def _is_no_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    return isinstance(error, GeneratorExit)


def _like(
    path: str,
    driver: vfd.Driver | None,
    journal: Journal,
    version: Hashable,
    pins: Pins,
    keywords: dict[str, Anything],
) -> File:
    """A reader that shows what another did. Pickles name this function, so it stays as it is."""
    options = Options(path, "r", driver, journal=journal, keywords=dict(keywords), pins=pins)
    file = File.__new__(File)
    open_file(file, File, replace(options, version=version))
    return file
