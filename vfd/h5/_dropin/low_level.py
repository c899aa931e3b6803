"""h5py's low-level functions that open or create something, made to know our files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps

import h5py
from h5py import h5d, h5f, h5fd, h5i, h5o, h5p

from .._bridge import files
from .._bridge.guard import call, phil, state
from .._bridge.types import Anything, FileId, H5Object, ObjectId, PropertyList
from .._core.objects import lender_of
from .._core.session import session_of
from .._opening import open_file
from .._parallel.dataset_id import DatasetID
from .._parallel.session import ParallelSession
from .._values.convert import stored_type
from .choice import Call, Ours, is_decided, open_as_chosen
from .mpio import MpioFile, parallel_options, request_of
from .settings import settings


class _FileID(h5f.FileID):
    """Closing a parallel file is collective, so it cannot be left to its last identifier."""

    def close(self) -> None:
        session = None if state.depth or not self.valid else session_of(self)
        if session is None:
            super().close()
        elif session.options.as_stock and any(files.open_objects(session.store)):
            session.adopt(h5py.File(self)).flush()  # They keep it open, as in stock h5py.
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
        if session is None or session.store.file.mode == "r":
            stock(obj, scope)
        else:
            session.adopt(h5py.File(obj)).flush()

    return flush


def as_the_dataset_does(stock: Callable[..., None]) -> Callable[..., None]:
    """SWMR programs say `dataset.id.refresh()` too, which knows nothing of a journal."""

    @wraps(stock)
    def method(self: ObjectId) -> None:
        with phil:
            dataset = None if state.depth else lender_of(self)
            file = None if dataset is None else dataset.vfd_session.store.file
            if file is not None and file.journal and file.team.comm is None:
                getattr(dataset, stock.__name__)()
            else:
                stock(self)

    return method


def _open_at_low_level(
    name: bytes, flags: int, mode: str, fapl: Anything, start: Callable[[PropertyList], FileId]
) -> FileId:
    def starter(file: H5Object, mode: str) -> None:
        access_list = h5p.create(h5p.FILE_ACCESS) if fapl is None else fapl.copy()
        file.vfd_session.configure(access_list)
        h5py.Group.__init__(file, start(access_list))

    def ours(way: Ours) -> FileId:
        open_file(file := h5py.File.__new__(h5py.File), *way, starter)
        call(file.vfd_session, file.vfd_session.expose, file.id)
        return closing_id(file.id)

    with phil:
        if is_decided():
            return start(fapl)
        request = request_of(fapl)
    if request is not None:
        return ours(Ours(MpioFile, parallel_options(name, mode, *request, {})))
    return open_as_chosen(_as_a_call(name, flags, mode, fapl), ours, lambda: start(fapl))


def _as_a_call(name: bytes, flags: int, mode: str, fapl: Anything) -> Call:
    driver, keywords = h5fd.SEC2 if fapl is None else fapl.get_driver(), {}
    if driver == h5fd.CORE:
        return Call(name, mode, "core", {"backing_store": fapl.get_fapl_core()[1]})
    if flags & (h5f.ACC_SWMR_READ | h5f.ACC_SWMR_WRITE):
        return Call(name, mode, "SWMR", {})
    if fapl is not None and driver == h5fd.SEC2:
        keywords = {"locking": bool(fapl.get_file_locking()[0])}
        if not settings.journal:
            keywords["page_buf_size"] = fapl.get_page_buffer_size()[0]
    return Call(name, mode, None if driver == h5fd.SEC2 else "other", keywords)


def file_creator(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def create(
        name: bytes,
        flags: int = h5f.ACC_TRUNC,
        fcpl: PropertyList | None = None,
        fapl: PropertyList | None = None,
    ) -> FileId:
        mode = "w" if flags & h5f.ACC_TRUNC and not flags & h5f.ACC_EXCL else "x"
        return _open_at_low_level(name, flags, mode, fapl, partial(stock, name, flags, fcpl))

    return create


def file_opener(stock: Callable[..., FileId]) -> Callable[..., FileId]:
    def open_(name: bytes, flags: int = h5f.ACC_RDWR, fapl: PropertyList | None = None) -> FileId:
        mode = "r+" if flags & h5f.ACC_RDWR else "r"
        return _open_at_low_level(name, flags, mode, fapl, partial(stock, name, flags))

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
