"""One opening of a file that several ranks write."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import vfd

from .._bridge import files
from .._bridge.guard import call
from .._bridge.types import Anything, Bytes, ObjectId
from .._core.links import linked
from .._core.options import Options
from .._core.session import Session
from .._store import sharing
from .._store.store import Ending, Store
from .blocks import WHOLE_FILE, Blocks
from .store import ParallelStore
from .values import FirstRankWins

IN_ANOTHER_FILE = (
    "is in another file, which a parallel writer can only read; open that file by itself"
)


class ParallelSession(Session):
    store: ParallelStore

    def __init__(self, store: ParallelStore, options: Options, classes: Mapping[type, type]):
        super().__init__(store, options, classes)
        self.chooses_cache = False
        self.blocks = Blocks(store, partial(call, self, self._run_late))
        store.land_blocks = self.blocks.land
        self._first_rank_wins = FirstRankWins(store.steps)
        self._linked: dict[object, Store] = {}

    def run(
        self, method: Callable[..., Anything], /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        self.store.before_call()
        return self.adopt(self._run_late(method, *arguments, **keywords))

    def _run_late(
        self, method: Callable[..., Anything], /, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        """HDF5 would give an empty filtered dataset all its space when one rank opens it."""
        was_early = self.store.allocates_early(False)
        try:
            return method(*arguments, **keywords)
        finally:
            self.store.allocates_early(was_early)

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
        if identity not in self._linked:
            store = linked(_ReadOnlyStore, vfd.open(path, driver=driver), shared=False)
            store.after_close.append(partial(self._linked.pop, identity))
            self._linked[identity] = store
        return self._linked[identity]

    def block(self) -> AbstractContextManager[None]:
        return self.blocks.block(WHOLE_FILE, "the file")

    def flush(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        self.store.require_owner()
        self._run_late(self.blocks.require_none_filtered, "flush")
        self._run_late(self.blocks.land_before, "flush")
        self._run_late(self.store.commit, "flush", sync=sync)

    def close(self, close_ids: Callable[[], None], ending: Ending) -> None:
        try:
            if not (self.is_opening or self.store.file.inherited):
                call(self, self._run_late, self.blocks.close, ending.error)
        except Exception as error:
            super().close(close_ids, Ending.of_with(error))
            raise
        super().close(close_ids, ending)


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
