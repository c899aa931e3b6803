"""Many small pieces with few system calls: move a window of the file, and copy within it."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

import vfd

from . import _batch, _rules
from ._cutting import windows
from ._rules import Request, bounds, totals

# Moves all of one piece. A read gives zeros past the end.
Move = Callable[[int, memoryview], None]

_AT_ONCE = 2048


def read(get: Move, request: Request, fd: int | None = None) -> None:
    """`fd` is the descriptor that `get` reads from, if it is that simple."""
    for group, image in _plan(request):
        if image is None:
            _one_by_one(get, group, fd)
            continue
        start = bounds(group)[0]
        get(start, image.data)
        for pieces in group:
            pieces.copy_from(image, start)


def write(get: Move, put: Move, request: Request, *, owner: bool, overlaps: bool = False) -> None:
    """Only the sole `owner` of the addresses may rewrite the gaps between pieces."""
    for group, image in _plan(request):
        if image is None:
            _one_by_one(put, group)
            continue
        start = bounds(group)[0]
        gaps = (overlaps and len(group) > 1) or totals(group)[1] < len(image)
        if gaps and not owner and len(group) == 1:
            _one_by_one(put, [group[0].over(group[0].pack())])  # Packed, neighbours are joined.
            continue
        if gaps and owner:
            get(start, image.data)
        for pieces in group:
            pieces.copy_to(image, start)
        if gaps and not owner:
            _one_by_one(put, [_covered(group, image, start)])
        else:
            put(start, image.data)


def _plan(request: Request) -> Iterator[tuple[Request, NDArray[np.uint8] | None]]:
    """Groups of pieces, each with room for its window or with None to go one by one."""
    if not request:
        return
    start, stop = bounds(request)
    scratch = None
    for stretch, dense in _stretches(request):
        if not dense:
            yield stretch, None
            continue
        if scratch is None:
            scratch = np.empty(min(stop - start, _rules.WINDOW), np.uint8)
        for window in windows(stretch, _rules.WINDOW):
            first, end = bounds(window)
            yield window, scratch[: end - first] if _rules.worth_sieving(window) else None


def _stretches(request: Request) -> Iterator[tuple[Request, bool]]:
    dense = _rules.worth_sieving(request)
    if dense or totals(request)[0] < _rules.FEW:
        yield request, dense
        return
    # Thin on average, but there may be dense runs in it.
    for vector in vfd.Vector.batches(request):
        large = vector.sizes >= _rules.LARGE
        apart = (np.diff(vector.addrs) - vector.sizes[:-1] > _rules.GAP) | large[1:] | large[:-1]
        edges = np.flatnonzero(np.concatenate(([True], apart, [True])))
        runs = np.diff(edges) >= _rules.FEW
        for first, end in zip(edges[:-1][runs].tolist(), edges[1:][runs].tolist(), strict=True):
            yield [vector[first:end]], True
        if not runs.all():
            yield [vector[np.repeat(~runs, np.diff(edges))]], False


def _one_by_one(move: Move, request: Request, read_from: int | None = None) -> None:
    if len(request) == 1 == request[0].count and (memory := request[0].contiguous()) is not None:
        move(request[0].start, memory.data)
        return
    for vector in vfd.Vector.batches(request):
        for first in range(0, vector.count, _AT_ONCE):
            some = vector[first : first + _AT_ONCE].joined()
            if read_from is None or not (
                _rules.worth_batching(some) and _batch.read(read_from, some)
            ):
                for addr, piece in some:
                    move(addr, piece)


def _covered(group: Request, image: NDArray[np.uint8], start: int) -> vfd.Vector:
    """The runs of a window that pieces cover, with neighbours joined."""
    mask, ones = np.zeros(len(image) + 2, np.uint8), np.ones(len(image), np.uint8)
    for pieces in group:
        pieces.over(ones).copy_to(mask, start - 1)
    edges = np.flatnonzero(mask[1:] != mask[:-1])
    firsts, ends = edges[::2], edges[1::2]
    return vfd.Vector(start + firsts, ends - firsts, image, offsets=firsts)
