"""A wrapper that writes one line of JSON for every call."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any, ClassVar

import vfd
import vfd.kit

from .posix import is_part_of, require_writable


@dataclass(frozen=True)
class LogDriver(vfd.Wrapper):
    """Wrapper: a line of JSON for every call, for `vfd trace`.

    Parameters
    ----------
    inner : vfd.Driver or str, optional
        The driver that stores the file. The default is the one that `vfd.open` would choose.
    log_path : str, optional
        Where all ranks append their lines. The default is the file's path and ".log". Modes w and
        x start the log anew.

    Examples
    --------
    >>> file = vfd.open("data.bin", "w", driver=vfd.get_driver("log", log_path="~/io.log"))
    """

    name: ClassVar[str] = "log"
    works_in_parallel = True
    log_path: str | None = None

    def side_files(self, path: str) -> list[str]:
        """What opening `path` writes besides the file. `vfd copy` looks at these first."""
        return [self._log_of(path)]

    def _log_of(self, path: str) -> str:
        if self.log_path:
            return os.path.expanduser(self.log_path)
        if "://" in path:
            path = path.partition("?")[0]  # The query may hold credentials.
        # What lives at a URL or in memory may have no folder here to be beside.
        beside = os.path.isdir(os.path.dirname(path) or ".")
        return f"{path if beside else os.path.basename(path)}.log"

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        log = self._log_of(request.path)
        if request.team.rank == 0 and is_part_of(log, self, request.path):
            raise vfd.OptionError(f"log_path={self.log_path!r} is the file itself, or part of it")
        require_writable(log)

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        return LogHandle(inner, self._log_of(request.staged_for or request.path), request)


class LogHandle(vfd.WrapperHandle):
    """Ranks append whole lines to one file. Creating the main file starts its log anew."""

    def __init__(self, inner: vfd.Handle, path: str, request: vfd.OpenRequest) -> None:
        super().__init__(inner)
        self._rank = request.team.rank
        self._log = open(path, "ab", buffering=0)  # noqa: SIM115
        if self._rank == 0 and request.mode in ("w", "x") and os.path.isfile(path):
            self._log.truncate(0)

    @property
    def serves_forks(self) -> bool:
        return self.inner.serves_forks

    def forward(self, call: vfd.Call) -> Any:
        line: dict[str, object] = {"rank": self._rank, "operation": call.operation}
        request, context = call.request, call.context
        line["type"] = context and context.mem_type.name
        line["transfer"] = context and context.transfer.value
        line["pieces"], line["bytes"] = vfd.kit.totals(request)
        if request:
            line["start"], line["stop"] = vfd.kit.bounds(request)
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
