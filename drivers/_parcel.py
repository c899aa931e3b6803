"""A request on its way to another rank: its layout, and its bytes back to back."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import vfd

from ._rules import Request, totals

Bytes = NDArray[np.uint8]


def layout(request: Request) -> list[vfd.Pieces]:
    return [pieces.over() for pieces in request]


def room(request: Request) -> Bytes:
    return np.empty(totals(request)[1], np.uint8)


def in_place(request: Request) -> Bytes | None:
    """The caller's own memory, where it already has the packed form."""
    return request[0].contiguous() if len(request) == 1 else None


def packed(request: Request) -> Bytes:
    data = in_place(request)
    if data is None:
        data = room(request)
        for pieces, share in _shares(request, data):
            pieces.pack(share)
    return data


def laid_over(request: Request, data: Bytes) -> list[vfd.Pieces]:
    return [pieces.over(share) for pieces, share in _shares(request, data)]


class Landing:
    """Where the packed answer to a read arrives: in the caller's own memory, if it can."""

    def __init__(self, request: Request) -> None:
        direct = in_place(request)
        self._request = request if direct is None else []
        self.data = room(request) if direct is None else direct

    def deliver(self) -> None:
        for pieces, share in _shares(self._request, self.data):
            pieces.unpack(share)


def _shares(request: Request, data: Bytes) -> Iterator[tuple[vfd.Pieces, Bytes]]:
    offset = 0
    for pieces in request:
        yield pieces, data[offset : offset + pieces.nbytes]
        offset += pieces.nbytes
