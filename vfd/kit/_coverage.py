"""Which addresses a request covers, when its pieces may interleave or overlap."""

from math import gcd

import numpy as np

from vfd import Strided, Vector
from vfd._request.buffers import Integers
from vfd._request.pieces import bounds
from vfd.kit._ranges import Request, totals

# Sorting one piece costs about as much as marking and scanning this many cells of a mask.
_CELLS_PER_PIECE = 32


def covered_runs(request: Request) -> tuple[Integers, Integers]:
    """The starts and stops of the unbroken stretches that a request covers."""
    start, stop = bounds(request)
    grids = [pieces for pieces in request if isinstance(pieces, Strided)]
    if len(grids) == len(request):
        cell = gcd(*(n for g in grids for n in (g.start - start, g.size, *g.strides)))
        if (stop - start) // cell < _CELLS_PER_PIECE * totals(request)[0]:
            return _by_mask(grids, start, stop, cell)
    return _by_sorting(request)


def _by_mask(grids: list[Strided], start: int, stop: int, cell: int) -> tuple[Integers, Integers]:
    """Mark one byte for every `cell` addresses. Every piece begins and ends on a cell's edge."""
    mask = np.zeros((stop - start) // cell + 2, np.bool_)
    for grid in grids:
        width, strides = grid.size // cell, [stride // cell for stride in grid.strides]
        kind = np.dtype(f"V{width}" if width > 1 else "u1")
        cells = np.ndarray(grid.shape, kind, mask, 1 + (grid.start - start) // cell, strides)
        cells[...] = np.ones(width, np.uint8).view(kind)[0]
    edges = start + cell * np.flatnonzero(mask[1:] != mask[:-1])
    return edges[::2], edges[1::2]


def _by_sorting(request: Request) -> tuple[Integers, Integers]:
    vectors = list(Vector.batches(request))
    starts = np.concatenate([vector.addrs for vector in vectors])
    reach = np.maximum.accumulate(starts + np.concatenate([vector.sizes for vector in vectors]))
    gaps = np.flatnonzero(starts[1:] > reach[:-1])
    return starts[np.append(0, gaps + 1)], reach[np.append(gaps, -1)]
