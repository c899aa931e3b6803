"""A rank's writes to filtered chunks, which wait until the ranks meet."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from h5py import h5d, h5s

from .._bridge import files
from .._bridge.scratch import scratch_dataset
from .._bridge.types import Array, Corner, DatasetId, SpaceId, TypeId
from .._store.store import Store
from .._values.cut import Patch, as_bytes, cut
from .._values.encode import Encoded
from .._values.hold import Change
from .._values.normalise import Selection, selection_in
from .._values.pipeline import ChunkedPipeline, pipeline_of
from .spool import Spool

# A chunk that is read with more changes than this has them merged, so that reads stay quick.
_MOST_CHANGES = 8

# Orders different ranks' changes: by the blocks between them, and then by the clock.
Moment = tuple[int, bool, int]


class Drafts:
    def __init__(self, store: Store, dataset: DatasetId, spool: Spool) -> None:
        way = pipeline_of(store, dataset, files.address_of(dataset), dataset.get_create_plist)
        if not isinstance(way, ChunkedPipeline):
            raise NotImplementedError("this dataset leaves edge chunks unfiltered; write it alone")
        self.way, self._stream, self._spool = way, way.layout.stream, spool
        if not self._stream.chain.encodes:
            self._stream.chain.scratch  # noqa: B018  (If that fails, say so before any write.)
        self._changes: dict[Corner, list[tuple[Moment, Callable[[], Change]]]] = defaultdict(list)
        # For a chunk that is read: how many of its changes are merged, and the result.
        self._merged: dict[Corner, tuple[int, Callable[[], list[Change]]]] = {}
        self._store, self._time = store, 0

    def corners(self) -> list[Corner]:
        return list(self._changes)

    def add(self, selection: Selection, cells: Array, written: Array | None = None) -> bool:
        for corner, where, taken in cut(selection, self._stream.chunks)[1]:
            patch = Patch(where, np.array(cells[taken], order="C"), written)
            if patch.covers(self._stream.chunks):
                self._forget(corner)
            self._keep(corner, patch, sum(getattr(x, "nbytes", 0) for x in (patch.cells, *where)))
        return True

    def add_encoded(self, corner: Corner, encoded: Encoded) -> None:
        self._forget(corner)
        self._keep(corner, encoded, len(encoded.data))

    def add_changes(self, chunks: Iterable[tuple[Corner, list[Change]]]) -> None:
        """Of chunks that have none yet."""
        for corner, changes in chunks:
            for change in changes:
                size = change.cells.nbytes if isinstance(change, Patch) else len(change.data)
                self._keep(corner, change, size)

    def _keep(self, corner: Corner, change: Change, size: int) -> None:
        self._time = max(self._time, time.time_ns())
        moment = self._store.blocks_begun, not self._store.is_in_any_block, self._time
        self._changes[corner].append((moment, self._spool.keep(change, size)))

    def take(self, corner: Corner) -> list[tuple[Moment, Change]]:
        return [(moment, load()) for moment, load in self._changes.pop(corner)]

    def changes(self, corner: Corner) -> list[Change]:
        """For reading. What lands is not merged, since other ranks' changes may fall between."""
        kept = self._changes.get(corner, [])
        count, merged = self._merged.get(corner, (0, list))
        changes = [*merged(), *(load() for _, load in kept[count:])]
        patches = [change for change in changes if isinstance(change, Patch)]
        if len(patches) > _MOST_CHANGES:
            changes[-len(patches) :] = [self._as_one(patches)]  # An encoded chunk comes first.
            size = 2 * self._stream.chunk_bytes
            self._merged[corner] = len(kept), self._spool.keep(list(changes), size)
        return changes

    def _forget(self, corner: Corner) -> None:
        self._changes[corner].clear()
        self._merged.pop(corner, None)

    def _as_one(self, patches: Sequence[Patch]) -> Patch:
        cells, written = np.zeros((2, *self._stream.chunks), self.way.stored.cell)
        for patch in patches:
            patch.apply(cells)
            ones = np.ones_like(as_bytes(patch.cells)).view(cells.dtype)[..., 0]
            patch._replace(cells=ones).apply(written)
        return Patch(self._stream.whole, cells, as_bytes(written).view(bool))

    def read(self, in_memory: SpaceId, in_file: SpaceId, array: Array, kind: TypeId | None) -> None:
        """As `DatasetID.read`, from a copy of the chunks with this rank's writes in them."""
        stream, source = self._stream, self.way.dataset
        space = source.get_space() if in_file is h5s.ALL else in_file
        cuts = cut(selection_in(space), stream.chunks)[1] if space.get_select_npoints() else ()
        touched = [corner for corner, _, _ in cuts]
        if any(corner in self._changes for corner in touched):
            source = scratch_dataset(self.way.stored.id, source.shape, stream.chunks)
            with self.way.turn():
                for corner in touched:
                    source.write_direct_chunk(
                        corner, stream.built(corner, self.changes(corner)).tobytes()
                    )
        h5d.DatasetID.read(source, in_memory, in_file, array, kind)
