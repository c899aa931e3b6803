"""Opening an HDF5 file: its `vfd.File`, its store and its session, and then HDF5 on top."""

from __future__ import annotations

import errno
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import h5py

import vfd

from ._bridge import callbacks, collector, private
from ._bridge.format import read_superblock
from ._bridge.guard import call
from ._bridge.types import H5Object, PropertyList
from ._core import classes
from ._core.options import Options, no_swmr
from ._core.session import Session, open_for_hdf5
from ._parallel import classes as parallel_classes
from ._parallel import group as parallel_group
from ._parallel.session import ParallelSession
from ._parallel.store import ParallelStore
from ._store import sharing
from ._store.serial import LinkedStore, SerialStore, StockStore, is_ordinary
from ._store.store import Ending, MemberSizeError, Store
from ._workarounds import alignment

# Has HDF5 open a file object, in a mode. The object's session configures the access list.
Starter = Callable[[H5Object, str], None]

_MOST_TRIES = 10

h5py.register_driver("vfd", lambda access_list, configure: configure(access_list))


def start_with_h5py(file: H5Object, mode: str) -> None:
    session = file.vfd_session
    path, keywords = session.options.path, dict(session.options.keywords)
    # Where opening fails, h5py's own mode a would go on to create.
    user_block = keywords.pop("userblock_size", None) if mode == "a" else None
    mode = "r+" if mode == "a" else mode
    if session.options.is_left_to_hdf5:
        keywords |= {"swmr": True} | ({} if session.options.locking else {"locking": False})
    h5py.File.__init__(file, path, mode, "vfd", configure=session.configure, **keywords)
    if user_block is not None and user_block != file.userblock_size:
        raise ValueError(f"the file's user block has {file.userblock_size} bytes")


def close_ids(file: H5Object) -> None:
    if private.has_id(file):
        h5py.File.close(file)


def open_file(
    file: H5Object, base: type, options: Options, starter: Starter = start_with_h5py
) -> None:
    """`file` is a new object of our class `base`, of h5py's class, or of a subclass of either."""
    with vfd.together(options.comm) as team:
        options.check(team)
    parallel = team.size > 1 and options.mode != "r"
    given: type = type(file)
    file.__class__ = _class_when_open(given, base, parallel)
    ours = parallel_classes.CLASSES if parallel else classes.CLASSES
    ours = ours | {h5py.File: _class_when_open(base, base, parallel)}
    as_family = getattr(options.driver, "name", None) == "family"
    aligns_small, tries = True, _MOST_TRIES if options.mode == "r" and team.size == 1 else 0
    with private.phil, collector.watching():
        while True:
            try:
                _try_opening(file, options, ours, starter, parallel, as_family, aligns_small)
                file.vfd_session.base = base
                return
            except alignment.AlignedRecordError:
                aligns_small = False
            except MemberSizeError as error:
                options.driver = replace(options.driver, member_size=error.member_size)
            except OSError as error:
                # A reader that has shown nothing yet may as well show the next commit.
                if error.errno == errno.ESTALE and options.version is None and tries:
                    tries -= 1
                    continue
                # A copy of a family, in one file or on another driver, still says what it was.
                if as_family or "family driver should be used" not in str(error):
                    raise
                as_family = True


def _try_opening(
    file: H5Object,
    options: Options,
    ours: dict[type, type],
    starter: Starter,
    parallel: bool,
    as_family: bool,
    aligns_small: bool,
) -> None:
    mode, writing = options.mode, options.mode != "r"
    found = _open_already(options)
    if found is not None and found.file.inherited and options.swmr:
        found = None  # A child's copy of a writer never sees what the parent adds.
    if isinstance(found, LinkedStore):
        if mode in ("w", "x", "w-"):
            raise OSError(errno.EBUSY, "an open file has changed it through a link", options.path)
        found.openings_by_name += 1
    store = found or call(None, _new_store, options, parallel)
    if found is None and mode in ("a", "x", "w-") and not store.eof:
        mode = "w"  # The file is ours, and empty.
    if isinstance(store, ParallelStore):
        session: Session = ParallelSession(store, options, ours)
    else:
        session = Session(store, options, ours)

    def configure(access_list: PropertyList) -> None:
        if options.is_left_to_hdf5:
            return
        callbacks.use_on(access_list, open_for_hdf5, as_family=as_family)
        store.configure(access_list)
        if not aligns_small:
            alignment.spare_small_objects(access_list)

    file.vfd_session, session.configure = session, configure
    try:
        with store.file.team.step("opening the HDF5 file"):
            if isinstance(store, StockStore) and not (found or writing or options.is_left_to_hdf5):
                store.begin_reading(locking=options.locking)
            changes_an_old_file = found is None and writing and store.eof
            if changes_an_old_file:
                store.check_superblock()
            call(session, starter, file, mode)
            if changes_an_old_file and aligns_small:
                alignment.check(file.id)
        call(session, session.start, file.id)
    except BaseException as error:
        with suppress(Exception):
            session.close(partial(close_ids, file), Ending(vfd.File.abort, error))
        raise
    session.file = weakref.ref(file)
    session.opened()


def _open_already(options: Options) -> Store | None:
    path, driver, journal = options.path, options.driver, bool(options.journal)
    if not _may_be_shared(options):
        return None
    if options.version is not None:
        # Only a reader of a journal or a URL notices a change. Any other is shared as a twin,
        # once opening the file has shown that the version is still there.
        journal = journal or "://" not in path
        return sharing.find_reader(path, driver, options.version, journal=journal)
    if options.as_stock and not options.wants_the_newest:
        return sharing.find_as_stock(path, driver, writing=options.mode != "r")
    return None if journal else sharing.find(path, driver, writing=options.mode != "r")


def _may_be_shared(options: Options) -> bool:
    return options.comm is None and not (options.staged or options.is_a_file_object)


def needs_hdf5s_reader(file: vfd.File, options: Options) -> bool:
    """Whether a reader is beside a writer in HDF5's own SWMR mode, or has said that it may be."""
    if not is_ordinary(file):
        if options.swmr and not (file.journal or options.as_stock):
            raise no_swmr(file)
        return False
    return (options.swmr and not file.journal) or read_superblock(file).has_swmr_writer


def _new_store(options: Options, parallel: bool) -> Store:
    file, shared = options.open(), _may_be_shared(options)
    try:
        if file.mode == "r":
            options.is_left_to_hdf5 = needs_hdf5s_reader(file, options)
        # Beside a journalled writer of its own, a program that knows of vfd reads the last commit.
        is_private = file.mode != "r" and file.journal and not options.as_stock
        shared = shared and not (is_private or options.is_left_to_hdf5)
        if shared and (twin := sharing.twin_of(file)):
            return twin
        kind = ParallelStore if parallel else StockStore if options.as_stock else SerialStore
        store = kind(file)
    except BaseException:
        file.abort()
        raise
    sharing.remember(store, shared=shared)
    if options.is_temporary:
        store.after_closing_as_owner(partial(vfd.delete, options.path, driver=options.driver))
    return store


@cache
def _class_when_open(given: type, base: type, parallel: bool) -> type:
    """A program's own subclass comes first, so that its methods still override ours."""
    is_a_subclass = given is not base and given is not h5py.File
    bases = [given] if is_a_subclass else []
    bases += [] if is_a_subclass and issubclass(given, base) else [base]
    bases += [parallel_group.Group] if parallel else []
    kind = private.mixed(tuple(bases)) if len(bases) > 1 else bases[0]
    return kind if is_a_subclass else private.stand_in(kind, h5py.File)
