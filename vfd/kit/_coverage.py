"""Which addresses a request covers, when its pieces may interleave or overlap."""

from math import gcd

import numpy as np

from vfd import Pieces, Strided, Vector
from vfd._request.buffers import Integers
from vfd._request.pieces import bounds
from vfd._request.strided import grid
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
    for each in grids:
        width, strides = each.size // cell, [stride // cell for stride in each.strides]
        kind = np.dtype(f"V{width}" if width > 1 else "u1")
        cells = np.ndarray(each.shape, kind, mask, 1 + (each.start - start) // cell, strides)
        cells[...] = np.ones(width, np.uint8).view(kind)[0]
    edges = start + cell * np.flatnonzero(mask[1:] != mask[:-1])
    return edges[::2], edges[1::2]


def _by_sorting(request: Request) -> tuple[Integers, Integers]:
    """There is a gap wherever as many pieces have ended as have begun."""
    starts, stops = (np.concatenate(edges) for edges in zip(*map(_edges, request), strict=True))
    starts.sort(kind="stable")  # That kind is quick on stretches that are sorted already.
    stops.sort(kind="stable")
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]


def _edges(pieces: Pieces) -> tuple[Integers, Integers]:
    if isinstance(pieces, Strided):
        starts = grid(pieces.start, list(zip(pieces.shape, pieces.strides, strict=True)))
        return starts, starts + pieces.size
    assert isinstance(pieces, Vector)
    return pieces.addrs, pieces.addrs + pieces.sizes
