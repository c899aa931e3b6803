"""What stands behind a writer's throwaway HDF5 file: space that it has borrowed of the real one."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import vfd
import vfd.kit
from vfd import MemType

from .._bridge.format import is_global_heap
from .._bridge.types import Bytes
from .._store.store import Store

# Both lie past every real address. HDF5 grows a block in place only at the end of the addresses.
_NOWHERE, _END = 1 << 61, 1 << 62
_SMALL_BYTES, _MOST_HELD_BYTES = 64 << 10, 2 << 20


class BorrowedStore(Store):
    """Small writes gather in the overlay, so that few calls store a small group.

    The superblock stays there for good. So does all that is written once there is no space.
    """

    def __init__(self, path: str, user_block: int) -> None:
        self._handle = _Handle()
        super().__init__(vfd.open(path, "r+", driver=_Driver(self._handle)))
        self._user_block, self._nowhere = user_block, _NOWHERE
        self.eof = self._held = 0
        self._has_a_heap = False

    def use(self, space: vfd.Space | None) -> None:
        self._handle.space = space

    def _features(self) -> int:
        return 0  # An aggregator's block would be cut short, and leave a gap, at each flush.

    def set_eoa(self, eoa: int) -> None:
        self.eoa = max(self.eoa, eoa)

    def allocate(self, kind: MemType, size: int) -> int:
        if self.eoa < _END:  # Until now it was 0, or HDF5 would not take the file as a new one.
            self.eoa = _END
            return self._user_block
        if (space := self._handle.space) and not self.failure:
            try:
                return space.allocate(size)
            except Exception as error:  # HDF5 is not told: see `Store`.
                self.attempt(_raise, error)
        self._nowhere += size
        return self._nowhere - size

    def _is_stored(self, addr: int) -> bool:
        return self._user_block < addr < _NOWHERE and self._handle.space is not None

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if self.overlay.show_at(addr, memory) < len(memory) and self._is_stored(addr):
            self._handle.borrowed.read_into(addr, memory)
            self.overlay.show_at(addr, memory)

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if kind is MemType.DRAW and is_global_heap(memory[:4].tobytes()):
            self._has_a_heap = True
        elif kind is MemType.DRAW and len(memory) > _SMALL_BYTES and self._is_stored(addr):
            self.overlay.evict(addr, addr + len(memory))
            super().write(kind, addr, memory)
            return
        self.overlay.put(addr, memory.tobytes())
        self._held += len(memory)
        if self._held > _MOST_HELD_BYTES:
            self.attempt(self._write_held)

    def write_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        if self._handle.space is not None:
            if self.overlay.meets(*vfd.kit.bounds(request)):
                self.attempt(self._write_held)
            super().write_many(kind, request)

    def write_for_a_child(self, request: Sequence[vfd.Pieces]) -> None:
        self.require_owner()

    def truncate(self) -> None:
        pass

    def flush(self) -> None:
        pass

    def write_out(self) -> bool:
        """Store what is held. Returns whether a heap of strings was written since the last call."""
        self._write_held()
        had_a_heap, self._has_a_heap = self._has_a_heap, False
        return had_a_heap

    def _write_held(self) -> None:
        runs: list[tuple[int, list[bytes]]] = []
        end = self._held = 0
        for addr, data in self.overlay:
            if self._is_stored(addr):
                if addr != end:
                    runs.append((addr, []))
                runs[-1][1].append(data)
                end = addr + len(data)
        for addr, parts in runs:
            self._handle.borrowed.write(addr, b"".join(parts))
        if runs:
            self.overlay.evict(runs[0][0], end)


def _raise(error: Exception) -> None:
    raise error


class _Handle(vfd.kit.SievedHandle):
    space: vfd.Space | None = None

    @property
    def borrowed(self) -> vfd.Space:
        if self.space is None:
            raise ValueError("the writer's group has been left")
        return self.space

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        self.borrowed.read_into(addr, buffer)
        return len(buffer)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        self.borrowed.write(addr, data)
        return len(data)

    def size(self) -> int:
        return _END

    def truncate(self, size: int) -> None:
        pass


@dataclass(frozen=True)
class _Driver(vfd.Driver):
    """Lets the stages of `_values` treat the borrowed space as any other file."""

    name: ClassVar[str] = "share"
    capabilities = vfd.Capabilities(persistent=False, thread_safe=True)
    handle: vfd.Handle = field(default_factory=_Handle, repr=False)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        return self.handle

    def delete(self, path: str) -> None:
        raise io.UnsupportedOperation("a shared file is its owner's to remove")
