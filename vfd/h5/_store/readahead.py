"""Reading ahead of HDF5, which asks for one small thing at a time.

On a shared or remote file system each request costs a round trip.
"""

from collections import OrderedDict

import numpy as np

import vfd

from .._bridge.types import Bytes, Integers

_BLOCK = 64 << 10
_KEPT_BLOCKS = 128
_CHUNK_BYTES_AT_ONCE = 8 << 20


class MetadataBlocks:
    """The aligned blocks around the metadata that was read most recently.

    Each of this process's writes reaches them. Another rank's values may be out of date here,
    so raw data is never read from them.
    """

    def __init__(self, file: vfd.File) -> None:
        self._file = file
        self._blocks: OrderedDict[int, bytearray] = OrderedDict()

    def read(self, kind: vfd.MemType, addr: int, memory: Bytes) -> None:
        if len(memory) > _BLOCK:
            self._file.read_into(addr, memory, mem_type=kind)
            return
        number, offset = divmod(addr, _BLOCK)
        head = self._block(number, kind)[offset : offset + len(memory)]
        memory.data[: len(head)] = head
        if rest := len(memory) - len(head):
            memory.data[len(head) :] = self._block(number + 1, kind)[:rest]

    def _block(self, number: int, kind: vfd.MemType) -> bytearray:
        if number in self._blocks:
            self._blocks.move_to_end(number)
            return self._blocks[number]
        block, start = bytearray(_BLOCK), number * _BLOCK
        stored = memoryview(block)[: max(0, self._file.eoa - start)]
        self._file.read_into(start, stored, mem_type=kind)
        self._blocks[number] = block
        if len(self._blocks) > _KEPT_BLOCKS:
            self._blocks.popitem(last=False)
        return block

    def update(self, addr: int, data: bytes | memoryview) -> None:
        """Follow a write."""
        if len(data) > _BLOCK:
            self.forget(addr, addr + len(data))
            return
        for number in range(addr // _BLOCK, (addr + len(data) - 1) // _BLOCK + 1):
            if (block := self._blocks.get(number)) is not None:
                offset = addr - number * _BLOCK
                inside = data[max(0, -offset) : _BLOCK - offset]
                block[max(0, offset) : max(0, offset) + len(inside)] = inside

    def forget(self, start: int, stop: int) -> None:
        for number in [n for n in self._blocks if start // _BLOCK <= n < -(-stop // _BLOCK)]:
            del self._blocks[number]

    def clear(self) -> None:
        self._blocks.clear()


def fetch(
    file: vfd.File, addrs: Integers, sizes: Integers, room: Bytes | None = None
) -> tuple[Bytes, Integers]:
    """Read chunks in one request. Returns their bytes, and where each chunk begins in those."""
    order = np.argsort(addrs)
    addrs, sizes = addrs[order], sizes[order]
    ends, offsets = np.cumsum(sizes), np.empty_like(addrs)
    offsets[order] = ends - sizes
    data = (
        np.empty(ends[-1], np.uint8) if room is None or len(room) < ends[-1] else room[: ends[-1]]
    )
    if (np.diff(addrs) == sizes[:-1]).all():
        file.read_into(int(addrs[0]), data, mem_type=vfd.MemType.DRAW)
    else:
        file.read_vector(vfd.Vector(addrs, sizes, data).joined(), mem_type=vfd.MemType.DRAW)
    return data, offsets


class ExpectedChunks:
    """The chunks that HDF5 is about to read and filter one by one, fetched many at a time."""

    def __init__(self, file: vfd.File, addrs: Integers, sizes: Integers) -> None:
        self._file, self._addrs, self._sizes = file, addrs, sizes
        self._positions = {addr: position for position, addr in enumerate(addrs.tolist())}
        self._ends = np.cumsum(sizes)
        self._fetched = range(0)

    def serve(self, addr: int, memory: Bytes) -> bool:
        """Fill `memory`, if it is for one of these chunks."""
        position = self._positions.get(addr)
        if position is None or self._sizes[position] != len(memory):
            return False
        if position not in self._fetched:
            stop = int(self._ends.searchsorted(self._ends[position] + _CHUNK_BYTES_AT_ONCE))
            some = slice(position, stop)
            self._data, self._offsets = fetch(self._file, self._addrs[some], self._sizes[some])
            self._fetched = range(position, stop)
        memory[:] = self._data[self._offsets[position - self._fetched.start] :][: len(memory)]
        return True
