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
        self._calling = False

    def report(self, error: BaseException) -> None:
        if self.depth:
            self.errors.append(error)
        else:
            text = f"storage failed under a low-level HDF5 call or a dropped file: {error!r}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)

    def begin(self) -> None:
        self._calling = threading.get_ident() == threading.main_thread().ident
        if self._calling:
            for number in _SIGNALS:
                handler = _signal.getsignal(number)
                if callable(handler) and handler is not _on_signal:
                    self._handlers[number] = handler
                    _signal.signal(number, _on_signal)
        _collector.watch()

    def end(self) -> None:
        self.errors.clear()
        self.sought.clear()
        _collector.unwatch()
        _collector.let_go()
        if self._calling:
            self._calling = False
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) is _on_signal:
                    _signal.signal(number, handler)
            while self._signals:
                number = self._signals.pop(0)
                self._handlers[number](number, None)


state = _State()


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Put a signal off until the call ends. A second one gets through, to end a stuck call."""
    if state._calling and not state._signals:
        state._signals.append(number)
    else:
        state._handlers[number](number, frame)


def call(
    session: Session | None, action: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    """Run an h5py call. An error of the storage wins over what h5py made of it."""
    # The collector's hook costs a pass over all ids, so collections are put off where they can be.
    collecting = gc.isenabled()
    try:
        gc.disable()
        with phil:
            return _locked_call(session, action, arguments, keywords)
    finally:
        if collecting:
            gc.enable()


def _locked_call(
    session: Session | None, action: Callable[..., Any], arguments: Any, keywords: Any
) -> Any:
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
