"""One ordinary file, through positioned system calls."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import ClassVar

import vfd

from ._local import OneFileDriver, open_file
from ._sieved import SievedHandle


@dataclass(frozen=True)
class PosixDriver(OneFileDriver):
    """One ordinary file."""

    name: ClassVar[str] = "posix"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        return PosixHandle(request)


class PosixHandle(SievedHandle):
    def __init__(self, request: vfd.OpenRequest) -> None:
        super().__init__(request)
        with ExitStack() as undo:
            # Rank 0 creates or empties the file before any other rank opens it.
            with self.team.step("posix: the first open"):
                if self.team.rank == 0:
                    self._file = undo.enter_context(open_file(request.path, request.mode))
            with self.team.step("posix: the other opens"):
                if self.team.rank:
                    mode = "r" if request.mode == "r" else "r+"
                    self._file = undo.enter_context(open_file(request.path, mode))
            undo.pop_all()

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        return os.preadv(self._file.fileno(), (buffer,), addr)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        with self.writing:
            return os.pwrite(self._file.fileno(), data, addr)

    def descriptor(self) -> int:
        return self._file.fileno()

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def truncate(self, size: int) -> None:
        if self.team.rank == 0:
            with self.writing:
                self._file.truncate(size)

    def flush(self, sync: bool) -> None:
        if sync:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [PosixDriver]
