"""A whole vfd wrapper. The data stays as it is, and NAME.sums has a checksum for each block.

NAME.sums starts with a header: the block size, the file's size, and a CRC-32 of those two. Four
bytes follow for each block: its CRC-32, made so that a block of zeros has the sum 0. So a hole in
the data is a hole in the sums, and growing the file needs no work.

The data and its sums cannot change in one step. So a writer first notes in NAME.sums-change which
bytes it is about to change. After a kill, and for a live reader, those are taken as they are, and
all others are still checked. That is what a journal needs: it mends the rest.
"""

import errno
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar
from zlib import crc32

import vfd

T = TypeVar("T")

SIZES = struct.Struct("<QQ")
SUM = struct.Struct("<I")
CHANGE = struct.Struct("<QQQI")
HEADER_SIZE = SIZES.size + SUM.size
MOST_PER_CALL = 1 << 20
END = 2**64 - 1


def sums_path(path: str) -> str:
    return f"{os.path.realpath(path)}.sums"


def change_path(path: str) -> str:
    return f"{sums_path(path)}-change"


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
    works_in_parallel = False
    block_size: int = 4096

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        if self.block_size < 1:
            raise vfd.OptionError(f"block_size={self.block_size}: must be 1 or more")
        if self.local_path(request.path) is None:
            raise vfd.OptionError("checksum needs an inner driver that has local files")

    # With these two, the framework opens the file through us, and moves and removes our side files.

    def recognises(self, path: str) -> bool:
        return os.path.exists(sums_path(path))

    def files(self, path: str) -> list[str]:
        return [*super().files(path), *filter(os.path.exists, [sums_path(path), change_path(path)])]

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        if request.mode in ("r", "r+") and not self.recognises(request.path):
            raise vfd.DamagedError(errno.EIO, "the checksums are missing", sums_path(request.path))
        return ChecksumHandle(inner, request, self.block_size)


class Change(NamedTuple):
    """The bytes that a writer is changing. One that goes to the END gives the file a new size."""

    serial: int = 0  # No two notes are alike, so a reader can tell that the writer has gone on.
    start: int = 0
    stop: int = 0
    rest: int = 0  # The sum of the first block, with zeros in place of those bytes.


