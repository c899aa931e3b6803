"""A dataset's filters, as a chain of codecs. Unlike HDF5's own, codecs can run on threads."""

from __future__ import annotations

import errno
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from h5py import h5s, h5z

import vfd

from .._bridge.chunks import Filter
from .._bridge.scratch import scratch_dataset
from .._bridge.types import Anything, Array, Bytes, DatasetId, Shape
from .._workarounds.masks import forget_last_chunk
from .convert import StoredType
from .cut import Index


class Encoded(NamedTuple):
    """A whole chunk as it is stored."""

    mask: int  # A bit for each filter that it has skipped.
    data: Anything  # Any buffer of bytes.


class Chain:
    """Where a filter has no codec, a scratch HDF5 file does the work, under h5py's lock."""

    def __init__(self, filters: tuple[Filter, ...], shape: Shape, stored: StoredType) -> None:
        self._filters, self._shape, self._stored = filters, shape, stored
        self._size = prod(shape) * stored.cell.itemsize
        found = [vfd.get_codec(each.number, each.parameters) for each in filters]
        self._codecs = [codec for codec in found if codec is not None]
        self.decodes = len(self._codecs) == len(filters)
        self.encodes = self.decodes and all(codec.encodes for codec in self._codecs)

    def __bool__(self) -> bool:
        return bool(self._filters)

    def encode(self, chunk: Array) -> Encoded:
        """`chunk` is C-contiguous."""
        if not self.encodes:
            # HDF5 would keep the last chunk's filter mask for a new one of the same size.
            self.scratch.set_extent((0,) * chunk.ndim)
            self.scratch.set_extent(chunk.shape)
            self.scratch.write(h5s.ALL, h5s.ALL, chunk, self._stored.id)
            return Encoded(*self.scratch.read_direct_chunk((0,) * chunk.ndim))
        data = chunk.reshape(-1).view(np.uint8)
        for codec in self._codecs:
            data = np.frombuffer(codec.encode(data.data), np.uint8)
        return Encoded(0, data)

    def decode(self, encoded: Encoded, inside: Shape) -> Array:
        """`inside` is how much of the chunk is within the dataset. Memory is bounded."""
        if not self.decodes:
            return self._decoded_by_hdf5(encoded)
        data = self._unfiltered(encoded)
        if len(data) != self._size:
            # Some programs store an edge chunk without its padding, and HDF5 accepts that.
            last = int(np.ravel_multi_index(tuple(n - 1 for n in inside), self._shape))
            if not (last + 1) * self._stored.cell.itemsize <= len(data) < self._size:
                raise damaged(f"it does not decode to its {self._size} bytes")
            data = np.pad(data, (0, self._size - len(data)))
        return data.view(self._stored.cell).reshape(self._shape)

    def decode_few(self, encoded: Encoded, inside: Shape, where: Index) -> Array:
        """Some of a chunk's elements. Only those are unshuffled."""
        cell, first = self._stored.cell, self._filters[0]
        is_shuffled = (first.number, first.parameters) == (h5z.FILTER_SHUFFLE, (cell.itemsize,))
        if self.decodes and is_shuffled and not encoded.mask & 1:
            data = self._unfiltered(encoded._replace(mask=encoded.mask | 1))
            if len(data) == self._size:
                planes = data.reshape(cell.itemsize, *self._shape)
                return np.stack([plane[where] for plane in planes], -1).view(cell)[..., 0]
        return self.decode(encoded, inside)[where]

    def _unfiltered(self, encoded: Encoded) -> Bytes:
        data: Bytes = np.frombuffer(encoded.data, np.uint8)
        for place, codec in reversed([*enumerate(self._codecs)]):
            if not encoded.mask >> place & 1:
                limit = self._size + place * (self._size // 8 + 1024)  # Filters can add bytes.
                try:
                    data = np.frombuffer(codec.decode(data.data, limit), np.uint8)
                except Exception as error:
                    raise damaged(f"filter {codec.number} says: {error}") from error
        return data

    @cached_property
    def scratch(self) -> DatasetId:
        return scratch_dataset(self._stored.id, self._shape, self._shape, self._filters)

    def _decoded_by_hdf5(self, encoded: Encoded) -> Array:
        # A dataset of its own, since HDF5 would remember an earlier chunk's filter mask.
        scratch = scratch_dataset(self._stored.id, self._shape, self._shape, self._filters)
        chunk, corner = np.empty(self._shape, self._stored.cell), (0,) * len(self._shape)
        scratch.write_direct_chunk(corner, encoded.data, encoded.mask)
        forget_last_chunk(scratch, corner)
        scratch.read(h5s.ALL, h5s.ALL, chunk, self._stored.id)
        return chunk


def damaged(why: str) -> vfd.DamagedError:
    return vfd.DamagedError(errno.EIO, f"a chunk is damaged: {why}")
