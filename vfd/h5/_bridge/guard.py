"""What surrounds each h5py call on our files, because HDF5 calls back into Python during it.

An exception cannot pass through HDF5, so it is kept and raised afterwards. Nothing else may run
inside a callback unasked: not the garbage collector, and not a signal handler that raises.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, ten times slower.
import concurrent.futures.thread  # noqa: F401  (See the end of this module.)
import gc
import logging  # noqa: F401
import os
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from h5py._objects import phil

from . import collector

T = TypeVar("T")

_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGALRM, _signal.SIGUSR1, _signal.SIGUSR2)


class _State:
    """The call under way. There is one for the process: h5py's lock lets one thread into HDF5."""

    def __init__(self) -> None:
        self.depth = 0  # 0 outside our calls, as under h5py's low-level API.
        self.caller: object = None
        self.errors: list[BaseException] = []
        # The other files that HDF5 asked for, by their last name, and why each did not open.
        self.sought: dict[str, BaseException | None] = {}
        self._handlers: dict[int, Any] = {}
        self._signals: list[int] = []
        self._on_main_thread = self._was_collecting = False
        self._deferring = self._defer

    def report(self, error: BaseException) -> None:
        """Keep a callback's error, for the call to raise."""
        if self.depth:
            self.errors.append(error)
        else:
            text = f"storage failed under a low-level HDF5 call or a dropped file: {error!r}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)

    def raise_reported(self) -> None:
        if self.errors:
            raise self.errors[0]

    def begin(self) -> None:
        self._on_main_thread = threading.get_ident() == threading.main_thread().ident
        if self._on_main_thread:
            for number in _SIGNALS:
                handler = _signal.getsignal(number)
                if callable(handler) and handler is not self._deferring:
                    self._handlers[number] = handler
                    _signal.signal(number, self._deferring)
        # The collector's hook costs a pass over all ids, so collections are put off.
        self._was_collecting = gc.isenabled()
        gc.disable()
        collector.watch()

    def end(self) -> None:
        self.errors.clear()
        self.sought.clear()
        collector.unwatch()
        collector.let_go()
        if self._was_collecting:
            gc.enable()
        if self._on_main_thread:
            self._on_main_thread = False
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) is self._deferring:
                    _signal.signal(number, handler)
            while self._signals:
                number = self._signals.pop(0)
                self._handlers[number](number, None)

    def _defer(self, number: int, frame: FrameType | None) -> None:
        """Put a signal off until the call ends. A second one gets through, to end a stuck call."""
        if self._on_main_thread and not self._signals:
            self._signals.append(number)
        else:
            self._handlers[number](number, frame)


state = _State()


def call(caller: object, action: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Run an h5py call for `caller`. An error of the storage wins over what h5py made of it."""
    with phil:
        outer, known = state.caller, len(state.errors)
        if not state.depth:
            state.begin()
        state.caller = caller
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
            state.caller = outer
            state.depth -= 1
            if not state.depth:
                state.end()


def require_no_call() -> None:
    """For a commit, which must not fall inside a write. Another thread's call is waited for."""
    with phil:
        if state.depth:
            raise RuntimeError(
                "this call has interrupted another one in HDF5; in a signal handler, set a flag, "
                "and make the call once the handler has returned"
            )


# A fork runs the hooks that were registered last first. So it waits for h5py's lock before it takes
# those of thread pools and of logging, which the thread that holds h5py's lock may need.
os.register_at_fork(before=phil.acquire, after_in_parent=phil.release, after_in_child=phil.release)