class ChecksumHandle(vfd.WrapperHandle):
    """`read` and `write` may come back short. The framework calls again for the rest."""

    def __init__(self, inner: vfd.Handle, request: vfd.OpenRequest, new_block_size: int) -> None:
        super().__init__(inner)
        self.request, self.change_path = request, Path(change_path(request.path))
        creating = request.mode in ("w", "x")
        with ExitStack() as files:

            def side_file(path: str, mode: str) -> vfd.Handle:
                side = vfd.get_driver("posix").open(vfd.OpenRequest(path, mode))
                return files.enter_context(closing(side))

            self.sums = side_file(sums_path(request.path), "w" if creating else request.mode)
            self.block_size, self.change = new_block_size, Change()
            if creating:
                self.store_header()
            self.block_size = self.checked(self.load_header)
            self.sum_of_zeros = crc32(bytes(self.block_size))
            if request.mode != "r":
                resumes = not creating and self.change_path.exists()
                self.notes = side_file(str(self.change_path), "r+" if resumes else "w")
                self.note(self.load_change())  # A new one takes its space before the disk is full.
                self.finish_change()
            self.files = files.pop_all()

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, self.block_size)
        count = min(len(buffer), self.size() - addr)
        if count <= 0:
            return 0
        found = self.checked_block(number, context)[offset : offset + count]
        buffer[: len(found)] = found
        return len(found)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        """It takes a part of one block, or else whole blocks."""
        size, most = self.block_size, min(len(data), max(MOST_PER_CALL, self.block_size))
        data = data[: size - addr % size if addr % size or most < size else most - most % size]
        with self.changing(addr, addr + len(data), context) as block:
            self.inner.write_fully(addr, data, context)
            if len(data) < size:
                block[addr % size :][: len(data)] = data
            self.store_sums(addr // size, block if len(data) < size else data)
        return len(data)

    def truncate(self, size: int) -> None:
        with self.changing(size, END, self.request.context) as block:
            self.cut(size, block)

    def flush(self, sync: bool) -> None:
        super().flush(sync)
        self.sums.flush(sync)

    def close(self) -> None:
        with self.files:
            super().close()
            if self.request.mode != "r" and not self.change.stop:
                self.change_path.unlink(missing_ok=True)

    # Changing

    @contextmanager
    def changing(self, start: int, stop: int, context: vfd.Context) -> Iterator[memoryview]:
        """Yields the first block, with zeros in place of the bytes that are to change."""
        self.finish_change()  # The last one may have failed.
        number, block = start // self.block_size, memoryview(bytearray(self.block_size))
        if start % self.block_size or stop - start < self.block_size:
            block = self.checked_block(number, context)  # Or the new sum would bless any damage.
            self.blank(block, number, start, stop)
        self.note(Change(self.change.serial + 1, start, stop, self.sum_of(block)))
        if self.request.durable:
            self.notes.flush(True)
        yield block
        self.end_change()

    def finish_change(self) -> None:
        """Give new sums to the bytes that a killed or failed call was changing."""
        _, start, stop, _ = self.change
        if not stop:
            return
        first, context = start // self.block_size, self.request.context
        if stop == END:
            block = self.checked_block(first, context)
            self.blank(block, first, start, stop)
            self.cut(start, block)
        else:
            for number in range(first, (stop - 1) // self.block_size + 1):
                self.store_sums(number, self.checked_block(number, context))
        self.end_change()

    def cut(self, size: int, last_block: memoryview) -> None:
        number, kept = divmod(size, self.block_size)
        super().truncate(size)
        if kept:
            self.store_sums(number, last_block)
        self.sums.truncate(HEADER_SIZE + SUM.size * (number + bool(kept)))

    def end_change(self) -> None:
        self.store_header()
        if self.request.durable:
            self.flush(True)
        self.note(Change(self.change.serial + 1))

    def note(self, change: Change) -> None:
        self.change, fields = change, CHANGE.pack(*change)
        self.store(self.notes, 0, fields + SUM.pack(crc32(fields)))

    def load_change(self) -> Change:
        with suppress(FileNotFoundError):
            stored = self.change_path.read_bytes()
            fields = stored[: CHANGE.size]
            if stored[CHANGE.size :] == SUM.pack(crc32(fields)):
                return Change(*CHANGE.unpack(fields))
        return Change()

    # Checking

    def checked(self, look: Callable[[Change], T]) -> T:
        """Return what `look` finds. Its DamagedError counts only if no writer went on meanwhile."""
        with suppress(vfd.DamagedError):
            return look(Change())
        while True:
            change = self.load_change()
            try:
                return look(change)
            except vfd.DamagedError:
                if change == self.load_change():
                    raise

    def checked_block(self, number: int, context: vfd.Context) -> memoryview:
        def look(change: Change) -> memoryview:
            where, block = number * self.block_size, memoryview(bytearray(self.block_size))
            self.inner.read_fully(where, block, context)
            (expected,) = SUM.unpack(self.load(HEADER_SIZE + SUM.size * number, SUM.size))
            known = block
            if change.start < where + self.block_size and where < change.stop:
                known = memoryview(bytearray(block))
                self.blank(known, number, change.start, change.stop)
                expected = change.rest if where <= change.start else 0
            if self.sum_of(known) != expected:
                text = f"the block at {where} does not match its checksum"
                raise vfd.DamagedError(errno.EIO, text)
            return block

        return self.checked(look)

    def blank(self, block: memoryview, number: int, start: int, stop: int) -> None:
        where = number * self.block_size
        part = block[max(0, start - where) : min(stop - where, self.block_size)]
        part[:] = bytes(len(part))

    def sum_of(self, block: memoryview) -> int:
        return crc32(block) ^ self.sum_of_zeros

    # The stored sums

    def store_sums(self, number: int, blocks: memoryview) -> None:
        starts = range(0, len(blocks), self.block_size)
        sums = (SUM.pack(self.sum_of(blocks[at : at + self.block_size])) for at in starts)
        self.store(self.sums, HEADER_SIZE + SUM.size * number, b"".join(sums))

    def store_header(self) -> None:
        sizes = SIZES.pack(self.block_size, self.size())
        self.store(self.sums, 0, sizes + SUM.pack(crc32(sizes)))

    def load_header(self, change: Change) -> int:
        """Check the header against the data, and return the block size."""
        sizes = self.load(0, SIZES.size)
        block_size, size = SIZES.unpack(sizes)
        if self.load(SIZES.size, SUM.size) != SUM.pack(crc32(sizes)):
            raise vfd.DamagedError(errno.EIO, "the header of the checksums is damaged")
        found = self.size()
        if found != size and (not change.stop or found < min(size, change.start)):
            text = f"the checksums are for {size} bytes, but the file has {found}"
            raise vfd.DamagedError(errno.EIO, text)
        return block_size

    def load(self, addr: int, size: int) -> bytearray:
        found = bytearray(size)
        self.sums.read_fully(addr, memoryview(found), self.request.context)
        return found

    def store(self, side_file: vfd.Handle, addr: int, data: bytes) -> None:
        side_file.write_fully(addr, memoryview(data), self.request.context)


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [ChecksumDriver]
