"""Drivers as a stranger would write them: three correct ones, and subclasses with one bug each.

`BUGS` lists each buggy driver with the case that must catch it, at the driver's default options.
"""

import errno
import glob
import os
import shutil
import struct
import tempfile
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import vfd

BUGS = {}
FLAGS = {
    "r": os.O_RDONLY,
    "r+": os.O_RDWR,
    "w": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "x": os.O_RDWR | os.O_CREAT | os.O_EXCL,
}


def caught_by(only, base=None, ranks=None, **options):
    """Lists a driver class, or with `base` a handle class for that driver to use."""

    def add(kind):
        BUGS[kind.__name__] = (base(kind, **options) if base else kind()), only, ranks
        return kind

    return add


# One ordinary file.


class Plain(vfd.Handle):
    def __init__(self, request):
        self.request, self.fd = request, os.open(request.path, FLAGS[request.mode])

    def read(self, addr, buffer, context):
        return os.preadv(self.fd, [buffer], addr)

    def write(self, addr, data, context):
        return os.pwrite(self.fd, data, addr)

    def size(self):
        return os.fstat(self.fd).st_size

    def truncate(self, size):
        os.ftruncate(self.fd, size)

    def flush(self, sync):
        if sync:
            os.fsync(self.fd)

    def close(self):
        os.close(self.fd)


@dataclass(frozen=True)
class OneFile(vfd.Driver):
    name = "one-file"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)
    handle: type = Plain

    def open(self, request):
        return self.handle(request)

    def delete(self, path):
        os.unlink(path)


class WholeBlocks(Plain):
    """Correct in one process. It moves at most 2,500 bytes at once, which is not whole blocks."""

    alignment = 1000

    def require_alignment(self, addr, memory):
        assert addr % 1000 == len(memory) % 1000 == np.asarray(memory).ctypes.data % 1000 == 0

    def read(self, addr, buffer, context):
        self.require_alignment(addr, buffer)
        return super().read(addr, buffer[:2500], context)

    def write(self, addr, data, context):
        self.require_alignment(addr, data)
        return super().write(addr, data[:2500], context)


class Buffered(Plain):
    """Correct in one process: it holds writes back until something needs them."""

    def __init__(self, request):
        super().__init__(request)
        self.held = []

    def drain(self):
        held, self.held = self.held, []
        for addr, data in held:
            while data:
                count = os.pwrite(self.fd, data, addr)
                addr, data = addr + count, data[count:]

    def write(self, addr, data, context):
        self.held.append((addr, bytes(data)))
        return len(data)

    def read(self, addr, buffer, context):
        self.drain()
        return super().read(addr, buffer, context)

    def size(self):
        return max([super().size(), *(addr + len(data) for addr, data in self.held)])

    def truncate(self, size):
        self.drain()
        super().truncate(size)

    def flush(self, sync):
        self.drain()
        super().flush(sync)

    def close(self):
        try:
            self.drain()
        finally:
            super().close()


class Serial(OneFile):
    capabilities = vfd.Capabilities()


@caught_by("K a writer is killed", Serial)
class FlushDoesNothing(Buffered):
    def flush(self, sync):
        pass


@caught_by("K a writer is killed", Serial)
class FlushOnlyWithSync(Buffered):
    def flush(self, sync):
        if sync:
            super().flush(sync)


@caught_by("I the caller reuses", Serial)
class KeepsTheCallersBuffer(Buffered):
    def write(self, addr, data, context):
        self.held.append((addr, data))
        return len(data)


@caught_by("I small appends", Serial)
class SortsWhatItHolds(Buffered):
    def drain(self):
        self.held.sort()
        super().drain()


@caught_by("G state machine", Serial)
class TruncateOvertakesWrites(Buffered):
    def truncate(self, size):
        os.ftruncate(self.fd, size)


@caught_by("L the disk fills up before close", Serial)
class CloseSwallowsItsLastWrite(Buffered):
    def close(self):
        with suppress(OSError):
            super().close()


@caught_by("L the disk fills up before flush", Serial)
class FlushSwallowsItsWrite(Buffered):
    def flush(self, sync):
        with suppress(OSError):
            self.drain()


@caught_by("F a rank sees", OneFile, 2)
class BuffersButClaimsParallel(Buffered):
    pass


