"""What a driver is handed: byte ranges of the file, each paired with memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from vfd._request.buffers import NO_BYTES, Bytes

# How many pieces are spelled out at a time: a few MiB of addresses.
BATCH_PIECES = 1 << 17


class Pieces(ABC):
    """Byte ranges of the file, each paired with memory: a `Vector` or a `Strided`.

    A driver's selection calls get a list of these. There they are in address order, and no
    piece is empty.
    """

    @property
    @abstractmethod
    def start(self) -> int:
        """The lowest address that a piece covers."""

    @property
    @abstractmethod
    def stop(self) -> int:
        """One past the highest address that a piece covers."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of pieces."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The total size of the pieces in bytes."""

    @abstractmethod
    def within(self, start: int, stop: int) -> Sequence[Pieces]:
        """Return what lies from address `start` up to `stop`, on the same memory."""

    @abstractmethod
    def next_address(self, addr: int) -> int:
        """The first address from `addr` on that a piece covers. `addr` is below `stop`."""

    @abstractmethod
    def shifted(self, distance: int) -> Self:
        """The same memory at addresses moved by `distance`."""

    @abstractmethod
    def copy_to(self, image: Bytes, addr: int) -> None:
        """Copy the memory into `image`, which stands for the file from `addr` on."""

    @abstractmethod
    def copy_from(self, image: Bytes, addr: int) -> None:
        """Fill the memory from `image`, which stands for the file from `addr` on."""

    @abstractmethod
    def over(self, buffer: Bytes = NO_BYTES) -> Self:
        """The same addresses, back to back in `buffer`. With none, a layout that can be pickled."""

    @abstractmethod
    def contiguous(self) -> Bytes | None:
        """The memory itself, if the pieces lie back to back in it."""

    @abstractmethod
    def unpack(self, data: Bytes) -> None:
        """Fill the memory from pieces that lie back to back in `data`."""

    def pack(self, out: Bytes | None = None) -> Bytes:
        """A copy of the pieces, back to back."""
        packed = np.empty(self.nbytes, np.uint8) if out is None else out
        self._pack(packed)
        return packed

    @abstractmethod
    def _pack(self, out: Bytes) -> None: ...

    @abstractmethod
    def _zero(self) -> None: ...

    @abstractmethod
    def _last_byte(self) -> int: ...

    @abstractmethod
    def _spelled_out(self) -> Pieces:
        """The same as a `Vector`, which lists every piece."""

    @abstractmethod
    def _in_memory(self) -> Pieces:
        """The pieces with their machine addresses as addresses, to look for overlaps there."""


def clip(request: Sequence[Pieces], start: int, stop: int) -> list[Pieces]:
    """Return the part of a request that lies in a range of addresses, on the same memory.

    Parameters
    ----------
    request : list of Pieces
    start, stop : int
        The first address of the range, and one past its last.
    """
    return [inside for pieces in request for inside in pieces.within(start, stop)]


def zero_from(request: Sequence[Pieces], addr: int) -> list[Pieces]:
    """Fill the memory of all that lies at `addr` or above with zeros, and return the rest."""
    for pieces in request:
        for beyond in pieces.within(addr, pieces.stop):
            beyond._zero()
    return clip(request, 0, addr)


def ends_in_zero(request: Sequence[Pieces]) -> bool:
    """Whether the memory for the highest address holds a zero."""
    return not max(request, key=lambda pieces: pieces.stop)._last_byte()


def bounds(request: Sequence[Pieces]) -> tuple[int, int]:
    """Return the lowest address of a request, and one past its highest.

    Parameters
    ----------
    request : list of Pieces
        It must not be empty.
    """
    return min(pieces.start for pieces in request), max(pieces.stop for pieces in request)


def batches(request: Sequence[Pieces]) -> Iterator[Sequence[Pieces]]:
    """Cut a request by address until each stretch is small enough to spell out."""
    if not request:
        return
    start, stop = bounds(request)
    if sum(pieces.count for pieces in request) <= BATCH_PIECES or stop - start <= BATCH_PIECES // 8:
        yield request
        return
    middle = (start + stop) // 2
    yield from batches(clip(request, start, middle))
    yield from batches(clip(request, middle, stop))
