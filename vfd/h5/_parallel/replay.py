"""A rank's writes of strings or ragged rows during a collective block.

Such values lie in HDF5's heaps, which are metadata. So as the block ends every rank learns all
ranks' writes, and makes them in rank order. A compact dataset is metadata too, and is written so.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable

import numpy as np
from h5py import h5d, h5s, h5t

from .._bridge.scratch import rehearse_writing, scratch_dataset
from .._bridge.spaces import positions
from .._bridge.types import Array, Corner, DatasetId, SpaceId, TypeId
from .._values.hold import Change
from .transfers import Transfer

_SCRATCH_CHUNK = 256


class Replay:
    def __init__(self, dataset: DatasetId) -> None:
        self.dataset = dataset
        # Pickled, which copies them, and lets ranks that made the same writes be recognised.
        self.writes: list[bytes] = []

    def changes(self, corner: Corner) -> list[Change]:
        return []  # Such a dataset has no chunks that we read.

    def add(self, transfer: Transfer) -> None:
        elements = transfer.elements()
        if elements.dtype.hasobject:
            rehearse_writing(elements, transfer.stored)  # A bad value must not reach other ranks.
        self.writes.append(pickle.dumps((_coordinates(transfer.in_file), elements, transfer.kind)))

    def read(self, in_memory: SpaceId, in_file: SpaceId, array: Array, kind: TypeId | None) -> None:
        """As `DatasetID.read`, from a copy of the elements with this rank's writes in them."""
        dataset, shape = self.dataset, self.dataset.shape
        chunks = (*[1] * len(shape[1:]), _SCRATCH_CHUNK)
        copy = scratch_dataset(dataset.get_type(), shape, chunks)
        space = dataset.get_space() if in_file is h5s.ALL else in_file
        if count := space.get_select_npoints():
            values, line = np.zeros(count, dataset.dtype), h5s.create_simple((count,))
            as_read = h5t.py_create(dataset.dtype)
            h5d.DatasetID.read(dataset, line, space, values, as_read)
            copy.write(line, space, values, as_read)
        perform(copy, self.writes)
        copy.read(in_memory, in_file, array, kind)


def _coordinates(space: SpaceId) -> Array | None:
    """A pickled space would lose its offset, and would not fit a dataset that has grown since."""
    if not space.shape:
        return None
    return np.transpose(np.unravel_index(positions(space.id), space.shape))


def perform(dataset: DatasetId, writes: Iterable[bytes]) -> None:
    for coordinates, elements, kind in map(pickle.loads, writes):
        space = dataset.get_space()
        if coordinates is not None:
            space.select_elements(coordinates)
        h5d.DatasetID.write(dataset, h5s.create_simple((len(elements),)), space, elements, kind)