@caught_by("L the system fails a close", OneFile)
class SwallowsClose(Plain):
    def close(self):
        with suppress(OSError):
            super().close()


@caught_by("L the system fails a fsync", OneFile)
class SwallowsFsync(Plain):
    def flush(self, sync):
        with suppress(OSError):
            super().flush(sync)


@caught_by("L the system fails a truncate", OneFile)
class SwallowsTruncate(Plain):
    def truncate(self, size):
        with suppress(OSError):
            super().truncate(size)


@caught_by("L the system fails a read", OneFile)
class TakesAnErrorForTheEnd(Plain):
    def read(self, addr, buffer, context):
        with suppress(OSError):
            return super().read(addr, buffer, context)
        return 0


@caught_by("L the disk fills up", OneFile)
class IgnoresAShortWrite(Plain):
    def write(self, addr, data, context):
        super().write(addr, data, context)
        return len(data)

    def truncate(self, size):
        pass


@caught_by("L reading needs", OneFile)
class AlwaysOpensForWriting(Plain):
    def __init__(self, request):
        super().__init__(replace(request, mode="r+") if request.mode == "r" else request)


@caught_by("H one transfer", OneFile)
class CapsAWriteAt16MiB(Plain):
    def write(self, addr, data, context):
        super().write(addr, data[: 16 << 20], context)
        return len(data)


@caught_by("I a file of zeros", OneFile)
class SkipsZeros(Plain):
    def write(self, addr, data, context):
        return super().write(addr, data, context) if any(data) else len(data)


@caught_by("E addresses across.*one piece", OneFile)
class AddressesIn40Bits(Plain):
    def write(self, addr, data, context):
        return super().write(addr % 2**40, data, context)


@caught_by("E addresses across.*one piece", OneFile)
class SizeAsFloat32(Plain):
    def size(self):
        return int(np.float32(super().size()))


@caught_by("M threads read", OneFile)
class SeeksThenReads(Plain):
    def read(self, addr, buffer, context):
        os.lseek(self.fd, addr, os.SEEK_SET)
        return os.readv(self.fd, [buffer])


@caught_by("M threads write", OneFile)
class PatchesPagesWithoutALock(Plain):
    def write(self, addr, data, context):
        start = addr - addr % 4096
        old = os.pread(self.fd, addr - start, start).ljust(addr - start, b"\0")
        os.pwrite(self.fd, old + data, start)
        return len(data)


@caught_by("M closed files", OneFile)
class LeaksAReadersDescriptor(Plain):
    def close(self):
        if self.request.mode != "r":
            super().close()


@caught_by("M closed files", OneFile)
class LeaksAThread(Plain):
    def flush(self, sync):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


@caught_by("M closed files", OneFile)
class LeaksATemporaryFile(Plain):
    def abort(self):
        os.close(tempfile.mkstemp()[0])


@caught_by("M closed files", OneFile, 2)
class LeaksACommunicator(Plain):
    def flush(self, sync):
        self.request.comm.Split(0)


@caught_by("F a file of the last rank", OneFile, 2)
class TruncatesOnTheWorldsFirstRank(Plain):
    def truncate(self, size):
        if vfd.load_mpi().COMM_WORLD.rank == 0:
            super().truncate(size)


class WaitsForTheWorld(Plain):
    def flush(self, sync):
        vfd.load_mpi().COMM_WORLD.Barrier()


@caught_by("K another process reopens")
class LocksWithinItsProcess(Serial):
    capabilities = vfd.Capabilities(locking=True)

    def can_lock(self, path):
        return False


@caught_by("K another process reopens")
class NamesFilesByHash(Serial):
    def open(self, request):
        return Plain(replace(request, path=f"{request.path}.{hash(request.path)}"))


@caught_by("J neighbours")
class ReplacesTheSuffix(Serial):
    def open(self, request):
        return Plain(replace(request, path=str(Path(request.path).with_suffix(".data"))))

    def delete(self, path):
        Path(path).with_suffix(".data").unlink()


@caught_by("J another program's file")
class RecognisesEverything(OneFile):
    def recognises(self, path):
        return os.path.exists(path)


@caught_by("I the storage", OneFile)
class InvertsBothWays(Plain):
    def write(self, addr, data, context):
        return super().write(addr, -np.asarray(data), context)

    def read(self, addr, buffer, context):
        count = super().read(addr, buffer, context)
        np.negative(buffer[:count], out=np.asarray(buffer[:count]))
        return count


