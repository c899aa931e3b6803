"""One opening of a file that several ranks write."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import vfd

from .._bridge import files, private
from .._bridge.guard import call
from .._bridge.types import Anything, Array, Bytes, FileId, H5Object, ObjectId
from .._core import appending
from .._core.creation import NewDataset
from .._core.links import linked
from .._core.options import Options
from .._core.session import Session, open_sessions, session_of
from .._store import sharing
from .._store.store import Ending, Store
from .._values.normalise import Selection
from .._values.pipeline import Pipeline
from .._workarounds import readers
from . import allocation, creating
from .blocks import WHOLE_FILE, Blocks
from .store import ParallelStore
from .structure import Structure
from .values import FirstRankWins, has_references

IN_ANOTHER_FILE = (
    "is in another file, which a parallel writer can only read; open that file by itself"
)


class ParallelSession(Session):
    store: ParallelStore

    def __init__(self, store: ParallelStore, options: Options, classes: Mapping[type, type]):
        super().__init__(store, options, classes)
        self.blocks = Blocks(store, partial(call, self, self._allocating_late))
        self.structure = Structure(store, self.blocks)
        readers.make_them_ask(_require_nothing_waiting)
        self._first_rank_wins = FirstRankWins(store.steps)
        self._linked: dict[object, Store] = {}

    def run(
        self, method: Callable[..., Anything], /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        self.store.before_call()
        return self.adopt(self._allocating_late(method, *arguments, **keywords))

    def _allocating_late(
        self, method: Callable[..., Anything], /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        """HDF5 would give an empty filtered dataset all its space when one rank opens it."""
        was_early = self.store.allocates_early(False)
        try:
            return method(*arguments, **keywords)
        finally:
            self.store.allocates_early(was_early)

    def start(self, file_id: FileId) -> None:
        super().start(file_id)
        file = self.store.file
        if file.mode == "r+":
            known = file.team.rank == 0 and allocation.is_known_as_allocated(file)
            self.structure.allocate_datasets(file_id, b"/", known_to_need_none=known)
        self.store.allocates_early(True)

    def create_dataset(self, group: H5Object, new: NewDataset) -> H5Object:
        return creating.create_dataset(self, group, new)

    def write(
        self, dataset: H5Object, way: Pipeline, selection: Selection, array: Array, *field: str
    ) -> bool:
        identifier = private.id_of(dataset)
        if field or private.is_collective(dataset):
            return False
        if (writer := identifier.writer()) is not None:
            return way.write(selection, array, writer)
        if not self.store.is_in_a_block:
            return way.write(selection, array)
        with self.blocks.own_write(identifier.address):
            return way.write(selection, array)

    def append(self, dataset: H5Object, rows: Anything) -> slice:
        steps, name, failure = self.store.steps, f"append on {dataset.id.label}", None
        try:
            if has_references(dataset.dtype):
                raise NotImplementedError("references cannot differ by rank: resize, and assign")
            rows = appending.as_rows(dataset, rows)
        except Exception as error:
            failure = error
        if steps.largest(name, failure is not None)[0]:
            with steps.team.step(name):  # Bad rows harm nothing, so the file stays sound.
                if failure is not None:
                    raise failure
        counts, start = steps.gather(len(rows)), len(dataset)
        appending.grow_to(dataset, start + sum(counts))
        with dataset.collective:
            return appending.put_rows(dataset, start + sum(counts[: steps.team.rank]), rows)

    def land_with(self, team: vfd.Team, name: str) -> None:
        """In a call that all of `team` make: if those are our ranks, land the writes that wait."""
        ours, mpi = self.store.file.team.comm, vfd.load_mpi()
        if ours is not None and team.comm is not None and ours.Compare(team.comm) == mpi.CONGRUENT:
            self._allocating_late(self.blocks.land, name)

    def adopt(self, thing: Anything) -> Anything:
        adopted = super().adopt(thing)
        if hasattr(type(adopted), "take_over_id"):
            adopted.take_over_id()
        return adopted

    def require_own(self, thing: ObjectId, name: object) -> None:
        if self.follows_links and not self.owns(thing):
            raise NotImplementedError(f"{name!r} {IN_ANOTHER_FILE}")

    def describe(
        self, call_name: str, identifier: ObjectId, /, *arguments: object, **keywords: object
    ) -> None:
        """Before a replicated call: refuse it in another file, and add it to the history."""
        where = (files.name_of(identifier) or b"").decode(errors="replace")
        self.require_own(identifier, where)
        self.store.history.add(call_name, where, arguments, keywords)

    def agreed(self, what: str, value: Anything) -> Anything:
        """The value to store, where all ranks give one."""
        if self.options.differing == "first":
            return self._first_rank_wins.choose(what, value)
        return value

    def _other_store(self, path: str, driver: vfd.Driver | None, writing: bool) -> Store:
        """Each rank reads a linked file by itself, and none may write it."""
        identity = sharing.identity(path, driver)
        if self.store.is_changing_structure:
            raise NotImplementedError(f"the destination, in {path!r}, {IN_ANOTHER_FILE}")
        for other in open_sessions():
            if (
                isinstance(other, ParallelSession)
                and other.is_of(path, driver)
                and other.is_unflushed
            ):
                raise NotImplementedError(f"{path!r} is being written too; flush it before linking")
        if identity not in self._linked:
            store = linked(_ReadOnlyStore, vfd.open(path, driver=driver), shared=False)
            store.after_close.append(partial(self._linked.pop, identity))
            self._linked[identity] = store
        return self._linked[identity]

    @property
    def is_unflushed(self) -> bool:
        """Whether a reader of the file would miss its newest objects, or waiting writes."""
        store = self.store
        return bool(store.history.entries or self.blocks.waiting or store.queue.rounds)

    def block(self) -> AbstractContextManager[None]:
        return self.blocks.block(WHOLE_FILE, "the file")

    def flush(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        self.store.require_owner()
        self._allocating_late(self.blocks.require_none_filtered, "flush")
        self._allocating_late(self.blocks.land, "flush")
        self._allocating_late(self.store.commit, "flush", sync=sync)

    def close(self, close_ids: Callable[[], None], ending: Ending) -> None:
        try:
            if not (self.is_opening or self.store.file.inherited):
                call(self, self.store.finish_sharing, self)
                call(self, self._allocating_late, self.blocks.close, ending)
        except Exception as error:
            super().close(close_ids, Ending.of_with(error))
            raise
        super().close(close_ids, ending)


def _require_nothing_waiting(source: ObjectId) -> None:
    """For a copy that one rank may be making alone, and that reads past our handles."""
    if isinstance(session := session_of(source), ParallelSession) and session.blocks.waiting:
        raise NotImplementedError(
            "the file has writes that wait; copy from it after the collective block, or a flush"
        )


class _ReadOnlyStore(Store):
    """HDF5 opens a writer's linked files for writing. What it does to them stays in memory."""

    def set_eoa(self, eoa: int) -> None:
        self.eoa = eoa

    def write(self, kind: vfd.MemType, addr: int, memory: Bytes) -> None:
        if kind is vfd.MemType.DRAW:
            self.write_many(kind, ())
        self.overlay.put(addr, memory.tobytes())

    def write_many(self, kind: vfd.MemType, request: Sequence[vfd.Pieces]) -> None:
        raise OSError(errno.EROFS, f"the dataset {IN_ANOTHER_FILE}", self.file.path)

    def truncate(self) -> None:
        pass
