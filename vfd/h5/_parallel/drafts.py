"""A rank's writes to a filtered dataset during a collective block, chunk by chunk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from math import prod

import numpy as np
from h5py import h5d, h5s

from .._bridge import chunks as hdf5_chunks
from .._bridge.scratch import scratch_dataset
from .._bridge.types import Array, Bytes, DatasetId, SpaceId, TypeId
from .._values.deflating import Deflater
from .patches import Corner, Encoded, Patch, cut
from .spool import Spool
from .transfers import Transfer

Change = Patch | Encoded

# A chunk that is read with more changes than this has them merged, so that reads stay quick.
_MOST_CHANGES = 8


class Codec:
    """Builds a dataset's chunks from changes, and filters them."""

    def __init__(self, dataset: DatasetId) -> None:
        created = dataset.get_create_plist()
        if hdf5_chunks.leaves_edges_unfiltered(created):
            raise NotImplementedError("this dataset leaves edge chunks unfiltered; write it alone")
        self.dataset, self.stored = dataset, dataset.get_type()
        self.chunks: Corner = created.get_chunk()
        self.filters = hdf5_chunks.filters_of(created)
        self._fill = hdf5_chunks.fill_element(dataset, created)
        self.chunk_bytes = prod(self.chunks) * len(self._fill)
        self.deflater = Deflater.for_pipeline(self.filters, len(self._fill))
        if self.deflater is None:
            self._scratch  # noqa: B018  (If that cannot be made, say so before anything is written.)

    @cached_property
    def _scratch(self) -> DatasetId:
        return scratch_dataset(self.stored, self.chunks, self.chunks, self.filters)

    def _inside(self, corner: Corner, shape: Corner) -> Corner:
        return tuple(
            min(n, end - at) for n, end, at in zip(self.chunks, shape, corner, strict=True)
        )

    def build(self, corner: Corner, changes: Sequence[Change], shape: Corner) -> Bytes:
        """A chunk as rows of bytes, with what the file has under its changes."""
        inside = self._inside(corner, shape)
        first = changes[0] if changes else None
        if len(changes) == 1 and isinstance(first, Patch) and first.covers(prod(self.chunks)):
            return first.values
        chunk = np.empty((*self.chunks, len(self._fill)), np.uint8)
        chunk.view(f"V{len(self._fill)}")[...] = self._fill.view(f"V{len(self._fill)}")
        if not any(
            isinstance(change, Encoded) or change.covers(prod(inside)) for change in changes
        ):
            self.transfer(h5d.DatasetID.read, self.dataset, corner, chunk, shape)
        for change in changes:
            if isinstance(change, Encoded):
                self._decode(change, chunk)
            else:
                change.apply(chunk)
        return chunk

    def transfer(
        self, move: Callable[..., None], dataset: DatasetId, at: Corner, chunk: Bytes, shape: Corner
    ) -> None:
        """Read or write the part of a chunk that lies within `shape`, with no conversion."""
        in_file, in_memory = dataset.get_space(), h5s.create_simple(self.chunks)
        in_file.select_hyperslab(at, self._inside(at, shape))
        in_memory.select_hyperslab((0,) * len(at), self._inside(at, shape))
        move(dataset, in_memory, in_file, chunk, self.stored)

    def encode(self, chunk: Bytes) -> Encoded:
        """Only with a `deflater` may this run on another thread."""
        if self.deflater is not None:
            return Encoded(0, self.deflater.encode(chunk))
        scratch = self._emptied_scratch()
        scratch.write(h5s.ALL, h5s.ALL, chunk, self.stored)
        return Encoded(*scratch.read_direct_chunk((0,) * len(self.chunks)))

    def _decode(self, encoded: Encoded, chunk: Bytes) -> None:
        # A dataset of its own, since HDF5 would remember an earlier chunk's filter mask.
        scratch = scratch_dataset(self.stored, self.chunks, self.chunks, self.filters)
        scratch.write_direct_chunk((0,) * len(self.chunks), encoded.data, encoded.mask)
        hdf5_chunks.forget_last_chunk(scratch, np.zeros(len(self.chunks), np.int64))
        scratch.read(h5s.ALL, h5s.ALL, chunk, self.stored)

    def _emptied_scratch(self) -> DatasetId:
        """HDF5 would keep the last chunk's filter mask for a new one of the same size."""
        self._scratch.set_extent((0,) * len(self.chunks))
        self._scratch.set_extent(self.chunks)
        return self._scratch


class Drafts:
    def __init__(self, dataset: DatasetId, spool: Spool) -> None:
        self.codec, self._spool = Codec(dataset), spool
        self._changes: dict[Corner, list[Callable[[], Change]]] = defaultdict(list)

    def corners(self) -> list[Corner]:
        return list(self._changes)

    def add(self, transfer: Transfer) -> None:
        for corner, where, rows in cut(transfer.in_file, self.codec.chunks, transfer.elements()):
            patch = Patch(where, transfer.as_stored(rows), transfer.fields)
            if patch.covers(prod(self.codec.chunks)):
                self._changes[corner].clear()
            self._keep(corner, patch, patch.values.nbytes + getattr(where, "nbytes", 0))

    def add_encoded(self, corner: Corner, encoded: Encoded) -> None:
        self._changes[corner].clear()
        self._keep(corner, encoded, len(encoded.data))

    def _keep(self, corner: Corner, change: Change, size: int) -> None:
        self._changes[corner].append(self._spool.keep(change, size))

    def take(self, corner: Corner) -> list[Change]:
        return [load() for load in self._changes.pop(corner)]

    def read(self, in_memory: SpaceId, in_file: SpaceId, array: Array, kind: TypeId) -> None:
        """As `DatasetID.read`, from a copy of the chunks with this rank's writes in them."""
        codec, source = self.codec, self.codec.dataset
        space, shape = source.get_space() if in_file is h5s.ALL else in_file, source.shape
        no_rows = np.empty((space.get_select_npoints(), 0), np.uint8)
        touched = {at for at, _, _ in cut(space, codec.chunks, no_rows)} if len(no_rows) else set()
        if any(corner in self._changes for corner in touched):
            source = scratch_dataset(codec.stored, shape, codec.chunks)
            for corner in touched:
                chunk = codec.build(corner, self._merged(corner), shape)
                codec.transfer(h5d.DatasetID.write, source, corner, chunk, shape)
        h5d.DatasetID.read(source, in_memory, in_file, array, kind)

    def _merged(self, corner: Corner) -> list[Change]:
        changes = [load() for load in self._changes.get(corner, ())]
        patches = [change for change in changes if isinstance(change, Patch)]
        if len(patches) <= _MOST_CHANGES:
            return changes
        merged = _as_one(patches, (*self.codec.chunks, self.codec.stored.get_size()))
        # An encoded chunk can only come first.
        del self._changes[corner][len(changes) - len(patches) :]
        self._keep(corner, merged, 2 * self.codec.chunk_bytes)
        return [*changes[: -len(patches)], merged]


def _as_one(patches: Iterable[Patch], shape: Corner) -> Patch:
    values, written = np.zeros((2, *shape), np.uint8)
    for patch in patches:
        patch.apply(values)
        patch._replace(values=np.ones_like(patch.values)).apply(written)
    return Patch((...,), values, written.view(bool))
