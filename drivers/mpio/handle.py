"""An open MPI file."""

from __future__ import annotations

import errno
import os
import tempfile
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING

import numpy as np

import vfd

from .. import _parcel
from .._exchange import rounds
from .._local import open_file
from .._rules import Request, bounds
from .._sieved import SievedHandle
from .errors import as_os_errors
from .views import as_one, viewed

if TYPE_CHECKING:
    from mpi4py import MPI

# Counts are C ints before MPI 4.
_MOST_PER_CALL = 1 << 30
# What one rank packs for one collective call.
_ROUND_BYTES = 16 << 20
# MPICH's strided write would rewrite the gaps, and lose what other ranks put there.
_SAFE_HINTS = {"romio_ds_write": "disable", "romio_no_indep_rw": "false"}


class MpioHandle(SievedHandle):
    """Independent calls use no view: a library may sieve through one, whatever it is told."""

    def __init__(self, request: vfd.OpenRequest, hints: dict[str, str]) -> None:
        super().__init__(request)
        mpi = self._mpi = vfd.load_mpi()
        comm = mpi.COMM_SELF if request.comm is None else request.comm
        # MPI_File_open cannot truncate, and its errors are vague.
        self.team.from_first(
            "mpio: creating", lambda: open_file(request.path, request.mode).close()
        )
        with ExitStack() as undo:
            with self.team.step("mpio: the name"):
                name = _plain_name(request.path, undo)
            with self.team.step("mpio: opening"), as_os_errors():
                info = mpi.Info.Create(hints | _SAFE_HINTS)
                try:
                    mode = mpi.MODE_RDONLY if request.mode == "r" else mpi.MODE_RDWR
                    self._open_file: MPI.File = mpi.File.Open(comm, name, mode, info)
                finally:
                    info.Free()
            self._cleanup = undo.pop_all()
        self._width = 0

    @property
    def _file(self) -> MPI.File:
        if self._mpi.Is_finalized():
            raise OSError(errno.EBADF, "MPI was finalised before this mpio file was closed")
        return self._open_file

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        status = self._mpi.Status()
        with as_os_errors():
            self._file.Read_at(addr, buffer[:_MOST_PER_CALL], status)
        return int(status.Get_count())

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        status = self._mpi.Status()
        with as_os_errors():
            self._file.Write_at(addr, data[:_MOST_PER_CALL], status)
        return int(status.Get_count())

    def size(self) -> int:
        with as_os_errors():
            return self._file.Get_size()

    def truncate(self, size: int) -> None:
        self.team.largest("mpio: truncate")
        with as_os_errors():
            self._file.Set_size(size)

    def flush(self, sync: bool) -> None:
        if sync:
            self.team.largest("mpio: sync")
            with as_os_errors():
                self._file.Sync()

    def close(self) -> None:
        with self._cleanup:
            self.team.largest("mpio: close")
            with as_os_errors():
                self._file.Close()

    def merge(self, request: Request, *, reading: bool) -> None:
        """Leave the merging to MPI-IO, which knows the file system."""
        if self._mpi.get_vendor()[0] == "Open MPI":
            # Its collective write reports the full count, and no error, after the disk refused it.
            self.exchange(request, reading=reading)
            return
        with self.team.step("mpio: the size"):
            size = self.size() if self.team.rank == 0 else 0
            self._width = self._width or self._merging_width()
        stop, size, width = self.team.largest(
            "mpio: the reach",
            bounds(request)[1] if request else 0,
            size,
            -self._width,
        )
        # Past the end of the file, collective reads miscount and collective writes leave garbage.
        if reading and stop > size:
            self.alone(request, reading=reading)
            return
        if stop > size:
            with self.team.step("mpio: growing"):
                self.truncate(stop)
        for _, _, mine in rounds(self.team, request, _ROUND_BYTES, -width):
            self._merge_round(mine, reading)

    def _merging_width(self) -> int:
        """What MPI-IO merges in one cycle. A rank that fails in an earlier cycle hangs the rest."""
        with as_os_errors():
            info = self._file.Get_info()
        hints = dict(info.items())
        info.Free()
        size, nodes = hints.get("cb_buffer_size", ""), hints.get("cb_nodes", "")
        cycle = int(size) if size.isdigit() else _ROUND_BYTES
        return max(1 << 16, cycle * max(1, int(nodes) if nodes.isdigit() else 1))

    def _merge_round(self, mine: Request, reading: bool) -> None:
        with self.team.step("mpio: packing"):
            pieces = as_one(mine) if mine else None
            merged = [] if pieces is None else [pieces]
            landing = _parcel.Landing(merged if reading else [])
            data = landing.data if reading else _parcel.packed(merged)
        (scattered,) = self.team.largest("mpio: a view", pieces is not None and pieces.count > 1)
        offset = 0 if scattered or pieces is None else pieces.start
        # Some libraries refuse a null buffer, even with a count of 0.
        message = [data if len(data) else np.zeros(1, np.uint8), len(data), self._mpi.BYTE]
        status, file = self._mpi.Status(), self._file
        try:
            with viewed(file, pieces) if scattered else nullcontext():
                (file.Read_at_all if reading else file.Write_at_all)(offset, message, status)
            failed = bool(merged) and status.Get_count() != len(data)
        except self._mpi.Exception:
            failed = True
        (failed,) = map(bool, self.team.largest("mpio: the outcome", failed))
        with self.team.step("mpio: unpacking"):
            # Only the rank that met a failure learns its cause, so each finds out for itself.
            if failed or pieces is None:
                self.alone(mine, reading=reading)
            else:
                landing.deliver()


def _plain_name(path: str, cleanup: ExitStack) -> str:
    """A name that every MPI library takes literally. MPICH reads `nfs:x` as x on NFS."""
    path = os.path.realpath(path)
    if path.isascii() and ":" not in path and len(path) < 200:
        return path
    link = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "file")
    os.symlink(path, link)
    return link
