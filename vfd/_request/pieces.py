"""What a driver is handed: byte ranges of the file, each paired with memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from vfd._request.buffers import NO_BYTES, Bytes

if TYPE_CHECKING:
    from vfd._request.vector import Vector

# How many pieces are spelled out at a time: a few MiB of addresses.
BATCH_PIECES = 1 << 17


class Pieces(ABC):
    """Non-empty byte ranges in address order: a checked `Vector`, or a `Strided`."""

    @property
    @abstractmethod
    def start(self) -> int:
        """The first address."""

    @property
    @abstractmethod
    def stop(self) -> int:
        """One past the last address."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of pieces."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """Their total size."""

    @abstractmethod
    def within(self, start: int, stop: int) -> Sequence[Pieces]:
        """What lies between two addresses, on the same memory."""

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
    def _spelled_out(self) -> Vector:
        """Every piece by itself, at a few words each."""

    @abstractmethod
    def _in_memory(self) -> Pieces:
        """The pieces with their machine addresses as addresses, to look for overlaps there."""


def clip(request: Sequence[Pieces], start: int, stop: int) -> list[Pieces]:
    return [inside for pieces in request for inside in pieces.within(start, stop)]


def bounds(request: Sequence[Pieces]) -> tuple[int, int]:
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
