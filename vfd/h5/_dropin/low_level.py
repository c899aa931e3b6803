"""h5py's low-level functions that open or create something, made to know our files."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps

import h5py
from h5py import h5d, h5f, h5i, h5o, h5p

from .._bridge import files, mpi_names
from .._bridge.guard import call, state
from .._bridge.types import Anything, FileId, H5Object, ObjectId, PropertyList
from .._core.options import Options
from .._core.session import session_of
from .._file import File
from .._opening import open_file
from .._parallel.dataset_id import DatasetID
from .._parallel.session import ParallelSession
from .._values.convert import stored_type
from .drivers import is_special
from .settings import MpioFile, parallel_options


class _FileID(h5f.FileID):
    """Closing a parallel file is collective, so it cannot be left to its last identifier."""

    def close(self) -> None:
        session = None if state.depth or not self.valid else session_of(self)
        if session is None:
            super().close()
        else:
            session.adopt(h5py.File(self)).close()


def closing_id(theirs: FileId) -> FileId:
    ours = _FileID(theirs.id)
    h5i.inc_ref(ours)
    return ours


def flusher(stock: Callable[..., None]) -> Callable[..., None]:
    def flush(obj: ObjectId, scope: int = h5f.SCOPE_LOCAL) -> None:
        session = None if state.depth else session_of(obj)
        if session is None:
            stock(obj, scope)
        else:
            session.adopt(h5py.File(obj)).flush()

    return flush


def _open_at_low_level(
    name: bytes, mode: str, fapl: Anything, start: Callable[[PropertyList], FileId]
) -> FileId:
    if state.depth:
        return start(fapl)
    if (mpio := mpi_names.mpio_settings(fapl)) is not None:
        options = parallel_options(name, mode, *mpio, {})
    elif fapl is None and is_special(os.fsdecode(name)):
        options, fapl = Options(name, mode), h5p.create(h5p.FILE_ACCESS)
    else:
        return start(fapl)
    file = h5py.File.__new__(h5py.File)

    def starter(file: H5Object, mode: str) -> None:
        file.vfd_session.configure(access_list := fapl.copy())
        h5py.Group.__init__(file, start(access_list))

    open_file(file, MpioFile if options.as_parallel_build else File, options, starter)
    return closing_id(file.id)


def file_creator(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def create(
        name: bytes,
        flags: int = h5f.ACC_TRUNC,
        fcpl: PropertyList | None = None,
        fapl: PropertyList | None = None,
    ) -> FileId:
        mode = "x" if flags & h5f.ACC_EXCL else "w"
        return _open_at_low_level(name, mode, fapl, lambda fapl: stock(name, flags, fcpl, fapl))

    return create


def file_opener(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def open_(name: bytes, flags: int = h5f.ACC_RDWR, fapl: PropertyList | None = None) -> FileId:
        mode = "r+" if flags & h5f.ACC_RDWR else "r"
        return _open_at_low_level(name, mode, fapl, lambda fapl: stock(name, flags, fapl))

    return open_


def _parallel_session(location: ObjectId) -> ParallelSession | None:
    session = None if state.depth else session_of(location)
    return session if isinstance(session, ParallelSession) else None


def dataset_creator(stock: Callable[..., ObjectId]) -> Callable[..., ObjectId]:
    def create(
        loc: ObjectId,
        name: bytes | None,
        tid: Anything,
        space: Anything,
        dcpl: PropertyList | None = None,
        lcpl: PropertyList | None = None,
        dapl: PropertyList | None = None,
    ) -> ObjectId:
        if (session := _parallel_session(loc)) is None:
            return stock(loc, name, tid, space, dcpl, lcpl, dapl)

        def on_all_ranks() -> ObjectId:
            session.describe("h5d.create", loc, name, space.shape)
            early = not (dcpl or h5p.create(h5p.DATASET_CREATE)).get_nfilters()
            with session.structure.replicated(early=early, strings=stored_type(tid).has_objects):
                created = stock(loc, name, tid, space, dcpl, lcpl)
            session.store.note_created(files.address_of(created), has_its_space=False)
            if name is None:
                session.store.deleted.hold(h5o.open(created, b"."))
            return DatasetID.taking_over(created, session)

        made: ObjectId = call(session, session.run, on_all_ranks)
        return made

    return create


def object_opener(stock: Callable[..., ObjectId]) -> Callable[..., ObjectId]:
    @wraps(stock)
    def open_(loc: ObjectId, name: bytes, *arguments: Anything, **keywords: Anything) -> ObjectId:
        if (session := _parallel_session(loc)) is None:
            return stock(loc, name, *arguments, **keywords)
        # An access list could give the dataset a chunk cache, which would hide others' writes.
        found = call(session, session.run, stock, loc, name)
        return DatasetID.taking_over(found, session) if isinstance(found, h5d.DatasetID) else found

    return open_


def dereferencer(stock: Callable[..., ObjectId]) -> Callable[..., ObjectId]:
    open_ = object_opener(lambda loc, ref: stock(ref, loc))
    return lambda ref, id: open_(id, ref)
