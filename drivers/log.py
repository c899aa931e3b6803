"""A wrapper that writes one line of JSON for every call."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any, ClassVar

import vfd

from ._rules import bounds, totals


@dataclass(frozen=True)
class LogDriver(vfd.Wrapper):
    """Wrapper: a line of JSON for every call, for `vfd trace`."""

    name: ClassVar[str] = "log"
    log_path: str | None = None

    def _path(self, request: vfd.OpenRequest) -> str:
        if self.log_path:
            return self.log_path
        path = request.staged_for or request.path
        # What lives at a URL or in memory may have no folder here to be beside.
        beside = os.path.isdir(os.path.dirname(path) or ".")
        return f"{path if beside else os.path.basename(path)}.log"

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        if os.path.realpath(self._path(request)) == os.path.realpath(request.path):
            raise vfd.OptionError(f"log_path={self.log_path!r} is the file itself")
        os.stat(os.path.dirname(self._path(request)) or ".")

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        return LogHandle(inner, self._path(request), request)


class LogHandle(vfd.WrapperHandle):
    """Ranks append whole lines to one file. Creating the main file starts its log anew."""

    def __init__(self, inner: vfd.Handle, path: str, request: vfd.OpenRequest) -> None:
        super().__init__(inner)
        self._rank = request.team.rank
        self._log = open(path, "ab", buffering=0)  # noqa: SIM115
        if self._rank == 0 and request.mode in ("w", "x") and self._log.seekable():
            self._log.truncate(0)

    def forward(self, call: vfd.Call) -> Any:
        line: dict[str, object] = {"rank": self._rank, "operation": call.operation}
        request, context = call.request, call.context
        line["type"] = context and context.mem_type.name
        line["transfer"] = context and context.transfer.value
        line["pieces"], line["bytes"] = totals(request)
        if request:
            line["start"], line["stop"] = bounds(request)
        line["at"], began = time.time(), time.perf_counter()
        try:
            result = super().forward(call)
            if call.operation in ("read", "write"):
                line["bytes"], line["stop"] = int(result), call.args[0] + int(result)
            return result
        except BaseException as error:
            line["error"] = repr(error)
            raise
        finally:
            line["time"] = round(time.perf_counter() - began, 9)
            try:
                self._log.write(json.dumps(line).encode() + b"\n")
            finally:
                if call.operation == "close":
                    self._log.close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [LogDriver]