# A header at the path, and a file beside it for each block.


class Blocks(vfd.Handle):
    FORMAT, MOST_OPEN = "<QQ", 16

    def __init__(self, request, block_size):
        self.path, self.writes = self.anchored(request.path), request.mode != "r"
        self.header, self.fds = os.open(request.path, FLAGS[request.mode]), {}
        self.block_size, self.length = block_size, 0
        if request.mode in ("w", "x"):
            self.truncate(0)
        else:
            self.load()

    def anchored(self, path):
        return os.path.abspath(path)

    def load(self):
        self.block_size, self.length = struct.unpack(self.FORMAT, os.pread(self.header, 16, 0))

    def save(self):
        os.pwrite(self.header, struct.pack(self.FORMAT, self.block_size, self.length), 0)

    def present(self):
        return blocks_of(self.path)

    def fd(self, number):
        if number not in self.fds:
            if len(self.fds) >= self.MOST_OPEN:
                os.close(self.fds.popitem()[1])
            flags = os.O_RDWR | os.O_CREAT if self.writes else os.O_RDONLY
            self.fds[number] = os.open(f"{self.path}@{number}", flags)
        return self.fds[number]

    def forget(self):
        while self.fds:
            os.close(self.fds.popitem()[1])

    def read(self, addr, buffer, context):
        number, offset = divmod(addr, self.block_size)
        count, found = min(len(buffer), self.block_size - offset), b""
        if number in self.fds or os.path.exists(f"{self.path}@{number}"):
            found = os.pread(self.fd(number), count, offset)
        buffer[:count] = found.ljust(count, b"\0")
        return count

    def room(self, offset):
        return self.block_size - offset

    def write(self, addr, data, context):
        number, offset = divmod(addr, self.block_size)
        count = os.pwrite(self.fd(number), data[: self.room(offset)], offset)
        self.length = max(self.length, addr + count)
        return count

    def size(self):
        return self.length

    def truncate(self, size):
        self.forget()
        self.cut(size)

    def cut(self, size):
        last, kept = divmod(size, self.block_size)
        for name in self.present():
            number = int(name.rpartition("@")[2])
            if number > last:
                os.unlink(name)
            elif number == last:
                os.truncate(name, kept)
        self.length = size
        self.save()

    def flush(self, sync):
        self.save()

    def close(self):
        try:
            if self.writes:
                self.save()
        finally:
            Blocks.forget(self)
            os.close(self.header)


def blocks_of(path):
    return glob.glob(f"{glob.escape(path)}@*")


@dataclass(frozen=True)
class InBlocks(vfd.Driver):
    name = "in-blocks"
    handle: type = Blocks
    block_size: int = 1 << 20

    def open(self, request):
        return self.handle(request, self.block_size)

    def delete(self, path):
        for name in (path, *blocks_of(path)):
            os.unlink(name)


@caught_by("E addresses across.*one piece", InBlocks, block_size=32 << 20)
class UnsplitWrite(Blocks):
    def room(self, offset):
        return None


for size in (10**8, 3 << 20, 7_777_777, 1 << 30):
    BUGS[f"UnsplitWriteAt{size}"] = InBlocks(UnsplitWrite, size), *BUGS["UnsplitWrite"][1:]


@caught_by("E addresses after shrinking.*1 MiB", InBlocks)
class WritesToARemovedBlock(Blocks):
    def truncate(self, size):
        self.cut(size)


BUGS["WritesToALargeRemovedBlock"] = (
    InBlocks(WritesToARemovedBlock, 1 << 28),
    "E addresses after shrinking.*4 GiB",
    None,
)


@caught_by("E addresses across.*a vector", InBlocks)
class SizeIn32Bits(Blocks):
    def load(self):
        super().load()
        self.length %= 2**32


@caught_by("E addresses across.*a selection", InBlocks)
class BlockNumberIn16Bits(Blocks):
    def fd(self, number):
        return super().fd(number % 2**16)


@caught_by("E addresses after reopening with other options", InBlocks)
class OptionBeatsTheHeader(Blocks):
    def load(self):
        self.length = struct.unpack(self.FORMAT, os.pread(self.header, 16, 0))[1]


@caught_by("E addresses at 300 places", InBlocks, block_size=1 << 16)
class KeepsEveryBlockOpen(Blocks):
    MOST_OPEN = 1 << 60


