"""An open MPI file."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import vfd
import vfd.kit

from ..posix import MOST_PER_CALL
from .errors import as_os_errors, is_open_mpi, translated
from .views import as_one, viewed

if TYPE_CHECKING:
    from mpi4py import MPI

# What one rank packs for one collective call.
_ROUND_BYTES = 16 << 20
# MPICH's strided write would rewrite the gaps, and lose what other ranks put there.
_SAFE_HINTS = {"romio_ds_write": "disable", "romio_no_indep_rw": "false"}


class MpioHandle(vfd.kit.SievedHandle):
    """Independent calls use no view: a library may sieve through one, whatever it is told."""

    def __init__(
        self,
        request: vfd.OpenRequest,
        fd: int,
        hints: dict[str, str],
        tuning: vfd.kit.Tuning | None,
        *,
        by_mpi_io: bool,
        may_bypass: bool,
    ) -> None:
        super().__init__(request, tuning)
        self._team, self._tuning, self._by_mpi_io = request.team, tuning, by_mpi_io
        mpi = self._mpi = vfd.load_mpi()
        comm = mpi.COMM_SELF if request.comm is None else request.comm
        mode = mpi.MODE_RDONLY if request.mode == "r" else mpi.MODE_RDWR
        with ExitStack() as undo, as_os_errors():
            name = _plain_name(request, fd, undo)
            self._descriptor = os.dup(fd) if may_bypass else None
            if self._descriptor is not None:
                undo.callback(os.close, self._descriptor)
            info = mpi.Info.Create(hints | _SAFE_HINTS)
            try:
                self._open_file: MPI.File = mpi.File.Open(comm, name, mode, info)
            finally:
                info.Free()
            self._cleanup = undo.pop_all()
        self._status, self._cycle_width = mpi.Status(), 0

    @property
    def _file(self) -> MPI.File:
        if self._mpi.Is_finalized():
            raise OSError(errno.EBADF, "MPI was finalised before this mpio file was closed")
        return self._open_file

    # These two are called for every piece, so they do without a context manager.

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        try:
            self._file.Read_at(addr, buffer[:MOST_PER_CALL], self._status)
        except self._mpi.Exception as error:
            raise translated(error) from error
        return int(self._status.Get_count())

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        try:
            self._file.Write_at(addr, data[:MOST_PER_CALL], self._status)
        except self._mpi.Exception as error:
            raise translated(error) from error
        return int(self._status.Get_count())

    def descriptor(self) -> int | None:
        return self._descriptor

    def size(self) -> int:
        with as_os_errors():
            return self._file.Get_size()

    def truncate(self, size: int) -> None:
        self._team.barrier("mpio: truncate")
        with as_os_errors():
            self._file.Set_size(size)

    def flush(self, sync: bool) -> None:
        if sync:
            self._team.barrier("mpio: sync")
            with as_os_errors():
                self._file.Sync()

    def close(self) -> None:
        with self._cleanup:
            self._team.barrier("mpio: close")
            with as_os_errors():
                self._file.Close()

    def merge(self, request: Sequence[vfd.Pieces], context: vfd.Context, *, reading: bool) -> bool:
        team = self._team
        if not self._by_mpi_io:
            move = partial(self._alone, reading=reading)
            vfd.kit.exchange(team, request, move, reading=reading, tuning=self._tuning)
            return True
        size = self.size() if team.rank == 0 else 0
        self._cycle_width = self._cycle_width or self._merging_width()
        reach = vfd.kit.bounds(request)[1] if request else 0
        stop, size, minus_width = team.largest("mpio: the reach", reach, size, -self._cycle_width)
        # Past the end of the file, collective reads miscount and collective writes leave garbage.
        if reading and stop > size:
            return False
        if stop > size:
            with team.step("mpio: growing"):
                self.truncate(stop)
        for _, _, mine in vfd.kit.rounds(team, request, _ROUND_BYTES, -minus_width):
            self._merge_round(mine, reading)
        return True

    def _alone(self, request: Sequence[vfd.Pieces], *, reading: bool) -> None:
        (self.read_selection if reading else self.write_selection)(request, vfd.Context())

    def _merging_width(self) -> int:
        """What MPI-IO merges in one cycle. A rank that fails in an earlier cycle hangs the rest."""
        with as_os_errors():
            info = self._file.Get_info()
        hints = dict(info.items())
        info.Free()
        size, nodes = hints.get("cb_buffer_size", ""), hints.get("cb_nodes", "")
        cycle = int(size) if size.isdigit() else _ROUND_BYTES
        return max(1 << 16, cycle * max(1, int(nodes) if nodes.isdigit() else 1))

    def _merge_round(self, mine: Sequence[vfd.Pieces], reading: bool) -> None:
        with self._team.step("mpio: packing"):
            pieces = as_one(mine) if mine else None
            parcel = vfd.kit.Parcel([] if pieces is None else [pieces])
            data = parcel.data if reading else parcel.pack()
        scattered = pieces is not None and pieces.count > 1
        needs_view = bool(self._team.largest("mpio: a view", scattered)[0])
        offset = 0 if needs_view or pieces is None else pieces.start
        try:
            with viewed(self._file, pieces) if needs_view else nullcontext():
                done = self._move_all(offset, data, reading)
        except self._mpi.Exception:
            done = False
        (failed,) = self._team.largest("mpio: the outcome", not done)
        with self._team.step("mpio: unpacking"):
            # Only the rank that met a failure learns its cause, so each finds out for itself.
            if failed or pieces is None:
                self._alone(mine, reading=reading)
            elif reading:
                parcel.unpack()
            elif is_open_mpi():
                self._confirm(pieces, data)

    def _move_all(self, offset: int, data: NDArray[np.uint8], reading: bool) -> bool:
        """One collective call of MPI-IO. Returns whether it moved everything."""
        # Some libraries refuse a null buffer, even with a count of 0.
        message = [data if len(data) else np.zeros(1, np.uint8), len(data), self._mpi.BYTE]
        status, file = self._mpi.Status(), self._file
        (file.Read_at_all if reading else file.Write_at_all)(offset, message, status)
        return not len(data) or status.Get_count() == len(data)

    def _confirm(self, pieces: vfd.Pieces, data: NDArray[np.uint8]) -> None:
        """Read back a write that may have failed in silence. Writing it again shows the cause."""
        stored = np.empty_like(data)
        self._alone([pieces.over(stored)], reading=True)
        if not np.array_equal(stored, data):
            self._alone([pieces], reading=False)


def _plain_name(request: vfd.OpenRequest, fd: int, cleanup: ExitStack) -> str:
    """Collective: a name for the file that every MPI library takes literally, alike on all ranks.

    MPICH reads `nfs:x` as x on NFS, and mpi4py and Open MPI fail on other letters or long names.
    Open MPI also hangs unless all ranks give the same name, since it derives others from it.
    """
    path = request.path if os.path.isabs(request.path) else os.path.join(os.getcwd(), request.path)
    if path.isascii() and ":" not in path and len(path) < 200:
        return path
    number = 0
    while True:
        # This takes the lowest free descriptor from `number` on, so the ranks soon meet.
        copy = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, number)
        with ExitStack() as attempt:
            attempt.callback(os.close, copy)
            number, minus_lowest = request.team.largest("mpio: a descriptor", copy, -copy)
            if number == -minus_lowest:
                cleanup.push(attempt.pop_all())
                return f"/dev/fd/{number}"
