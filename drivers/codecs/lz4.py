"""The LZ4 filter, on numcodecs: a header, and then blocks that each follow their stored size."""

import struct

import numpy as np
from numpy.typing import NDArray

import vfd

from .extra import numcodecs

HEADER = struct.Struct(">QI")  # The decoded size of the chunk, and that of a block.
LENGTH = struct.Struct(">I")


class LZ4(vfd.Codec):
    number = 32004

    def __init__(self, parameters: tuple[int, ...]) -> None:
        super().__init__(parameters)
        (block,) = parameters or (0,)
        self.block = block or 1 << 30
        if self.block < 32 << 10:
            raise ValueError("HDF5's own loop is quicker over such small blocks")
        self._library = numcodecs("lz4")

    def encode(self, data: memoryview) -> bytes:
        parts: list[bytes | memoryview] = [HEADER.pack(len(data), min(self.block, len(data)))]
        for start in range(0, len(data), self.block):
            block = data[start : start + self.block]
            # numcodecs puts the decoded size in front, and HDF5's filter does not.
            packed = memoryview(self._library.compress(block))[4:]
            stored = packed if len(packed) < len(block) else block
            parts += LENGTH.pack(len(stored)), stored
        return b"".join(parts)

    def decode(self, data: memoryview, limit: int) -> NDArray[np.uint8]:
        size, step = HEADER.unpack_from(data)
        if size > limit:
            raise ValueError(f"it claims {size} bytes, and not at most {limit}")
        chunk, end = np.empty(size, np.uint8), HEADER.size
        for start in range(0, size, step):
            block, (length,) = chunk[start : start + step], LENGTH.unpack_from(data, end)
            end += LENGTH.size + length
            if end > len(data):
                raise ValueError("it ends within a block")
            stored = data[end - length : end]
            if length == len(block):  # It did not shrink, and was stored as it is.
                block[:] = np.frombuffer(stored, np.uint8)
            else:
                self._library.decompress(len(block).to_bytes(4, "little") + stored, block)
        return chunk
