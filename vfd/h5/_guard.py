"""What surrounds each h5py call on our files, because HDF5 calls back into Python during it.

An exception cannot pass through HDF5, so it is kept and raised afterwards. Nothing else may run
inside a callback unasked: not the garbage collector, and not a signal handler that raises.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, ten times slower.
import gc
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import TYPE_CHECKING, Any

from h5py._objects import phil

from . import _collector

if TYPE_CHECKING:
    from ._session import Session

_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGALRM, _signal.SIGUSR1, _signal.SIGUSR2)
_CALLBACKS = "vfd.h5._callbacks"


class _State:
    """One for the process: h5py's lock lets only one thread into HDF5."""

    def __init__(self) -> None:
        self.depth = 0
        self.session: Session | None = None
        self.errors: list[BaseException] = []
        # The other files that HDF5 asked for, by their last name, and why each did not open.
        self.sought: dict[str, BaseException | None] = {}
        self._handlers: dict[int, Any] = {}
        self._signals: list[int] = []
        self._collecting = False

    def report(self, error: BaseException) -> None:
        if self.depth:
            self.errors.append(error)
        else:
            text = f"storage failed under a low-level HDF5 call or a dropped file: {error!r}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)

    def begin(self) -> None:
        self._collecting = gc.isenabled()
        gc.disable()
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, _on_signal)

    def end(self) -> None:
        self.errors.clear()
        self.sought.clear()
        handlers, self._handlers, signals, self._signals = self._handlers, {}, self._signals, []
        for number, handler in handlers.items():
            if (meanwhile := _signal.signal(number, handler)) is not _on_signal:
                _signal.signal(number, meanwhile)
        _collector.let_go()
        if self._collecting:
            gc.enable()
        for number in signals:
            handlers[number](number, None)


state = _State()


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Put off a signal that meets a callback. A second one gets through, to end a stuck call."""
    inner = frame
    while inner and inner.f_globals.get("__name__") != _CALLBACKS:
        inner = inner.f_back
    if inner and not state._signals:
        state._signals.append(number)
    else:
        state._handlers[number](number, frame)


def call(session: Session, action: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run an h5py call. An error of the storage wins over what h5py made of it."""
    with phil:
        outer, known = state.session, len(state.errors)
        if not state.depth:
            state.begin()
        state.session = session
        state.depth += 1
        try:
            try:
                result = action(*arguments, **keywords)
            except Exception:
                if len(state.errors) == known:
                    raise
            if len(state.errors) > known:
                raise state.errors[known]
            return result
        finally:
            state.session = outer
            state.depth -= 1
            if not state.depth:
                state.end()


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """For the methods of objects that have a `_session`."""

    @wraps(method)
    def through_the_session(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        session = self._session
        return call(session, session.run, method, self, arguments, keywords)

    return through_the_session
