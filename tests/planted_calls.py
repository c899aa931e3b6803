"""Drivers with one bug each. The suite must reject every one, or it proves nothing."""

import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import vfd

Forward = Callable[[vfd.Call], Any]


def _drops_the_last_piece(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    if call.operation == "write_vector" and len(call.args[0]) > 1:
        call = replace(call, args=(call.args[0][:-1], call.context))
    return forward(call)


def _ignores_high_address_bits(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    if call.operation in ("read", "write"):
        call = replace(call, args=(call.args[0] % 2**32, *call.args[1:]))
    return forward(call)


def _keeps_bytes_after_a_shrink(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    if call.operation == "truncate" and call.args[0] < forward(vfd.Call("size")):
        return None
    return forward(call)


def _writes_a_byte_too_many(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    result = forward(call)
    if call.operation.startswith("write") and call.request:
        forward(vfd.Call("write", (call.request[-1].stop, memoryview(b"!"), vfd.Context())))
    return result


def _hangs(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    if call.operation == "read_vector":
        threading.Event().wait()
    return forward(call)


def _crashes_on_one_rank(call: vfd.Call, forward: Forward, team: vfd.Team) -> Any:
    if call.operation == "read_vector" and team.rank == team.size - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return forward(call)


_BUGS = {
    bug.__name__[1:]: bug
    for bug in (
        _drops_the_last_piece,
        _ignores_high_address_bits,
        _keeps_bytes_after_a_shrink,
        _writes_a_byte_too_many,
        _hangs,
        _crashes_on_one_rank,
    )
}


@dataclass(frozen=True)
class Planted(vfd.Wrapper):
    name = "planted"
    inner: vfd.Driver | str | None = "posix"
    bug: str = ""

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        if self.bug == "w_does_not_truncate" and request.mode == "w":
            request = replace(request, mode="r+")
        return super().open(request)

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        bug = _BUGS.get(self.bug)

        class Buggy(vfd.WrapperHandle):
            def forward(self, call: vfd.Call) -> Any:
                return bug(call, super().forward, request.team) if bug else super().forward(call)

        return Buggy(inner)


PLANTED = {bug: Planted(bug=bug) for bug in (*_BUGS, "w_does_not_truncate")}
