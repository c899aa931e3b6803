"""Requests as MPI file views."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np

import vfd

if TYPE_CHECKING:
    from mpi4py import MPI


def as_one(request: Sequence[vfd.Pieces]) -> vfd.Pieces | None:
    """A round's pieces as one grid or vector. None if they overlap, which no view may."""
    if len(request) == 1 and isinstance(request[0], vfd.Strided):
        return request[0]
    vector, *more = vfd.Vector.batches(request)
    return None if more or (np.diff(vector.addrs) < vector.sizes[:-1]).any() else vector


@contextmanager
def viewed(file: MPI.File, pieces: vfd.Pieces | None) -> Iterator[None]:
    """Collective: show only `pieces`, then the whole file again, as independent calls need it."""
    mpi = vfd.load_mpi()
    with ExitStack() as types:

        def kept(datatype: MPI.Datatype) -> MPI.Datatype:
            types.callback(datatype.Free)
            return datatype

        start, filetype = 0, mpi.BYTE
        if isinstance(pieces, vfd.Strided):
            filetype = kept(filetype.Create_contiguous(pieces.size))
            for count, stride in zip(pieces.shape[::-1], pieces.strides[::-1], strict=True):
                filetype = kept(filetype.Create_hvector(count, 1, stride))
        elif isinstance(pieces, vfd.Vector):
            places = (pieces.addrs - pieces.start).tolist()
            filetype = kept(filetype.Create_hindexed(pieces.sizes.tolist(), places))
        if pieces is not None:
            start = pieces.start
            filetype.Commit()
        file.Set_view(start, mpi.BYTE, filetype)
        try:
            yield
        finally:
            file.Set_view(0, mpi.BYTE, mpi.BYTE)
