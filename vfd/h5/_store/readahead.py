"""Reading ahead of HDF5, which asks for one small thing at a time.

On a shared or remote file system each request costs a round trip.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

import vfd

from .._bridge.types import Bytes

_BLOCK = 64 << 10
_KEPT_BLOCKS = 128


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


class ExpectedChunks:
    """The chunks that HDF5 is about to read and filter one by one, fetched many at a time."""

    def __init__(self, file: vfd.File, places: Sequence[tuple[int, int, int]], most: int) -> None:
        self._file, self._places, self._most = file, places, most
        self._positions = {place[:2]: position for position, place in enumerate(places)}
        self._ends = list(accumulate(place[1] for place in places))
        self._fetched: dict[int, memoryview] = {}

    def serve(self, addr: int, memory: Bytes) -> bool:
        """Fill `memory`, if it is for one of these chunks."""
        if (first := self._positions.get((addr, len(memory)))) is None:
            return False
        if addr not in self._fetched:
            stop = bisect_left(self._ends, self._ends[first] + self._most)
            addrs, sizes, _ = zip(*sorted(self._places[first:stop]), strict=True)
            vector = vfd.Vector(addrs, sizes, np.empty(sum(sizes), np.uint8))
            self._file.read_vector(vector.joined(), mem_type=vfd.MemType.DRAW)
            self._fetched = dict(vector)
        memory.data[:] = self._fetched[addr]
        return True
