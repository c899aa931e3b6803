"""Data sieving: move a whole window of the file in one call, and copy the pieces within it."""

import os
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from vfd import Context, Handle, Vector
from vfd._request.buffers import Bytes
from vfd._request.pieces import bounds
from vfd._request.windows import windows
from vfd.kit._coverage import covered_runs
from vfd.kit._ranges import Request, totals
from vfd.kit._tuning import Tuning

_PIECES_AT_ONCE = 2048
# macOS refuses a system call that moves more than INT_MAX bytes.
MOST_PER_CALL = 1 << 30


class Sieve(NamedTuple):
    """Moves requests through the `read` and `write` of a handle, or its file descriptor."""

    handle: Handle
    descriptor: int | None
    tuning: Tuning
    context: Context

    def read(self, request: Request) -> None:
        for group, image in self._plan(request):
            if image is None:
                self._piece_by_piece(group, reading=True)
                continue
            start = bounds(group)[0]
            self.handle.read_fully(start, image.data, self.context)
            for pieces in group:
                pieces.copy_from(image, start)

    def write(self, request: Request, *, rewrite_gaps: bool) -> None:
        """`rewrite_gaps` is safe only while nobody else writes between the request's bounds."""
        for group, image in self._plan(request):
            if image is None:
                self._piece_by_piece(group, reading=False)
                continue
            start = bounds(group)[0]
            # Pieces from several ranks may overlap, so having enough bytes proves nothing.
            surely_gaps = totals(group)[1] < len(image)
            runs = None if surely_gaps and rewrite_gaps else covered_runs(group)
            gaps = runs is None or len(runs[0]) > 1
            if gaps and rewrite_gaps:
                self.handle.read_fully(start, image.data, self.context)
            for pieces in group:
                pieces.copy_to(image, start)
            if runs is not None and gaps and not rewrite_gaps:
                starts, stops = runs
                covered = Vector(starts, stops - starts, image, offsets=starts - start)
                self._piece_by_piece([covered], reading=False)
            else:
                self.handle.write_fully(start, image.data, self.context)

    def _plan(self, request: Request) -> Iterator[tuple[Request, Bytes | None]]:
        """Groups of pieces, each with room for its window or with None to go piece by piece."""
        if not request:
            return
        scratch = None
        for stretch, dense in self._stretches(request):
            if not dense:
                yield stretch, None
                continue
            if scratch is None:
                start, stop = bounds(request)
                scratch = np.empty(min(stop - start, self.tuning.window), np.uint8)
            for window in windows(stretch, self.tuning.window):
                first, end = bounds(window)
                yield window, scratch[: end - first] if self.is_dense(window) else None

    def is_dense(self, request: Request) -> bool:
        (start, stop), (count, nbytes), tuning = bounds(request), totals(request), self.tuning
        small = count >= tuning.min_pieces and nbytes < count * tuning.max_sieved_piece
        return small and stop - start - nbytes <= count * self._widest_gap(nbytes / count)

    def _widest_gap(self, size: Any) -> Any:
        """The widest gap that is worth passing over, after a piece of this size.

        With a descriptor a call is cheap, so the sieve's second copy of the piece counts too.
        """
        if self.descriptor is None:
            return self.tuning.max_gap
        return self.tuning.max_gap * (1 - size / max(1, self.tuning.max_sieved_piece))

    def _stretches(self, request: Request) -> Iterator[tuple[Request, bool]]:
        """The request in parts, each with whether it is dense enough to sieve."""
        dense, tuning = self.is_dense(request), self.tuning
        if dense or totals(request)[0] < tuning.min_pieces:
            yield request, dense
            return
        # It is thin on average, but there may be dense runs in it.
        for vector in Vector.batches(request):
            large = vector.sizes >= tuning.max_sieved_piece
            gaps = np.diff(vector.addrs) - vector.sizes[:-1]
            apart = (gaps > self._widest_gap(vector.sizes[:-1])) | large[1:] | large[:-1]
            edges = np.flatnonzero(np.concatenate(([True], apart, [True])))
            runs = np.diff(edges) >= tuning.min_pieces
            for first, end in zip(edges[:-1][runs].tolist(), edges[1:][runs].tolist(), strict=True):
                yield [vector[first:end]], True
            if not runs.all():
                yield [vector[np.repeat(~runs, np.diff(edges))]], False

    def _piece_by_piece(self, request: Request, *, reading: bool) -> None:
        move = self.handle.read_fully if reading else self.handle.write_fully
        whole = request[0].contiguous() if len(request) == 1 == request[0].count else None
        if whole is not None:
            move(request[0].start, whole.data, self.context)
            return
        for vector in map(Vector.joined, Vector.batches(request)):
            for first in range(0, vector.count, _PIECES_AT_ONCE):
                some = vector[first : first + _PIECES_AT_ONCE]
                if not self._by_system_calls(some, reading):
                    for addr, memory in some:
                        move(addr, memory, self.context)

    def _by_system_calls(self, vector: Vector, reading: bool) -> bool:
        """One call for each piece, with no Python between them. False unless all were whole."""
        if self.descriptor is None or int(vector.sizes.max()) > MOST_PER_CALL:
            return False
        fd = repeat(self.descriptor)
        addrs, views = zip(*vector, strict=True)
        if reading:
            return sum(map(os.preadv, fd, zip(views), addrs)) == vector.nbytes
        return sum(map(os.pwrite, fd, views, addrs)) == vector.nbytes
