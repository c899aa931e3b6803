"""Many small pieces with few system calls: move a window of the file, and copy within it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import vfd

from . import _batch, _rules
from ._cutting import windows
from ._rules import Request, bounds, totals

_AT_ONCE = 2048
_CONTEXT = vfd.Context()


class Storage(vfd.Handle):
    """A handle that a sieve can work on."""

    def descriptor(self) -> int | None:
        """The file's descriptor, if plain reads and writes of it do what this handle's do."""
        return None


def read(storage: Storage, request: Request) -> None:
    for group, image in _plan(request):
        if image is None:
            _directly(storage, group, reading=True)
            continue
        start = bounds(group)[0]
        storage.read_fully(start, image.data, _CONTEXT)
        for pieces in group:
            pieces.copy_from(image, start)


def write(storage: Storage, request: Request, *, owner: bool, overlaps: bool = False) -> None:
    """Only the sole `owner` of the addresses may rewrite the gaps between pieces."""
    for group, image in _plan(request):
        if image is None:
            _directly(storage, group, reading=False)
            continue
        start = bounds(group)[0]
        gaps = (overlaps and len(group) > 1) or totals(group)[1] < len(image)
        if gaps and not owner:
            _directly(storage, [_joined(group, image, start)], reading=False)
            continue
        if gaps:
            storage.read_fully(start, image.data, _CONTEXT)
        for pieces in group:
            pieces.copy_to(image, start)
        storage.write_fully(start, image.data, _CONTEXT)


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


def _directly(storage: Storage, request: Request, *, reading: bool) -> None:
    move, fd = storage.read_fully if reading else storage.write_fully, storage.descriptor()
    if len(request) == 1 == request[0].count and (memory := request[0].contiguous()) is not None:
        move(request[0].start, memory.data, _CONTEXT)
        return
    for vector in map(vfd.Vector.joined, vfd.Vector.batches(request)):
        for first in range(0, vector.count, _AT_ONCE):
            some = vector[first : first + _AT_ONCE]
            if fd is None or not (_batch.read if reading else _batch.write)(fd, some):
                for addr, piece in some:
                    move(addr, piece, _CONTEXT)


def _joined(group: Request, image: NDArray[np.uint8], start: int) -> vfd.Pieces:
    """A copy of a window's pieces, in which neighbours in the file are neighbours in memory."""
    if len(group) == 1:
        return group[0].over(group[0].pack(image[: group[0].nbytes]))
    mask, ones = np.zeros(len(image) + 2, np.uint8), np.ones(len(image), np.uint8)
    for pieces in group:
        pieces.copy_to(image, start)
        pieces.over(ones).copy_to(mask, start - 1)
    edges = np.flatnonzero(mask[1:] != mask[:-1])
    firsts, ends = edges[::2], edges[1::2]
    return vfd.Vector(start + firsts, ends - firsts, image, offsets=firsts)
