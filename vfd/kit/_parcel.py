"""A request in the form in which it is sent to another rank."""

from collections.abc import Iterator

import numpy as np

from vfd import Pieces
from vfd._request.buffers import Bytes
from vfd.kit._ranges import Request, totals


class Parcel:
    """A request's bytes back to back in one buffer, to be sent or received as one message.

    Parameters
    ----------
    request : sequence of vfd.Pieces
        If its memory is already in that form, the buffer is that memory and nothing is copied.

    Attributes
    ----------
    data : numpy.ndarray of uint8
        The buffer. It has no defined content before `pack`, or before something is received.

    Examples
    --------
    The sender of a write sends ``parcel.layout()`` and ``parcel.pack()``. The receiver does this:

    >>> parcel = vfd.kit.Parcel(comm.recv(source=sender))
    >>> comm.Recv(parcel.data, sender)
    >>> handle.write_selection(parcel.pieces(), vfd.Context())
    """

    def __init__(self, request: Request) -> None:
        self._request, size = request, totals(request)[1]
        memory = request[0].contiguous() if len(request) == 1 else None
        # A layout has no memory, so it always gets a buffer.
        self._in_place = memory is not None and len(memory) == size
        self.data: Bytes = memory if memory is not None and self._in_place else np.empty(size, "u1")

    def layout(self) -> list[Pieces]:
        """The request's addresses without its memory, which can be pickled."""
        return [pieces.over() for pieces in self._request]

    def pieces(self) -> list[Pieces]:
        """The request's addresses with `data` as their memory."""
        return [pieces.over(share) for pieces, share in self._shares()]

    def pack(self) -> Bytes:
        """Copy the request's memory into `data`, and return that."""
        if not self._in_place:
            for pieces, share in self._shares():
                pieces.pack(share)
        return self.data

    def unpack(self) -> None:
        """Copy `data` into the request's memory."""
        if not self._in_place:
            for pieces, share in self._shares():
                pieces.unpack(share)

    def _shares(self) -> Iterator[tuple[Pieces, Bytes]]:
        offset = 0
        for pieces in self._request:
            yield pieces, self.data[offset : offset + pieces.nbytes]
            offset += pieces.nbytes
