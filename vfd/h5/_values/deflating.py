"""HDF5's shuffle and gzip filters, on libdeflate. Unlike HDF5's own, they can run on threads."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import NamedTuple

import deflate
import numpy as np
from h5py import h5z

import vfd

from .._bridge.chunks import Filter
from .._bridge.types import Array, Bytes


class Deflater(NamedTuple):
    level: int
    planes: int  # The size of an element if its bytes are shuffled, and otherwise 1.

    @classmethod
    def for_pipeline(cls, filters: Sequence[Filter], itemsize: int) -> Deflater | None:
        """None for any pipeline but gzip, or shuffle and then gzip."""
        match [(each.number, *each.parameters) for each in filters]:
            case [(h5z.FILTER_DEFLATE, level)] if level <= 9:
                return cls(level, 1)
            case [(h5z.FILTER_SHUFFLE, size), (h5z.FILTER_DEFLATE, level)]:
                return cls(level, size) if size == itemsize and level <= 9 else None
        return None

    def encode(self, chunk: Bytes) -> bytes:
        if self.planes > 1:
            chunk = np.ascontiguousarray(chunk.reshape(-1, self.planes).T)
        return bytes(deflate.zlib_compress(chunk.reshape(-1).data, self.level))

    def decode(self, stored: Bytes, chunk: Array) -> None:
        """Fill `chunk`, whose last axis is contiguous. Damage cannot make it use more memory."""
        try:
            data = np.frombuffer(deflate.zlib_decompress(stored.data, chunk.nbytes), np.uint8)
        except deflate.DeflateError:
            data = stored[:0]
        if len(data) != chunk.nbytes:
            text = f"a compressed chunk is damaged: it does not inflate to its {chunk.nbytes} bytes"
            raise vfd.DamagedError(errno.EIO, text)
        # Plane by plane is several times faster than a transposed copy.
        target, planes = chunk.view(np.uint8), data.reshape(self.planes, *chunk.shape[:-1], -1)
        widens = self.planes in (2, 4, 8)
        if widens:  # That sets each element's first byte, and is quicker still.
            target.view(f"<u{self.planes}")[...] = planes[0]
        for byte in range(widens, self.planes):
            target[..., byte :: self.planes] = planes[byte]
