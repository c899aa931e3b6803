"""Handles that sit on another handle, and see every call to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Any, final

from vfd._driver.handle import Context, Handle
from vfd._ranks.fork import thread_lock
from vfd._request.pieces import Pieces
from vfd._request.vector import Vector


class Operation(StrEnum):
    """The methods of a handle that pass through `WrapperHandle.forward`. Each is its name."""

    READ = "read"
    WRITE = "write"
    READ_VECTOR = "read_vector"
    WRITE_VECTOR = "write_vector"
    READ_SELECTION = "read_selection"
    WRITE_SELECTION = "write_selection"
    SIZE = "size"
    TRUNCATE = "truncate"
    FLUSH = "flush"
    CLOSE = "close"


# Each from the simplest form of request to the richest.
_READS = Operation.READ, Operation.READ_VECTOR, Operation.READ_SELECTION
_WRITES = Operation.WRITE, Operation.WRITE_VECTOR, Operation.WRITE_SELECTION


@final
@dataclass(frozen=True)
class Call:
    """One call on a handle.

    Attributes
    ----------
    operation : Operation
        The method. It compares equal to the method's name.
    args : tuple
        Its arguments.
    """

    operation: Operation | str
    args: tuple[Any, ...] = ()

    @property
    def is_write(self) -> bool:
        """Whether it stores bytes: one piece, a vector or a selection."""
        return self.operation in _WRITES

    @property
    def context(self) -> Context | None:
        """The context of a read or write, and None for the other calls."""
        return self.args[-1] if self.operation in _READS or self.is_write else None

    @property
    def request(self) -> Sequence[Pieces]:
        """What a read or write moves, whichever form it has. It is empty for the other calls."""
        match self.operation:
            case Operation.READ | Operation.WRITE:
                return [Vector([self.args[0]], len(self.args[1]), self.args[1])]
            case Operation.READ_VECTOR | Operation.WRITE_VECTOR:
                return [self.args[0]] if self.args[0].count else []
            case Operation.READ_SELECTION | Operation.WRITE_SELECTION:
                request: Sequence[Pieces] = self.args[0]
                return request
        return []


class WrapperHandle(Handle):
    """A handle that passes every call on to the handle `inner`.

    To watch calls, override `forward`. To change the bytes, override `read` and `write`: vectors
    and selections then reach those piece by piece, unless you override their methods too.
    `commit` and `abort` go straight to `inner`. If you hold data back, write it in `flush`.

    Parameters
    ----------
    inner : Handle
    """

    def __init__(self, inner: Handle) -> None:
        self.inner = inner

    def __init_subclass__(cls, **keywords: Any) -> None:
        """No form of request may slip past an override of a simpler form."""
        super().__init_subclass__(**keywords)
        for forms in _READS, _WRITES:
            for simpler, richer in pairwise(forms):
                if _overrides(cls, simpler) and not _overrides(cls, richer):
                    setattr(cls, richer, getattr(Handle, richer))

    @property
    def notices_cuts(self) -> bool:
        return self.inner.notices_cuts

    def content_tag(self) -> str | None:
        return self.inner.content_tag()

    def forward(self, call: Call) -> Any:
        """Make a call on `inner`, and return its result. Override this, and call it."""
        return getattr(self.inner, call.operation)(*call.args)

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        count: int = self.forward(Call(Operation.READ, (addr, buffer, context)))
        return count

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        count: int = self.forward(Call(Operation.WRITE, (addr, data, context)))
        return count

    def size(self) -> int:
        size: int = self.forward(Call(Operation.SIZE))
        return size

    def truncate(self, size: int) -> None:
        self.forward(Call(Operation.TRUNCATE, (size,)))

    def read_vector(self, request: Vector, context: Context) -> None:
        self.forward(Call(Operation.READ_VECTOR, (request, context)))

    def write_vector(self, request: Vector, context: Context) -> None:
        self.forward(Call(Operation.WRITE_VECTOR, (request, context)))

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.forward(Call(Operation.READ_SELECTION, (request, context)))

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.forward(Call(Operation.WRITE_SELECTION, (request, context)))

    def flush(self, sync: bool) -> None:
        self.forward(Call(Operation.FLUSH, (sync,)))

    def commit(self) -> None:
        if type(self) is not TakingTurns and hears_the_outcome(self.inner):
            self.flush(False)  # What a subclass has held back belongs in what is committed.
        self.inner.commit()

    def abort(self) -> None:
        self.inner.abort()

    def close(self) -> None:
        self.forward(Call(Operation.CLOSE))


def _overrides(kind: type[Handle], method: str) -> bool:
    return getattr(kind, method) is not getattr(WrapperHandle, method)


def may_change_bytes(kind: type[Handle]) -> bool:
    """Whether it is a wrapper's handle with a `read` or `write` of its own."""
    wraps = issubclass(kind, WrapperHandle)
    return wraps and (_overrides(kind, Operation.READ) or _overrides(kind, Operation.WRITE))


def hears_the_outcome(handle: Handle) -> bool:
    """Whether `commit` or `abort` does anything on this handle, or on one beneath it."""
    kind = type(handle)
    if isinstance(handle, WrapperHandle):
        own = _overrides(kind, "commit") or _overrides(kind, "abort")
        return own or hears_the_outcome(handle.inner)
    return kind.commit is not Handle.commit or kind.abort is not Handle.abort


class TakingTurns(WrapperHandle):
    """Lets one thread at a time into a handle that is not thread-safe."""

    def __init__(self, inner: Handle) -> None:
        super().__init__(inner)
        self._turn = thread_lock()
        # A shortcut. As overrides, `__init_subclass__` would send them each piece of a vector.
        vars(self).update(read=self._read, write=self._write)

    @property
    def serves_forks(self) -> bool:
        return self.inner.serves_forks

    def _read(self, addr: int, buffer: memoryview, context: Context) -> int:
        with self._turn:
            return self.inner.read(addr, buffer, context)

    def _write(self, addr: int, data: memoryview, context: Context) -> int:
        with self._turn:
            return self.inner.write(addr, data, context)

    def forward(self, call: Call) -> Any:
        with self._turn:
            return super().forward(call)


class PassingTheOutcome(WrapperHandle):
    """Gives `commit` and `abort` to the handle `beneath`, past a wrapper that knows neither."""

    def __init__(self, wrapper: Handle, beneath: Handle) -> None:
        super().__init__(wrapper)
        self._beneath = beneath

    def commit(self) -> None:
        self.flush(False)
        self._beneath.commit()

    def abort(self) -> None:
        self._beneath.abort()


def give_up(handle: Handle, mode: str) -> None:
    """Close a handle that never came to be used."""
    try:
        if mode != "r":
            handle.abort()
    finally:
        handle.close()
