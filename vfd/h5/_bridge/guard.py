"""What surrounds each h5py call on our files, because HDF5 calls back into Python during it.

An exception cannot pass through HDF5, so it is kept and raised afterwards. Nothing else may run
inside a callback unasked: not the garbage collector, and not a signal handler that raises.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, ten times slower.
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

from . import collector
from .modules import phil

__all__ = ["call", "phil", "require_no_call", "state", "stepping_out"]

T = TypeVar("T")

_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGALRM, _signal.SIGUSR1, _signal.SIGUSR2)


class _State:
    """The call under way. There is one for the process: h5py's lock lets one thread into HDF5."""

    def __init__(self) -> None:
        self.depth = 0  # 0 outside our calls, as under h5py's low-level API.
        self.caller: object = None
        self.was_collecting = False
        self.errors: list[BaseException] = []
        # The other files that HDF5 asked for, by their last name, and why each did not open.
        self.sought: dict[str, BaseException | None] = {}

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


class _Signals:
    """Puts the main thread's signal handlers off until its call ends."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: list[int] = []
        self._is_deferring, self._stand_in = False, self._defer

    def defer(self) -> None:
        self._is_deferring = True
        for number in _SIGNALS:
            handler = _signal.getsignal(number)
            if callable(handler) and handler is not self._stand_in:
                self._handlers[number] = handler
                _signal.signal(number, self._stand_in)

    def deliver(self) -> None:
        self._is_deferring = False
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) is self._stand_in:
                _signal.signal(number, handler)
        while self._waiting:
            number = self._waiting.pop(0)
            self._handlers[number](number, None)

    def _defer(self, number: int, frame: FrameType | None) -> None:
        """A second signal gets through, to end a stuck call."""
        if self._is_deferring and not self._waiting:
            self._waiting.append(number)
        else:
            self._handlers[number](number, frame)


state, _signals = _State(), _Signals()
# For each such thread, whether its call has switched the collector off.
_stepped_out: dict[int, bool] = {}


def call(caller: object, action: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Run an h5py call for `caller`. An error of the storage wins over what h5py made of it."""
    with phil:
        outer, known, is_outermost = state.caller, len(state.errors), not state.depth
        if is_outermost:
            if on_main_thread := threading.get_ident() == threading.main_thread().ident:
                _signals.defer()
            # The collector's hook costs a pass over all ids, so collections are put off.
            was_collecting = state.was_collecting = gc.isenabled()
            gc.disable()
            collector.watch()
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
            if is_outermost:
                state.errors.clear()
                state.sought.clear()
                collector.unwatch()
                collector.let_go()
                if was_collecting:
                    gc.enable()
                if on_main_thread:
                    _signals.deliver()


@contextmanager
def stepping_out() -> Iterator[None]:
    """Within a call, but outside HDF5: leave h5py to other threads, whose calls begin afresh."""
    ours, holds = vars(state).copy(), 0
    vars(state).update(vars(_State()))
    _stepped_out[threading.get_ident()] = ours["depth"] > 0 and ours["was_collecting"]
    try:
        while phil._is_owned():
            phil.release()
            holds += 1
        yield
    finally:
        for _ in range(holds):
            phil.acquire()
        _stepped_out.pop(threading.get_ident(), None)
        vars(state).update(ours)


def _in_the_child() -> None:
    """The threads that had stepped out are gone, and their calls never end."""
    if any(_stepped_out.values()):
        gc.enable()
    _stepped_out.clear()


os.register_at_fork(after_in_child=_in_the_child)


def require_no_call() -> None:
    """For a commit, which must not fall inside a write. Another thread's call is waited for."""
    with phil:
        if state.depth or threading.get_ident() in _stepped_out:
            raise RuntimeError(
                "this call has interrupted another one in HDF5; in a signal handler, set a flag, "
                "and make the call once the handler has returned"
            )
