"""A whole vfd wrapper. The data stays as it is, and NAME.sums has a checksum for each block.

NAME.sums starts with a header: the block size, the file's size, and a CRC-32 of those two. Four
bytes follow for each block: its CRC-32, made so that a block of zeros has the sum 0. So a hole in
the data is a hole in the sums, and growing the file needs no work.
"""

import errno
import os
import struct
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import ClassVar
from zlib import crc32

import vfd

SIZES = struct.Struct("<QQ")
SUM = struct.Struct("<I")
HEADER_SIZE = SIZES.size + SUM.size


def sums_path(path: str) -> str:
    return f"{os.path.realpath(path)}.sums"


@dataclass(frozen=True)
class ChecksumDriver(vfd.Wrapper):
    """Wrapper: a checksum for each block. Reading a damaged block raises DamagedError.

    Parameters
    ----------
    inner : vfd.Driver or str, optional
        The driver that stores the data, in local files.
    block_size : int
        The bytes that each checksum covers. An existing file keeps its own.
    """

    name: ClassVar[str] = "checksum"
    block_size: int = 4096

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        if self.block_size < 1:
            raise vfd.OptionError(f"block_size={self.block_size}: must be 1 or more")
        if self.local_path(request.path) is None:
            raise vfd.OptionError("checksum needs an inner driver that has local files")

    # With these two, the framework opens the file through us, and moves and removes our side file.

    def recognises(self, path: str) -> bool:
        return os.path.exists(sums_path(path))

    def files(self, path: str) -> list[str]:
        return super().files(path) + [sums_path(path)] * self.recognises(path)

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        creating = request.mode in ("w", "x")
        if not (creating or self.recognises(request.path)):
            raise vfd.DamagedError(errno.EIO, "the checksums are missing", sums_path(request.path))
        side = vfd.OpenRequest(sums_path(request.path), "w" if creating else request.mode)
        with ExitStack() as on_failure:
            sums = on_failure.enter_context(closing(vfd.get_driver("posix").open(side)))
            handle = ChecksumHandle(inner, sums, self.block_size if creating else None)
            on_failure.pop_all()
        return handle


class ChecksumHandle(vfd.WrapperHandle):
    """`read` and `write` move one block at most. The framework calls again for the rest."""

    def __init__(self, inner: vfd.Handle, sums: vfd.Handle, new_block_size: int | None) -> None:
        super().__init__(inner)
        self.sums = sums
        self.block_size = new_block_size or self.load_header()
        self.sum_of_zeros = crc32(bytes(self.block_size))
        if new_block_size:
            self.store_header()

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, self.block_size)
        count = min(len(buffer), self.size() - addr)
        if count <= 0:
            return 0
        found = self.checked_block(number, context)[offset : offset + count]
        buffer[: len(found)] = found
        return len(found)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, self.block_size)
        block = data = data[: self.block_size - offset]
        if len(data) < self.block_size:  # Check the rest, or the new sum would bless any damage.
            block = self.checked_block(number, context)
            block[offset : offset + len(data)] = data
        grows = addr + len(data) > self.size()
        self.inner.write_fully(addr, data, context)
        self.store_sum(number, block)
        if grows:
            self.store_header()
        return len(data)

    def truncate(self, size: int) -> None:
        number, kept = divmod(size, self.block_size)
        if kept:
            block = self.checked_block(number, vfd.Context())
            block[kept:] = bytes(self.block_size - kept)
            self.store_sum(number, block)
        super().truncate(size)
        self.sums.truncate(HEADER_SIZE + SUM.size * (number + bool(kept)))
        self.store_header()

    def flush(self, sync: bool) -> None:
        super().flush(sync)
        self.sums.flush(sync)

    def close(self) -> None:
        with closing(self.sums):
            super().close()

    def checked_block(self, number: int, context: vfd.Context) -> memoryview:
        block = memoryview(bytearray(self.block_size))
        self.inner.read_fully(number * self.block_size, block, context)
        if self.sum_of(block) != self.load(HEADER_SIZE + SUM.size * number, SUM.size):
            where = number * self.block_size
            raise vfd.DamagedError(errno.EIO, f"the block at {where} does not match its checksum")
        return block

    def sum_of(self, block: memoryview) -> bytes:
        return SUM.pack(crc32(block) ^ self.sum_of_zeros)

    def store_sum(self, number: int, block: memoryview) -> None:
        self.store(HEADER_SIZE + SUM.size * number, self.sum_of(block))

    def store_header(self) -> None:
        sizes = SIZES.pack(self.block_size, self.size())
        self.store(0, sizes + SUM.pack(crc32(sizes)))

    def load_header(self) -> int:
        """Check the header against the data, and return the block size."""
        sizes = self.load(0, SIZES.size)
        block_size, size = SIZES.unpack(sizes)
        if self.load(SIZES.size, SUM.size) != SUM.pack(crc32(sizes)):
            raise vfd.DamagedError(errno.EIO, "the header of the checksums is damaged")
        if size != self.size():
            text = f"the checksums are for {size} bytes, but the file has {self.size()}"
            raise vfd.DamagedError(errno.EIO, text)
        return block_size

    def load(self, addr: int, size: int) -> bytearray:
        found = bytearray(size)
        self.sums.read_fully(addr, memoryview(found), vfd.Context())
        return found

    def store(self, addr: int, data: bytes) -> None:
        self.sums.write_fully(addr, memoryview(data), vfd.Context())


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [ChecksumDriver]
