"""HDF5 can keep a chunk's old filter mask, which says what filters it has skipped."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._bridge.chunks import Place, look_up, place
from .._bridge.types import Corner, DatasetId


def replace(
    dataset: DatasetId,
    corners: Sequence[Corner],
    sizes: list[int],
    masks: list[int],
    olds: Sequence[Place | None],
) -> list[int]:
    """As `place`, for filtered chunks that lay at `olds`."""
    for corner, size, mask, old in zip(corners, sizes, masks, olds, strict=True):
        if old and old[1] == size and old[2] != mask:  # The mask changes only with the size.
            place(dataset, [corner], [size + 1], [mask])
    addrs = place(dataset, corners, sizes, masks)
    if masks[-1] or (olds[-1] and olds[-1][2]):
        forget_last_chunk(dataset, corners[-1])
    return addrs


def forget_last_chunk(dataset: DatasetId, corner: Corner) -> None:
    """HDF5 remembers the last chunk that it wrote with its old filter mask: look up another."""
    other = [0] * len(corner)
    if not any(corner):
        chunks = dataset.get_create_plist().get_chunk()
        axis = int(np.argmax(np.greater(dataset.get_space().get_simple_extent_dims(True), chunks)))
        other[axis] = chunks[axis]
    look_up(dataset, tuple(other))
