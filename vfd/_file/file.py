"""The open file: every request is checked here once, and the ranks are kept in step."""

from __future__ import annotations

import io
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, final
from zlib import crc32

from vfd._driver.driver import Driver
from vfd._driver.handle import Context, Handle
from vfd._driver.wrapper import TakingTurns
from vfd._errors import AddressError
from vfd._file.closing import Lifetime
from vfd._file.reservation import Reservation
from vfd._file.stream import Stream
from vfd._ranks.team import Team
from vfd._request.buffers import flat
from vfd._request.checks import check_range, checked_parts, checked_vector
from vfd._request.kinds import MemType, Transfer
from vfd._request.part import Part
from vfd._request.pieces import Pieces, bounds, clip
from vfd._request.vector import MAX_ADDRESS, Vector

T = TypeVar("T")

_INDEPENDENT, _DEFAULT = Transfer.INDEPENDENT, MemType.DEFAULT


@final
class File(Lifetime):
    """One flat address space. `vfd.open` makes it."""

    def __init__(
        self,
        path: str,
        mode: str,
        driver: Driver,
        handle: Handle,
        team: Team,
        reservation: Reservation,
        size: int,
        *,
        staged: bool,
    ) -> None:
        guarded = handle if driver.capabilities.thread_safe else TakingTurns(handle)
        super().__init__(path, mode, driver, guarded, team, reservation, size, staged=staged)
        self._stored = size  # At least this much is stored. Only `truncate` lowers it.
        self._contexts = {
            (transfer, kind): Context(transfer, kind, team)
            for transfer in Transfer
            for kind in MemType
        }
        self._independent = {kind: self._contexts[_INDEPENDENT, kind] for kind in MemType}

    # Addresses

    @property
    def eoa(self) -> int:
        """The end of the allocated addresses."""
        return self._eoa

    def set_eoa(self, eoa: int) -> None:
        """Move the end of the allocated addresses. Every rank makes the same calls."""
        self._require_open()
        eoa = operator.index(eoa)
        if not 0 <= eoa <= MAX_ADDRESS:
            raise AddressError(f"the end of the addresses must be from 0 to 2**63-1, not {eoa}")
        self._move_eoa(eoa)

    def _move_eoa(self, eoa: int) -> None:
        self._team._note(eoa)
        self._eoa = eoa

    def allocate(self, size: int, *, align: int = 1, mem_type: MemType = _DEFAULT) -> int:
        """Take `size` more addresses, uncleared. Every rank makes the same calls."""
        self._require_open(writing=True)
        size, align = operator.index(size), operator.index(align)
        if size < 0 or align < 1:
            raise AddressError(f"size must be at least 0 and align 1, not {size} and {align}")
        kind, addr = MemType(mem_type), -(-self._eoa // align) * align
        self.set_eoa(addr + size)
        self._team._note(addr, kind)
        return addr

    @property
    def eof(self) -> int:
        """The stored size, now."""
        self._require_open()
        with self._naming():
            return self._handle.size()

    # Transfers

    def read(
        self,
        addr: int,
        size: int,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> bytes:
        """Read one piece."""
        # BytesIO hands over its buffer as bytes without a copy.
        result = io.BytesIO()

        def destination() -> memoryview:
            if operator.index(size) < 0:
                raise AddressError(f"the size {size} is negative")
            if size:
                check_range(operator.index(addr), operator.index(size), self._eoa)
                result.seek(size - 1)
                result.write(b"\0")
            return result.getbuffer()

        if transfer == _INDEPENDENT:
            self._require_open()
            self.read_into(addr, destination(), mem_type=mem_type)
        else:
            self._vector_call("read", lambda: _one(addr, destination()), transfer, mem_type)
        return result.getvalue()

    def read_into(
        self,
        addr: int,
        buffer: Any,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Fill `buffer` from one piece."""
        if transfer != _INDEPENDENT:
            self._vector_call("read", lambda: _one(addr, buffer), transfer, mem_type)
            return
        self._require_open()
        context = self._independent.get(mem_type) or self._context(transfer, mem_type)
        addr, view = operator.index(addr), flat(buffer, writable=True)
        if view:
            check_range(addr, len(view), self._eoa)
            try:
                self._handle.read_fully(addr, view, context)
            except OSError as error:
                self._name(error)
                raise

    def write(
        self,
        addr: int,
        data: Any,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Write one piece."""
        if transfer != _INDEPENDENT:
            self._vector_call("write", lambda: _one(addr, data), transfer, mem_type)
            return
        try:
            self._require_open(writing=True)
            context = self._independent.get(mem_type) or self._context(transfer, mem_type)
            addr, view = operator.index(addr), flat(data)
            if view:
                check_range(addr, len(view), self._eoa)
                self._handle.write_fully(addr, view, context)
        except BaseException as error:
            self._name(error, writing=True)
            raise

    def read_vector(
        self,
        vector: Vector,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Read many pieces."""
        self._vector_call("read_vector", lambda: vector, transfer, mem_type)

    def write_vector(
        self,
        vector: Vector,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Write many pieces, which may not overlap."""
        self._vector_call("write_vector", lambda: vector, transfer, mem_type)

    def read_selection(
        self,
        *parts: Part | Pieces,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Read parts of arrays."""
        self._selection_call(
            "read", lambda: checked_parts(parts, self._eoa, reading=True), transfer, mem_type
        )

    def write_selection(
        self,
        *parts: Part | Pieces,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Write parts of arrays, which may not overlap."""
        self._selection_call(
            "write", lambda: checked_parts(parts, self._eoa, reading=False), transfer, mem_type
        )

    def read_same(self, addr: int, size: int, *, mem_type: MemType = _DEFAULT) -> bytes:
        """Collective: one rank reads, and all get the bytes."""
        self._require_open()
        with self._team.step("read_same"):
            piece = operator.index(addr) if size else 0, operator.index(size)
        self._team.same("read_same at and of", piece)
        return self._team.from_first("read_same", lambda: self.read(*piece, mem_type=mem_type))

    def write_same(self, addr: int, data: Any, *, mem_type: MemType = _DEFAULT) -> None:
        """Collective: all ranks pass the same bytes, and one writes them."""
        self._require_open()
        with self._naming(writing=True):
            with self._team.step("write_same"):
                view = flat(data)
                addr = operator.index(addr) if view else 0
            if self._team.size > 1:
                self._team.same("write_same", f"{len(view)} bytes at {addr}, CRC {crc32(view):x}")
            self._team.from_first("write_same", lambda: self.write(addr, view, mem_type=mem_type))

    def _vector_call(
        self, name: str, given: Callable[[], Vector], transfer: Transfer | str, mem_type: MemType
    ) -> None:
        reading = name.startswith("read")

        def check() -> Vector:
            vector = checked_vector(given(), self._eoa, reading=reading)
            if reading and vector.count:
                stored = [pieces._spelled_out() for pieces in self._zero_the_unstored([vector])]
                return Vector._merged(stored) if stored else vector[:0]
            return vector

        move = self._handle.read_vector if reading else self._handle.write_vector
        self._transfer(name, check, move, transfer, mem_type)

    def _selection_call(
        self,
        direction: str,
        checked: Callable[[], Sequence[Pieces]],
        transfer: Transfer | str,
        mem_type: MemType,
    ) -> None:
        reading = direction == "read"
        self._transfer(
            f"{direction}_selection",
            (lambda: self._zero_the_unstored(checked())) if reading else checked,
            self._handle.read_selection if reading else self._handle.write_selection,
            transfer,
            mem_type,
        )

    def _transfer(
        self,
        name: str,
        check: Callable[[], T],
        move: Callable[[T, Context], None],
        transfer: Transfer | str,
        mem_type: MemType,
    ) -> None:
        self._require_open()
        writing = name.startswith("write")
        with self._naming(writing=writing):
            transfer = Transfer(transfer)
        if transfer is _INDEPENDENT:
            with self._naming(writing=writing):
                self._require_open(writing=writing)
                context = self._context(transfer, mem_type)
                if request := check():
                    move(request, context)
            return
        name = f"{name} ({transfer})"
        # No rank moves a byte until every rank's request has passed.
        with self._collective(name, writing=writing):
            self._require_open(writing=writing)
            context, request = self._context(transfer, mem_type), check()
        with self._collective(f"the end of {name}", writing=writing):
            move(request, context)

    def _zero_the_unstored(self, request: Sequence[Pieces]) -> Sequence[Pieces]:
        """Give zeros for what lies past the end of the file, and return the rest."""
        if not request or (stop := bounds(request)[1]) <= self._stored:
            return request
        size = self._stored = self._handle.size()
        for pieces in clip(request, size, stop):
            pieces._zero()
        return clip(request, 0, size)

    def _context(self, transfer: Transfer | str, mem_type: MemType) -> Context:
        return self._contexts[Transfer(transfer), MemType(mem_type)]

    def as_io(self) -> io.RawIOBase:
        """The file as a seekable binary stream. In one process its writes raise `eoa`."""
        self._require_open()
        return Stream(self, grows=self._team.size == 1)

    # The stored file

    def truncate(self) -> None:
        """Collective: make `eof` equal `eoa`."""
        self._require_open()
        with self._collective("truncate"):
            self._require_open(writing=True)
        self._stored = 0
        with self._collective("the end of truncate", writing=True):
            self._handle.truncate(self._eoa)

    def flush(self, *, sync: bool = True) -> None:
        """Collective: what any rank wrote has reached the storage, and with `sync` is stable."""
        self._require_open()
        sync = bool(self._team.largest("flush", bool(sync))[0])
        if self._mode != "r":
            with self._collective("the end of flush", writing=True):
                self._handle.flush(sync)


def _one(addr: int, buffer: Any) -> Vector:
    view = flat(buffer)
    return Vector([operator.index(addr)], len(view), view)
