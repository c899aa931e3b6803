"""HDF5's shuffle filter: the first byte of every element, then the second, and so on.

Each such run is a plane. Bytes beyond the last whole element stay at the end, as they are.
"""

import numpy as np
from numpy.typing import NDArray

import vfd

# numpy's casts between integers are vectorised, and its strided copies of bytes are not. So a
# plane is moved as the low bytes of integers that start at that plane's byte of each element.
INTEGERS = {size: np.dtype(f"<u{size}") for size in (2, 4, 8)}
# Every plane passes over all the elements, so they go in batches that stay in the CPU's cache.
BATCH = 256 << 10
# With fewer elements, one transposed copy is quicker than a call for each plane.
FEW = 1024


class Shuffle(vfd.Codec):
    number = 2

    def __init__(self, parameters: tuple[int, ...]) -> None:
        super().__init__(parameters)
        (self.size,) = parameters
        if self.size < 1:
            raise ValueError("an element has at least one byte")

    def encode(self, data: memoryview) -> memoryview | NDArray[np.uint8]:
        size, count = self.size, len(data) // self.size
        if size == 1 or count < 2:
            return data
        source, stored = _with_tail(data, size * count)
        elements = source[: size * count].reshape(count, size)
        planes = stored[: size * count].reshape(size, count)
        if count < FEW:
            planes[...] = elements.T
            return stored
        lanes = _lanes(source, size, count)
        for batch in _batches(size, count):
            planes[:, batch] = lanes[:, batch]
        planes[:, -1] = elements[-1]
        return stored

    def decode(self, data: memoryview, limit: int) -> memoryview | NDArray[np.uint8]:
        if len(data) > limit:
            raise ValueError(f"it holds {len(data)} bytes, and not at most {limit}")
        size, count = self.size, len(data) // self.size
        if size == 1 or count < 2:
            return data
        source, chunk = _with_tail(data, size * count)
        planes = source[: size * count].reshape(size, count)
        elements = chunk[: size * count].reshape(count, size)
        if count < FEW:
            elements[...] = planes.T
            return chunk
        lanes = _lanes(chunk, size, count)
        for batch in _batches(size, count):
            # A cast also clears the bytes that follow, so only the first plane can go that way.
            lanes[0, batch] = planes[0, batch]
            if size == 2:  # With more planes, this arithmetic costs as much as the strided copies.
                lanes[0, batch] |= planes[1, batch].astype(np.uint16) * np.uint16(256)
                continue
            for byte in range(1, size):
                elements[batch, byte] = planes[byte, batch]
        elements[-1] = planes[:, -1]
        return chunk


def _with_tail(data: memoryview, whole: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """`data` as an array, and a new one that has only the bytes from `whole` on."""
    source, target = np.frombuffer(data, np.uint8), np.empty(len(data), np.uint8)
    target[whole:] = source[whole:]
    return source, target


def _lanes(memory: NDArray[np.uint8], size: int, count: int) -> NDArray[np.unsignedinteger]:
    """A row of integers for each plane. The last element's would end outside the memory."""
    return np.ndarray((size, count - 1), INTEGERS.get(size, np.uint8), memory, 0, (1, size))


def _batches(size: int, count: int) -> list[slice]:
    """All elements but the last."""
    step = max(BATCH // size, FEW)
    return [slice(first, min(first + step, count - 1)) for first in range(0, count - 1, step)]
