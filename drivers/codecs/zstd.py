"""The Zstandard filter, which stores one frame, on numcodecs."""

import numpy as np
from numpy.typing import NDArray

import vfd

from .extra import numcodecs

MAGIC = b"\x28\xb5\x2f\xfd"


class Zstd(vfd.Codec):
    number = 32015

    def __init__(self, parameters: tuple[int, ...]) -> None:
        super().__init__(parameters)
        (level,) = parameters or (3,)
        self.level = level - (1 << 32) if level >> 31 else level  # The file has no signs.
        self._library = numcodecs("zstd")

    def encode(self, data: memoryview) -> bytes:
        stored: bytes = self._library.compress(data, self.level)
        return stored

    def decode(self, data: memoryview, limit: int) -> NDArray[np.uint8]:
        size = _claimed_size(data)
        if size > limit:
            raise ValueError(f"it claims {size} bytes, and not at most {limit}")
        # Given memory to fill, the library allocates none, and raises unless it fills it all.
        chunk = np.empty(size, np.uint8)
        self._library.decompress(data, chunk)
        return chunk


def _claimed_size(frame: memoryview) -> int:
    """The header's Frame_Content_Size, as RFC 8878 lays it out. HDF5's filter needs it too."""
    if len(frame) < 6 or frame[:4] != MAGIC:
        raise ValueError("it is not a zstd frame")
    flags = frame[4]
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    if not width or start + width > len(frame):
        raise ValueError("its zstd frame does not tell its size")
    return int.from_bytes(frame[start : start + width], "little") + 256 * (width == 2)
