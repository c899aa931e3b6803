"""What one open HDF5 file is to our callbacks: a `vfd.File`, and the first write that failed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from vfd._file.file import File
from vfd._request.buffers import Bytes
from vfd._request.checks import check_ranges
from vfd._request.kinds import MemType, Transfer
from vfd._request.pieces import Pieces
from vfd._request.strided import Strided
from vfd._request.vector import Vector

from . import _library as hdf5
from ._guard import state
from ._metadata import superblock_version
from ._overlay import Overlay


def as_request(addr: int, memory: Bytes) -> list[Pieces]:
    return [Strided(addr, (), len(memory), memory, 0)]


class Store:
    """HDF5 is never told that a write failed, since it could then neither go on nor close.

    The error is raised by the h5py call instead, and by every later one. Meanwhile metadata is
    held in memory, so that HDF5 finds what it expects until the file is closed.
    """

    _features = (
        hdf5.AGGREGATE_METADATA
        | hdf5.ACCUMULATE_METADATA
        | hdf5.DATA_SIEVE
        | hdf5.AGGREGATE_SMALL_DATA
    )

    def __init__(self, file: File) -> None:
        self.file = file
        self.eof = file.eoa
        self.failure: BaseException | None = None
        self.untold = False
        self.overlay = Overlay()
        # The collective blocks that this rank is in, by dataset.
        self.blocks: dict[Any, Any] = {}
        self.users = 0
        # Kept alive, so that at exit it closes even a file that only low-level ids hold open.
        self.last_session: object = None
        self.publish = False
        self.leaving: BaseException | None = None

    def features(self) -> int:
        """An old superblock may have a block of HDF5's family or subfiling driver.

        HDF5 would write that back blank, so we have it dropped, which neither driver minds. A newer
        superblock keeps its own intact, and asking the same there crashes HDF5.
        """
        if self.file.mode == "r+" and superblock_version(self.file) in (0, 1):
            return self._features | hdf5.IGNORE_DRIVER_INFO
        return self._features

    def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        """Change the file, unless a change has failed before."""
        if self.failure is None:
            try:
                action(*arguments)
            except BaseException as error:
                self.failure = error
                self.untold = not state.depth  # Then the next call raises it.
                if state.depth:
                    state.report(error)

    def require_sound(self) -> None:
        if self.failure is not None:
            self.untold = False
            raise self.failure

    def configure(self, access_list: Any) -> None:
        """Adjust the file access list before HDF5 opens the file."""

    def opened(self, file_id: Any) -> None:
        """HDF5 has opened the file."""

    def flush_all(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        self.require_sound()
        flush_hdf5()
        if sync:
            self.attempt(self.file.flush)

    def at_boundary(self) -> None:
        """An h5py call begins or ends."""

    def closing(self) -> AbstractContextManager[None]:
        """Surrounds HDF5's closing of the file."""
        return nullcontext()

    def low_level_write(self) -> AbstractContextManager[None]:
        """Surrounds a write to an unfiltered dataset that bypassed our classes."""
        return nullcontext()

    def set_eoa(self, eoa: int) -> None:
        """Unlike `File.set_eoa` it works on a file that has failed, which HDF5 must still close."""
        self.file._move_eoa(eoa)

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        self.file.read_into(addr, memory, mem_type=kind)
        if self.overlay:
            self.overlay.show_in(as_request(addr, memory))

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        self.attempt(lambda: self.file.write(addr, memory, mem_type=kind))
        if self.failure is not None and (kind is not MemType.DRAW or bytes(memory[:4]) == b"GCOL"):
            self.overlay.put(addr, memory.tobytes())

    def read_many(self, kind: MemType, request: Sequence[Pieces]) -> None:
        self.move("read", kind, request)
        self.overlay.show_in(request)

    def write_many(self, kind: MemType, request: Sequence[Pieces]) -> None:
        self.attempt(self.move, "write", kind, request)

    def move(
        self,
        direction: str,
        kind: MemType,
        request: Sequence[Pieces],
        transfer: Transfer = Transfer.INDEPENDENT,
    ) -> None:
        """Hand a request to the file in the form that it came in. HDF5 has checked its memory."""
        file, reading = self.file, direction == "read"
        if transfer is Transfer.INDEPENDENT and len(request) == 1:
            (pieces,) = request
            if isinstance(pieces, Vector):
                (file.read_vector if reading else file.write_vector)(pieces, mem_type=kind)
                return
            if pieces.count == 1:
                move = file.read_into if reading else file.write
                move(pieces.start, pieces.contiguous(), mem_type=kind)
                return

        def checked() -> Sequence[Pieces]:
            check_ranges(request, file.eoa)
            return request

        file._selection_call(direction, checked, transfer, kind)

    def truncate(self) -> None:
        self.attempt(self.file.truncate)
        self.eof = self.file.eoa

    def flush(self) -> None:
        self.attempt(lambda: self.file.flush(sync=False))

    def close(self) -> None:
        """Called once HDF5 has let go."""
        if self.file.closed:
            return
        # Where opening failed, HDF5 has moved `eoa` about, and the file must not grow to it.
        self.file._move_eoa(self.eof if self.failure is None else 0)
        self.close_file(None)

    def close_file(self, last_work: Callable[[], None] | None) -> None:
        def finish() -> None:
            with self.file._team.step("close: earlier writes"):
                self.require_sound()
            if last_work:
                last_work()

        if self.leaving is not None:
            self.file._leave(self.leaving, finish)
        else:
            self.file._close(publish=self.publish, first=finish)
