"""Drivers that sit on another driver, and see every call to it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

from vfd._driver.driver import Access, Capabilities, Driver, OpenRequest
from vfd._driver.handle import Context, Handle
from vfd._driver.registry import get_driver
from vfd._request.pieces import Pieces
from vfd._request.vector import Vector


@final
@dataclass(frozen=True)
class Call:
    """One call on a handle: the method's name and its arguments."""

    operation: str
    args: tuple[Any, ...] = ()

    @property
    def context(self) -> Context | None:
        """The context of a transfer; None for the other calls."""
        return self.args[-1] if self.operation.startswith(("read", "write")) else None

    @property
    def request(self) -> Sequence[Pieces]:
        """What a transfer moves, whichever form it has."""
        if self.operation in ("read", "write"):
            return [Vector([self.args[0]], len(self.args[1]), self.args[1])]
        if self.operation.endswith("vector"):
            return [self.args[0]] if self.args[0].count else []
        return self.args[0] if self.operation.endswith("selection") else []


class WrapperHandle(Handle):
    """Passes every call to `inner` through `forward`."""

    def __init__(self, inner: Handle) -> None:
        self.inner = inner

    def forward(self, call: Call) -> Any:
        """Override this, and call it to pass the call on."""
        return getattr(self.inner, call.operation)(*call.args)

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        count: int = self.forward(Call("read", (addr, buffer, context)))
        return count

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        count: int = self.forward(Call("write", (addr, data, context)))
        return count

    def size(self) -> int:
        size: int = self.forward(Call("size"))
        return size

    def truncate(self, size: int) -> None:
        self.forward(Call("truncate", (size,)))

    def read_vector(self, request: Vector, context: Context) -> None:
        self.forward(Call("read_vector", (request, context)))

    def write_vector(self, request: Vector, context: Context) -> None:
        self.forward(Call("write_vector", (request, context)))

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.forward(Call("read_selection", (request, context)))

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.forward(Call("write_selection", (request, context)))

    def flush(self, sync: bool) -> None:
        self.forward(Call("flush", (sync,)))

    def close(self) -> None:
        self.forward(Call("close"))


class TakingTurns(WrapperHandle):
    """Lets one thread at a time into a handle that is not thread-safe."""

    def __init__(self, inner: Handle) -> None:
        super().__init__(inner)
        self._turn = threading.RLock()

    def forward(self, call: Call) -> Any:
        with self._turn:
            return super().forward(call)


@dataclass(frozen=True)
class Wrapper(Driver):
    """Override `wrap`. With `inner=None`, the inner driver is chosen as by `vfd.open`."""

    inner: Driver | str | None = None

    def wrap(self, inner: Handle, request: OpenRequest) -> Handle:
        """The handle to put over the inner driver's."""
        return WrapperHandle(inner)

    @property
    def _inner(self) -> Driver:
        if isinstance(self.inner, Driver):
            return self.inner
        return get_driver(self.inner or "posix")

    @property
    def capabilities(self) -> Capabilities:
        # A subclass's own state is not known to be safe for threads.
        return replace(self._inner.capabilities, thread_safe=False)

    def open(self, request: OpenRequest) -> Handle:
        inner = self._inner.open(request)
        handle = inner
        try:
            with request.team.step(f"open {self.name}"):
                handle = self.wrap(inner, request)
        except Exception:
            handle.close()
            raise
        return handle

    def check(self, request: OpenRequest) -> None:
        self._inner.check(request)

    def delete(self, path: str) -> None:
        self._inner.delete(path)

    def access(self, path: str) -> Access:
        return self._inner.access(path)

    def local_path(self, path: str) -> str | None:
        return self._inner.local_path(path)

    def can_lock(self, path: str) -> bool:
        return self._inner.can_lock(path)

    def files(self, path: str) -> list[str]:
        return self._inner.files(path)

    def describe(self, path: str) -> dict[str, int | str]:
        return self._inner.describe(path)

    def _core(self) -> Driver | None:
        return None if self.inner is None else self._inner._core()

    def _completed(self, choose: Callable[[], Driver]) -> Driver:
        inner = choose() if self.inner is None else self._inner._completed(choose)
        return self if inner is self.inner else replace(self, inner=inner)
