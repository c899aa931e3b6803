"""Group L, for wrappers: the driver beneath is short, fails, and watches what reaches it."""

import errno
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import vfd

from ._case import alone
from ._trial import Trial, noise


def _is_wrapper(driver: vfd.Driver) -> bool:
    return isinstance(driver, vfd.Wrapper)


for_wrappers = partial(alone, suits=_is_wrapper)


@dataclass(frozen=True)
class _Beneath(vfd.Wrapper):
    """Goes directly under the wrapper that is tested."""

    name = "beneath"
    seen: list[vfd.Call] = field(default_factory=list, compare=False, repr=False)
    failing: list[str] = field(default_factory=list, compare=False, repr=False)
    short: bool = False

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        return _BeneathHandle(inner, self)


class _BeneathHandle(vfd.WrapperHandle):
    def __init__(self, inner: vfd.Handle, plan: _Beneath) -> None:
        super().__init__(inner)
        self._plan = plan

    def forward(self, call: vfd.Call) -> Any:
        self._plan.seen.append(call)
        if call.operation.startswith(tuple(self._plan.failing)):
            if call.operation == "close":
                super().forward(call)
            raise OSError(errno.EIO, "injected by the conformance suite")
        if self._plan.short and call.operation in ("read", "write"):
            addr, buffer, context = call.args
            call = replace(call, args=(addr, buffer[: 1 + len(buffer) * 2 // 3], context))
        return super().forward(call)


def _put_beneath(t: Trial, *, short: bool = False) -> _Beneath:
    assert isinstance(t.driver, vfd.Wrapper)
    beneath = _Beneath(t.driver.inner or "posix", short=short)
    t.driver = replace(t.driver, inner=beneath)
    return beneath


@for_wrappers("L the inner driver moves fewer bytes than asked")
def short_transfers(t: Trial) -> None:
    """The inner handle's `read` and `write` come back short, as any handle's may. A wrapper must
    pass the count on, or use the inner handle's `read_fully` and `write_fully`.
    """
    model = noise(70_000)
    _put_beneath(t, short=True)
    t.seed(model)
    with t.open("r+") as file:
        model[4000:9000] = noise(5000, 1)
        file.write(4000, model[4000:9000])
    t.stored(model)


@for_wrappers("L the inner driver fails a", ["read", "write", "truncate", "flush", "close"])
def inner_failure(t: Trial, operation: str) -> None:
    """Reads, writes, shrinks, flushes and closes, while the inner handle fails that operation.
    The wrapper must pass the operation on, and the error back.
    """
    beneath = _put_beneath(t)
    t.seed(noise(9000))
    file = t.open("r+")
    beneath.failing.append(operation)
    beneath.seen.clear()
    error = None
    try:
        file.read(0, 9000)
        file.write(0, noise(9000, 1))
        file.set_eoa(100)
        file.truncate()
        file.flush()
        file.close()
    except OSError as caught:
        error = caught
    # A wrapper may have read everything as it opened, and need not cut the file beneath it.
    optional = operation in ("read", "truncate")
    reached = any(call.operation.startswith(operation) for call in beneath.seen)
    with suppress(OSError):
        file.abort()
    t.check(reached or optional, f"no {operation} reached the inner handle")
    t.check(error or not reached, f"the inner {operation} failed: expected OSError, got no error")


@for_wrappers("L a sync reaches the inner driver, after the data")
def sync_is_passed_on(t: Trial) -> None:
    """After `flush(sync=True)`, the inner handle must have been synced since its last write."""
    beneath = _put_beneath(t)
    with t.create(900) as file:
        file.write(0, noise(900))
        file.flush()
        calls = [call for call in beneath.seen if call.is_write or call.operation == "flush"]
        names = ["write" if call.is_write else f"flush({bool(call.args[0])})" for call in calls]
        last = [name for name in names if name != "flush(False)"][-2:]
        t.equal(last[-1:], ["flush(True)"], "the last call on the inner handle")
        t.check("write" in names, "nothing was written to the inner handle")
