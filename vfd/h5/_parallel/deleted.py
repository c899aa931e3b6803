"""Objects that have lost their name, held open so that all ranks free them at the same moment.

HDF5 frees such an object when its last handle goes, which differs between ranks. Holding it until
a commit also keeps its space from new data while the file on disk still has it.
"""

from __future__ import annotations

from .._bridge import files
from .._bridge.types import FileId, ObjectId
from .._store.store import Store
from .steps import Steps


class Deleted:
    def __init__(self, store: Store, steps: Steps, file_id: FileId) -> None:
        self._store, self._steps, self._file_id = store, steps, file_id
        self._held: list[ObjectId] = []
        self.created: set[int] = set()  # The addresses of the datasets since the last commit.
        self._committed_eoa = 0
        self.has_new = False  # Whether an object has been deleted that no commit has had.

    def committed(self, eoa: int) -> None:
        self._committed_eoa, self.has_new = eoa, False
        self.created.clear()

    def _is_new(self, thing: ObjectId) -> bool:
        return (
            address := files.address_of(thing)
        ) >= self._committed_eoa or address in self.created

    def __len__(self) -> int:
        return len(self._held)

    def hold(self, thing: ObjectId) -> None:
        """It must be a handle that nobody else has."""
        # HDF5 cannot store a count of 0, and would lose it when the header leaves the cache.
        files.count_link(thing, +1)
        self._held.append(thing)
        self.has_new |= self._is_new(thing)

    def free_unused(self, *, only_new: bool) -> None:
        """Collective: free those to which no rank has a handle, and their members likewise."""
        with self._steps.together("freeing deleted objects"):
            ours = {thing.id for thing in self._held}
            others = (found for found in files.open_objects(self._store) if found.id not in ours)
            mine = set(map(files.address_of, others))
        in_use = sorted(set().union(*self._steps.gather(mine)))
        with self._steps.fatal():
            kept = [files.open_at(self._file_id, address) for address in in_use]
            old = [thing for thing in self._held if only_new and not self._is_new(thing)]
            self._held = [thing for thing in self._held if not only_new or self._is_new(thing)]
            self.free_all()
            self._held += old
            for thing in kept:
                if not files.is_linked(thing):
                    self.hold(thing)
        self.has_new = False

    def free_all(self) -> None:
        while self._held:
            files.count_link(thing := self._held.pop(), -1)
            files.close_id(thing)

    def close_the_others(self) -> None:
        """Before the file closes, so that the order of freeing is ours."""
        ours = {thing.id for thing in self._held}
        for found in files.open_objects(self._store):
            if found.id not in ours:
                files.close_id(found)
