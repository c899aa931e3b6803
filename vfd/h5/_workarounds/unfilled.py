"""Keeps HDF5 from losing the first write to a dataset of one chunk with `fill_time="never"`.

That happens if the write bypasses the chunk cache, and the chunk has no space yet.
"""

from __future__ import annotations

from math import prod

from .._bridge import private
from .._bridge.chunks import is_never_filled, place
from .._bridge.types import H5Object


def protect(dataset: H5Object) -> None:
    """Before HDF5 writes a chunked dataset: give a chunk at risk its space."""
    created, identifier = private.creation_list(dataset), private.id_of(dataset)
    if not is_never_filled(created) or created.get_nfilters() or dataset.chunks != dataset.maxshape:
        return
    size = prod(dataset.chunks) * identifier.get_type().get_size()
    slots, room, _ = identifier.get_access_plist().get_chunk_cache()
    if (not slots or room < size) and all(identifier.shape) and not identifier.get_storage_size():
        place(identifier, [(0,) * identifier.rank], [size], [0])
