"""One opening of an HDF5 file. Every object that is reached from it carries the session."""

from __future__ import annotations

import errno
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from types import SimpleNamespace

import h5py
from h5py import h5p

import vfd

from .._bridge import callbacks, files, private
from .._bridge.guard import call, state
from .._bridge.types import Anything, Array, FileId, H5Object, ObjectId, PropertyList
from .._store import sharing
from .._store.store import DROPPED, Ending, Store
from .._values.hold import holdings_of
from .._values.normalise import Selection
from .._values.pipeline import Pipeline
from . import appending
from .binding import Live
from .creation import NewDataset
from .links import Links, close_in_hdf5, is_outdated
from .options import Options

# HDF5 takes a URL for a relative path, and puts the working directory before its siblings.
_URL_IN_A_PATH = re.compile(r"/.*?/((?:[\w+.-]+::)*[\w+.-]+://.*)", re.S)


class Session:
    def __init__(self, store: Store, options: Options, classes: Mapping[type, type]) -> None:
        self.store, self.options = store, options
        self.is_opening = True
        # The file object that was opened, while it lives.
        self.file: Callable[[], H5Object] = lambda: None
        # Until a link has led elsewhere, every object is known to be in that file.
        self.follows_links = False
        self.writes_alone = store.file.mode != "r" and store.file.team.size == 1
        # Our class for each of h5py's. By identity, since ours are equal to theirs.
        self._classes = {id(theirs): ours for theirs, ours in classes.items()}
        self.base: type = h5py.File  # The class of ours that the file was opened as.
        # Adapts an access list to our driver, as it did when the file was opened.
        self.configure: Callable[[PropertyList], None] = store.configure
        store.hold()
        self._holds_store = True
        self._file_number: int | None = None
        holdings_of(store)  # From now on it hears of each fork.
        journal = options.journal or options.staged
        joins = options.as_stock and not options.wants_the_newest
        self.links = Links(locking=options.locking, journal=journal, pins=options.pins, joins=joins)
        self.live = Live() if store.file.mode == "r" else None
        self.awaits_refresh = False  # A refresh has closed the file, and could not open it again.

    def start(self, file_id: FileId) -> None:
        """Inside the guard: HDF5 has opened the file."""
        self.store.opened(file_id)

    def opened(self) -> None:
        self.is_opening = False
        self.store.file.at_exit(self._at_exit)
        if self.writes_alone:
            # If the file is dropped, and not closed.
            ending = Ending(vfd.File.abort) if self.store.file.staged else DROPPED
            self.store.after_close.append(partial(self.links.let_go, ending))
        if self.store not in _sessions:
            self.store.after_close.append(partial(_sessions.pop, self.store))
        _sessions[self.store] = self
        # A file closes when its last object is dropped. A collective close cannot be left to that.
        if self.store.file.team.comm is None:
            self._holds_store = False
            self.store.release()

    def run(
        self, method: Callable[..., Anything], /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        """What `guarded` does inside the guard."""
        self.store.before_call()
        return self.adopt(method(*arguments, **keywords))

    def adopt(self, thing: Anything) -> Anything:
        """h5py builds its own classes: make what it returns one of ours."""
        if (ours := self._classes.get(id(type(thing)))) is not None:
            thing.__class__, thing.vfd_session = ours, self
            if self.live is not None:
                self.live.new[id(thing)] = thing
        return thing

    def owns(self, thing: ObjectId) -> bool:
        """False for what is in another file, to which a link has led."""
        return callbacks.backend_of(thing) is self.store

    def place_of(self, thing: ObjectId) -> tuple[Store | None, int]:
        """An object's store and address. A link or a mount may have led to another file."""
        number, address = files.place_of(thing)
        if number == self._file_number:
            return self.store, address
        store = callbacks.backend_of(thing)
        if store is self.store:
            self._file_number = number
        return store if isinstance(store, Store) else None, address

    def expose(self, thing: ObjectId) -> None:
        """The program is given an identifier, with which it can read and write unseen."""
        store, _ = self.place_of(thing)
        if store is not None and store.file.mode != "r" and store.file.team.size == 1:
            holdings_of(store).expose()

    # What differs on ranks

    def create_dataset(self, group: H5Object, new: NewDataset) -> H5Object:
        new, array = new.apart_from_its_data()
        dataset = self.adopt(new.make(group))
        if new.keywords and (holdings := holdings_of(self.store)).has_forked:
            holdings.unknown_to_children.add(files.address_of(private.id_of(dataset)))
        if array is not None:
            dataset.write_direct(array)
        return dataset

    def write(
        self, dataset: H5Object, way: Pipeline, selection: Selection, array: Array, *field: str
    ) -> bool:
        """False leaves it to h5py."""
        if not field:
            return way.write(selection, array)
        is_alone = not (holdings_of(way.store).has_forked or way.store.file.inherited)
        return is_alone and way.write_field(selection, field[0], array)

    def append(self, dataset: H5Object, rows: Anything) -> slice:
        rows, start = appending.as_rows(dataset, rows), len(dataset)
        appending.grow_to(dataset, start + len(rows))
        return appending.put_rows(dataset, start, rows)

    def block(self) -> AbstractContextManager[None]:
        """A collective block on the whole file."""
        return self._readers_block()

    @contextmanager
    def _readers_block(self) -> Iterator[None]:
        self.store.enter_block()
        try:
            yield
        finally:
            self.store.leave_block()

    def flush(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        def with_the_links() -> None:
            flush_hdf5()  # Only this reaches the chunks that a virtual dataset's sources hold.
            self.links.commit(self._access_list, sync)

        holdings_of(self.store).settle()
        self.store.flush_all(with_the_links, sync)

    def _access_list(self) -> PropertyList:
        access_list: PropertyList = h5p.create(h5p.FILE_ACCESS)
        self.configure(access_list)
        return access_list

    # Refreshing and closing

    def advance(self) -> bool:
        """Collective: whether there is anything newer. The store moves on, unless it is shared."""
        store, file = self.store, self.store.file
        holdings_of(store).settle()  # Another thread's read must end within its commit.
        if file.mode == "r" and store.was_shared:
            path, journal = store.absolute_path, bool(file.journal)
            moved = is_outdated(path, file.driver, file.version, journal=journal)
        else:
            moved = file.refresh()
        return bool(file.team.largest("refresh: the links", moved or self.links.are_outdated())[0])

    def restart(self, start: Callable[[], None]) -> None:
        """Have HDF5 close the file, whose contents have changed under it, and open it again."""
        self.store.hold()
        self.is_opening = True
        self.links.pins.clear()
        self.links.joins = False  # Another reader may be at an older commit.
        try:
            files.close_everything(self.store)
            holdings_of(self.store).clear()
            self.store.start_again()
            with self.store.file.team.step("refresh: opening the HDF5 file"):
                call(self, start)
        finally:
            self.is_opening = False
            self.store.release()

    @property
    def leaves_work_to_another_opening(self) -> bool:
        """Whether closing this opening may leave the file open, and so commit nothing by itself."""
        store, file = self.store, self.store.file
        writes = self.writes_alone and self.options.mode != "r" and not file.inherited
        may_flush = store.failure is None and store.end_share is None
        return bool(writes and file.journal and store.was_shared and may_flush)

    def close(self, close_ids: Callable[[], None], ending: Ending) -> None:
        store = self.store

        def close() -> None:
            if not self._holds_store:
                store.hold()  # So that it is we who close it, and not one of HDF5's callbacks.
            self._holds_store = False
            with ExitStack() as afterwards:
                afterwards.callback(store.release, ending)
                afterwards.callback(self._end_links, ending)
                afterwards.callback(store.close_hdf5, close_ids, ending)
                store.attempt(partial(holdings_of(store).settle, forgetting=True))
            if ending.error is None and not store.file.closed:
                store.require_sound()  # Another opening still has it.

        try:
            call(self, close)
        except BaseException as error:
            if ending.error is None or not isinstance(error, Exception):
                self._note_dropped_work(error)
                raise
            if error is not ending.error:
                ending.error.add_note(f"Closing {store.file.path!r} failed too: {error!r}")
        if ending.error is not None:
            self._note_dropped_work(ending.error)

    def _end_links(self, ending: Ending) -> None:
        file = self.store.file
        if file.inherited or not self.links.journalled:
            return
        is_discarded = self.store.failure is not None or (file.staged and ending == Ending())
        if is_discarded or ending.error is not None or ending.method is vfd.File.abort:
            self.links.roll_back()
        else:
            self.links.commit(self._access_list, sync=False)
            self.links.let_go(Ending())  # Objects that are still open stay so, as in h5py.

    def _note_dropped_work(self, error: BaseException) -> None:
        note = self.store.dropped_work()
        if note and note not in getattr(error, "__notes__", ()):
            error.add_note(note)
            # Python shows no note of these, and a stock program may catch any without a thought.
            if self.options.as_stock or isinstance(error, SystemExit | GeneratorExit):
                warnings.warn(note, RuntimeWarning, stacklevel=2)

    def _at_exit(self, error: BaseException | None) -> None:
        """HDF5's own exit handler would call the driver after Python has gone."""
        ending = Ending() if error is None else Ending.of_with(error)
        try:
            self.close(partial(files.close_everything, self.store), ending)
        except vfd.DamagedError as damage:
            if damage.errno != errno.ENOENT:  # A scratch file may well have been removed.
                raise

    def linked_store(self, path: str, driver: vfd.Driver | None, writing: bool) -> Store:
        """The store of a file that an external link or a virtual dataset names."""
        if self.is_of(path, driver):
            return self.store
        return self._other_store(path, driver, writing)

    def is_of(self, path: str, driver: vfd.Driver | None) -> bool:
        file = self.store.file
        return sharing.identity(path, driver) == sharing.identity(
            self.store.absolute_path, file.driver
        )

    def _other_store(self, path: str, driver: vfd.Driver | None, writing: bool) -> Store:
        store = self.links.store_of(path, driver, writing)
        if store in self.links.journalled and store not in _sessions:
            store.file.at_exit(partial(self._at_exit_with, store))
        return store

    def _at_exit_with(self, linked: Store, error: BaseException | None) -> None:
        """The linked file is the newer, and so is closed first. But it ends as this one does."""
        if not self.store.file.closed:
            self._at_exit(error)
        call(None, close_in_hdf5, linked)


# `install` sets it: then an exit with status 0, or a dropped generator, is a clean end of `with`.
with_blocks = SimpleNamespace(commit_unless_failing=False)
# The latest session of each open store.
_sessions: dict[object, Session] = {}
# The methods that change more than a dataset's values.
_CHANGES = {
    *("create", "modify", "create_dataset", "create_group", "create_virtual_dataset", "move"),
    *("__delitem__", "resize", "append", "set_extent", "make_scale", "attach_scale"),
    *("detach_scale", "write_direct_chunk"),
}


def session_of(thing: ObjectId) -> Session | None:
    """For an identifier that came from h5py's low-level API."""
    return _sessions.get(callbacks.backend_of(thing))


def open_sessions() -> list[Session]:
    """In the order in which they were opened."""
    return [session for session in _sessions.values() if not session.store.file.closed]


def guarded(method: Callable[..., Anything], *, changes: bool = False) -> Callable[..., Anything]:
    """Run a method of one of our objects inside the guard, and adopt what it returns."""
    changes = changes or method.__name__ in _CHANGES

    @wraps(method)
    def through_the_session(
        self: H5Object, /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        session = self.vfd_session
        if changes:
            session.store.require_owner()
        return call(session, session.run, method, self, *arguments, **keywords)

    return through_the_session


def open_for_hdf5(path: str, writing: bool) -> Store | None:
    """The file that a session is opening, or one that it links to. HDF5 tries several folders."""
    session = state.caller if isinstance(state.caller, Session) else None
    if session is not None and session.is_opening:
        return session.store
    name, failure = os.path.basename(path), None
    state.sought.setdefault(name, None)
    for candidate, driver in _candidates(path, session):
        try:
            if session is None:
                return Links(locking=True, journal=False, pins={}).store_of(
                    candidate, driver, writing
                )
            session.follows_links = True
            return session.linked_store(candidate, driver, writing)
        except (FileNotFoundError, NotADirectoryError) as error:
            state.sought[name] = error
        except Exception as error:
            failure = error
    if failure is not None:
        raise failure
    return None


def _candidates(path: str, session: Session | None) -> Iterator[tuple[str, vfd.Driver | None]]:
    paths = [match[1] if (match := _URL_IN_A_PATH.fullmatch(path)) else path]
    if session is not None and os.path.islink(parent := session.store.file.path):
        # As with sec2, a sibling of a symbolic link's target is found too.
        relative = os.path.relpath(path, os.path.dirname(parent) or ".")
        paths.append(os.path.join(os.path.dirname(os.path.realpath(parent)), relative))
    for candidate in paths:
        if session is not None and session.options.driver is not None:
            yield candidate, session.options.driver
        yield candidate, None


def unopened_source() -> BaseException | None:
    """Why a file that HDF5 asked for during this call is not open now, if one is not."""
    opened = sharing.open_names()
    for name, error in state.sought.items():
        if name not in opened:
            return error or OSError(f"{name!r} does not hold the source of this virtual dataset")
    return None
