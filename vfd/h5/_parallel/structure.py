"""Replicated calls that change the file's structure, and the space that they give to raw data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from h5py import h5o

from .._bridge.types import ObjectId
from .._store.call import Writes
from . import allocation
from .blocks import Blocks
from .store import ParallelStore


class Structure:
    def __init__(self, store: ParallelStore, blocks: Blocks) -> None:
        self._store, self._blocks = store, blocks

    @contextmanager
    def replicated(
        self, *, early: bool, strings: bool, zeros: bool = False, compare: bool = False
    ) -> Iterator[None]:
        """A replicated call that gives raw data its space, and may write it.

        `early` gives a dataset all its space at once, `zeros` promises that nothing else is
        written, and `compare` takes a step even if this rank's data is all zeros.
        """
        store = self._store
        if store.deleted.has_new:
            self._blocks.land("freeing space")  # Their writes come first, and may be to that space.
            store.free_new_objects()
        if strings:
            store.flush_hdf5()  # Storing strings begins with a flush, which changes the free space.
        free = store.holes.now()
        if len(free) and not store.file.journal and store.holes.commit_uses(free):
            self._blocks.land("reusing space")
            store.checkpoint("reusing space")
            free = store.holes.now()
        with store.held(strings=strings, how=Writes.ZEROS if zeros else Writes.REPLICATED):
            store.replicated.begin(free)
            was_early = store.allocates_early(early)
            try:
                yield
            finally:
                store.allocates_early(was_early)
                free = store.holes.now() if store.replicated.may_reuse_space else free
                store.attempt(lambda: store.replicated.end(free, compare=compare))

    def allocate_datasets(
        self, location: ObjectId, path: bytes, *, known_to_need_none: bool = False
    ) -> None:
        """Collective: give space to the datasets under `path` that have none."""

        def look() -> list[bytes] | None:
            found = [] if known_to_need_none else allocation.unallocated_datasets(location, path)
            return found

        with self._store.steps.fatal():
            names = self._store.file.team.from_first("looking for datasets without space", look)
        for name in names or ():
            with self.replicated(
                early=True, strings=allocation.has_objects(h5o.open(location, name))
            ):
                h5o.open(location, name)