@caught_by("J a relative path", InBlocks)
class KeepsARelativePath(Blocks):
    def anchored(self, path):
        return path


@caught_by("J a path with wildcards", InBlocks)
class GlobsThePath(Blocks):
    def present(self):
        return glob.glob(f"{self.path}@*")


@caught_by("K a writer is killed", InBlocks)
class FlushForgetsTheSize(Blocks):
    def flush(self, sync):
        pass


@caught_by("E addresses in a reopened file.*1 MiB", InBlocks)
class CutsOnlyTheBlocksThatItOpened(Blocks):
    def truncate(self, size):
        self.known = [f"{self.path}@{number}" for number in self.fds]
        super().truncate(size)

    def present(self):
        return self.known


@caught_by("J delete leaves nothing")
class DeleteStopsAtAHole(InBlocks):
    def delete(self, path):
        os.unlink(path)
        with suppress(FileNotFoundError):
            for number in range(1 << 30):
                os.unlink(f"{path}@{number}")


@caught_by("J neighbours")
class DeletesByPrefix(InBlocks):
    def delete(self, path):
        os.stat(path)
        for name in glob.glob(f"{glob.escape(path)}*"):
            shutil.rmtree(name) if os.path.isdir(name) else os.unlink(name)


@caught_by("E staged commit")
class CannotBeRenamedButClaimsStaged(InBlocks):
    capabilities = vfd.Capabilities(staged=True)


# A store without files, and without holes.

STORE = {}


class Upload(vfd.Handle):
    def __init__(self, key, data):
        self.key, self.data = key, bytearray(data)

    def read(self, addr, buffer, context):
        found = self.data[addr : addr + len(buffer)]
        buffer[: len(found)] = found
        return len(found)

    def write(self, addr, data, context):
        self.truncate(max(self.size(), addr + len(data)))
        self.data[addr : addr + len(data)] = data
        return len(data)

    def size(self):
        return len(self.data)

    def truncate(self, size):
        assert size < 1 << 29, "the suite must not make this store hold gibibytes"
        self.data[size:] = bytes(max(0, size - len(self.data)))

    def commit(self):
        STORE[self.key] = self.data


@dataclass(frozen=True)
class Objects(vfd.Driver):
    name = "objects"
    capabilities = vfd.Capabilities(staged=True, persistent=False)
    handle: type = Upload

    def open(self, request):
        if request.mode in ("r", "r+") and request.path not in STORE:
            raise FileNotFoundError(errno.ENOENT, "no such object", request.path)
        if request.mode == "x" and request.path in STORE:
            raise FileExistsError(errno.EEXIST, "the object exists", request.path)
        return self.handle(request.path, STORE[request.path] if "r" in request.mode else b"")

    def delete(self, path):
        if STORE.pop(path, None) is None:
            raise FileNotFoundError(errno.ENOENT, "no such object", path)


@caught_by("K another process reopens")
class ClaimsToBePersistent(Objects):
    capabilities = vfd.Capabilities()


@caught_by("E staged with no old file", Objects)
class AbortUploads(Upload):
    abort = Upload.commit


@caught_by("I files of sizes", Objects)
class SkipsAnEmptyUpload(Upload):
    def commit(self):
        if self.data:
            super().commit()


# A wrapper that changes the bytes.


class Negating(vfd.WrapperHandle):
    def read(self, addr, buffer, context):
        count = super().read(addr, buffer, context)
        np.negative(buffer[:count], out=np.asarray(buffer[:count]))
        return count

    def write(self, addr, data, context):
        return super().write(addr, memoryview(-np.asarray(data)), context)


@dataclass(frozen=True)
class Negated(vfd.Wrapper):
    name = "negated"
    handle: type = Negating

    def wrap(self, inner, request):
        return self.handle(inner)

    @property
    def capabilities(self):
        return replace(super().capabilities, parallel=False)


def negated(handle):
    return Negated(handle=handle)


@caught_by("I the caller reuses", negated)
class ChangesTheCallersBuffer(Negating):
    def write(self, addr, data, context):
        if data.readonly:
            return super().write(addr, data, context)
        np.negative(data, out=np.asarray(data))
        self.inner.write_fully(addr, data, context)
        return len(data)


