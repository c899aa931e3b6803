"""Copying between two requests wherever they cover the same addresses."""

from collections.abc import Sequence

import numpy as np

from vfd._request.buffers import copy_pieces
from vfd._request.pieces import Pieces, clip
from vfd._request.vector import Vector


def fill_from(request: Sequence[Pieces], source: Vector) -> None:
    """Overwrite the request's memory with the source's. The source's pieces do not overlap."""
    inside = clip(request, source.start, source.stop)
    if source.count == 1:
        for pieces in inside:
            pieces.copy_from(source._memory[source._offsets[0] :], source.start)
        return
    source = source._ordered
    ends = source.addrs + source.sizes
    for target in Vector.batches(inside):
        stops = target.addrs + target.sizes
        first = ends.searchsorted(target.addrs, "right")
        counts = source.addrs.searchsorted(stops) - first
        # One entry for each pair of a target's piece and a source's piece that meet.
        ours = np.repeat(np.arange(target.count), counts)
        theirs = np.arange(len(ours)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        starts = np.maximum(target.addrs[ours], source.addrs[theirs])
        copy_pieces(
            target._memory,
            target._offsets[ours] + (starts - target.addrs[ours]),
            source._memory,
            source._offsets[theirs] + (starts - source.addrs[theirs]),
            np.minimum(stops[ours], ends[theirs]) - starts,
        )
