"""A box of a contiguous dataset in its stored type, by address arithmetic and with no HDF5.

That is right because HDF5 holds none of such a dataset's values: see `Store._features`.
"""

from __future__ import annotations

import operator
from itertools import accumulate

import numpy as np

import vfd

from .._bridge.types import Array, Dtype
from .._store.store import Store
from .box import Box

_DRAW = vfd.MemType.DRAW


class ContiguousArray:
    def __init__(self, store: Store, addr: int, shape: tuple[int, ...], dtype: Dtype) -> None:
        self._store, self._addr, self.shape, self.dtype = store, addr, shape, dtype
        self._strides = [*accumulate(shape[:0:-1], operator.mul, initial=dtype.itemsize)][::-1]

    def _one_piece(self, box: Box, nbytes: int) -> int | None:
        """The box's address, if its elements follow each other in the file."""
        addr, reach = self._addr, self.dtype.itemsize
        for start, count, stride in zip(box.starts, box.counts, self._strides, strict=False):
            addr += start * stride
            reach += (count - 1) * stride
        return addr if reach == nbytes else None

    def _pieces(self, box: Box, array: Array) -> list[vfd.Pieces]:
        return vfd.Part(self._addr, vfd.Selection(self.shape)[box.index], array).pieces()

    def read(self, box: Box) -> Array:
        values = np.empty(box.shape, self.dtype)
        if (addr := self._one_piece(box, values.nbytes)) is not None:
            self._store.read(_DRAW, addr, values.ravel().view(np.uint8))
        else:
            self._store.read_many(_DRAW, self._pieces(box, values.reshape(box.counts)))
        return values

    def write(self, box: Box, values: Array) -> None:
        addr = self._one_piece(box, values.nbytes)
        if addr is not None and values.flags.c_contiguous:
            self._store.write_own(addr, values.ravel().view(np.uint8))
        else:
            self._store.write_many_own(self._pieces(box, values))