@caught_by("L the inner driver moves fewer", negated)
class TrustsTheInnerWrite(Negating):
    def write(self, addr, data, context):
        super().write(addr, data, context)
        return len(data)


@caught_by("L a sync reaches", negated)
class DropsSync(Negating):
    def flush(self, sync):
        super().flush(False)


@caught_by("L the inner driver fails a close", negated)
class SwallowsTheInnerClose(Negating):
    def close(self):
        with suppress(OSError):
            super().close()


def plain_bytes(path):
    return Path(path).read_bytes()


def negated_bytes(path):
    return (-np.fromfile(path, np.uint8)).tobytes()


# A read-only driver, whose files are stored by `plant`.


class ReadOnly(Serial):
    capabilities = vfd.Capabilities(writable=False, thread_safe=True)


def plant_elsewhere(path, data):
    Path(f"{path}.planted").write_bytes(data)
    return f"{path}.planted"


@caught_by("H reads of many sizes", ReadOnly)
class ReadsOnlyTheFirstMebibyte(Plain):
    def read(self, addr, buffer, context):
        return super().read(addr % 2**20, buffer, context)


# Under a journal.


class Framed(vfd.WrapperHandle):
    """It negates the bytes, after a header with their size. That is written only by `flush`."""

    def __init__(self, inner, request):
        super().__init__(inner)
        self.context, self.length, self.writes = request.context, 0, request.mode != "r"
        if request.mode in ("r", "r+"):
            inner.read_fully(0, header := memoryview(bytearray(8)), self.context)
            (self.length,) = struct.unpack("<Q", header)
            if inner.size() != 8 + self.length:
                raise vfd.DamagedError(errno.EIO, "the header does not tell the size")

    def read(self, addr, buffer, context):
        buffer = buffer[: max(0, self.length - addr)]
        if buffer:
            self.inner.read_fully(8 + addr, buffer, context)
            np.negative(buffer, out=np.asarray(buffer))
        return len(buffer)

    def write(self, addr, data, context):
        self.inner.write_fully(8 + addr, memoryview(-np.asarray(data)), context)
        self.length = max(self.length, addr + len(data))
        return len(data)

    def size(self):
        return self.length

    def truncate(self, size):
        self.inner.truncate(8 + size)
        self.inner.flush(False)  # Above a journal, this must not be a commit.
        self.length = size

    def flush(self, sync):
        self.inner.write_fully(0, memoryview(struct.pack("<Q", self.length)), self.context)
        self.inner.flush(sync)

    def close(self):
        with closing(self.inner):
            if self.writes:
                self.flush(False)


@caught_by("N a journalled writer is killed")
class OpensOnlyWhenFlushed(vfd.Wrapper):
    name = "framed"

    def wrap(self, inner, request):
        return Framed(inner, request)


class Framer(OpensOnlyWhenFlushed):
    """Correct, since its inner handle only ever shows what it had flushed."""

    above_journal = True


@caught_by("N a journalled writer is killed", OneFile)
class CutsByRewriting(Plain):
    def truncate(self, size):
        kept = os.pread(self.fd, size, 0)
        os.ftruncate(self.fd, 0)
        os.pwrite(self.fd, kept, 0)
        os.ftruncate(self.fd, size)


@caught_by("N a journalled writer is killed", OneFile)
class ErasesBeforeWriting(Plain):
    """Like flash memory, it clears a whole block and then writes it anew."""

    def write(self, addr, data, context):
        first, data = addr - addr % 1024, data[: 1024 - addr % 1024]
        old = os.pread(self.fd, 1024, first)
        os.pwrite(self.fd, bytes(len(old)), first)
        os.pwrite(self.fd, old, first)
        return super().write(addr, data, context)


@caught_by("N readers watch", OneFile)
class ReaderKeepsTheFirstSize(Plain):
    def __init__(self, request):
        super().__init__(request)
        self.end = self.size() if request.mode == "r" else vfd.MAX_ADDRESS

    def read(self, addr, buffer, context):
        return super().read(addr, buffer[: max(0, self.end - addr)], context)


BUGS["FailsLiveReaders"] = OpensOnlyWhenFlushed(), "N readers watch", None


@caught_by("N HDF5", OneFile)
class DropsTheSuperblock(Plain):
    def write(self, addr, data, context):
        return len(data) if data[:4] == b"\x89HDF" else super().write(addr, data, context)
