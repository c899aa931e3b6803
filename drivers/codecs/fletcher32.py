"""HDF5's fletcher32 filter, which appends a checksum."""

import struct

import numpy as np

import vfd

MODULUS = 65535
WIDTH = 2048  # Words in a row of the table that is summed.
BATCH = 1024 * WIDTH  # Words in one table, whose sums then fit 32 bits, and their products 64.
PLACES = np.arange(WIDTH, dtype=np.uint64)


class Fletcher32(vfd.Codec):
    number = 3

    def encode(self, data: memoryview) -> bytes:
        return b"".join((data, struct.pack("<HH", *_sums(data))))

    def decode(self, data: memoryview, limit: int) -> memoryview:
        if not 4 <= len(data) <= limit + 4:
            raise ValueError(f"{len(data)} bytes are not a checksum and at most {limit} more")
        chunk, stored = data[:-4], bytes(data[-4:])
        sums = _sums(chunk)
        # Before 1.6.3, HDF5 swapped the bytes of each sum, and it still accepts that.
        if stored not in (struct.pack("<HH", *sums), struct.pack(">HH", *sums)):
            raise ValueError("its fletcher32 checksum is wrong")
        return chunk


def _sums(data: memoryview) -> tuple[int, int]:
    """The sum of the big-endian 16-bit words, and the sum of its running values."""
    words = np.frombuffer(data, "<u2", len(data) // 2)
    total = placed = 0  # The sum of the words, and that of each word times its index.
    whole = len(words) - len(words) % WIDTH
    # An index is a row's start plus a column, so the sums of rows and of columns give both.
    for start in range(0, whole, BATCH):
        table = words[start : min(start + BATCH, whole)].reshape(-1, WIDTH)
        rows, columns = table.sum(1, np.uint32), table.sum(0, np.uint32)
        part = int(rows.sum(dtype=np.uint64))
        total += part
        placed += start * part + WIDTH * int(rows @ PLACES[: len(rows)]) + int(columns @ PLACES)
    rest = words[whole:]
    if len(rest):
        part = int(rest.sum(dtype=np.uint64))
        total += part
        placed += whole * part + int(rest @ PLACES[: len(rest)])
    running = len(words) * total - placed
    if len(data) % 2:  # An odd byte is a word, as if a zero followed.
        total += data[-1]
        running += total
    return _reduced(total), _reduced(running)


def _reduced(total: int) -> int:
    # The words were read as little-endian: to swap their bytes is to multiply by 256, modulo
    # 65535. HDF5 folds the carries back in, so only a sum of nothing but zeros gives 0.
    return (256 * total - 1) % MODULUS + 1 if total else 0
