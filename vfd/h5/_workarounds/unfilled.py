"""Keeps HDF5 from losing the first write to a dataset of one chunk with `fill_time="never"`.

That happens if the write bypasses the chunk cache, and the chunk has no space yet.
"""

from __future__ import annotations

from math import prod

import h5py
import numpy as np
from h5py import h5d, h5s

from .._bridge import private
from .._bridge.chunks import place_the_only_chunk
from .._bridge.types import Anything, H5Object


def is_asked_for(keywords: dict[str, Anything]) -> bool:
    """Whether these keywords of `create_dataset` turn filling off."""
    created = keywords.get("dcpl")
    return keywords.get("fill_time") == "never" or bool(
        created and created.get_fill_time() == h5d.FILL_TIME_NEVER
    )


def may_lose_its_chunk(dataset: H5Object) -> bool:
    created = private.creation_list(dataset)
    unfilled = created.get_fill_time() == h5d.FILL_TIME_NEVER and not created.get_nfilters()
    if not (unfilled and dataset.chunks and dataset.chunks == dataset.maxshape):
        return False
    identifier = private.id_of(dataset)
    slots, room, _ = identifier.get_access_plist().get_chunk_cache()
    return bool(not slots or room < prod(dataset.chunks) * identifier.get_type().get_size())


def create_dataset(
    group: H5Object,
    name: Anything,
    shape: Anything,
    dtype: Anything,
    data: Anything,
    **keywords: Anything,
) -> H5Object:
    """As h5py's, but a chunk at risk gets its space before `data` or anything else is written."""
    array = None
    if data is not None and not isinstance(data, h5py.Empty):
        data = private.array_for_new_object(data, dtype)
        if shape is None or np.prod(shape) == data.size:  # Otherwise h5py refuses it.
            array, data = data, None
            shape = array.shape if shape is None else shape
            dtype = array.dtype if dtype is None else dtype
    created = h5py.Group.create_dataset(group, name, shape, dtype, data, **keywords)
    if may_lose_its_chunk(created):
        place_the_only_chunk(created.id, created.chunks)
    if array is not None:
        created.id.write(h5s.ALL, h5s.ALL, array)
    return created
