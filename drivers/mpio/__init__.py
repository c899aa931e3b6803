"""One ordinary file, through MPI-IO."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import vfd

from .._local import OneFileDriver
from .handle import MpioHandle

# The shortest limits among MPI libraries: Open MPI's MPI_MAX_INFO_KEY and MPI_MAX_INFO_VAL.
_LONGEST_KEY, _LONGEST_VALUE = 35, 255


@dataclass(frozen=True)
class MpioDriver(OneFileDriver):
    """One ordinary file, through MPI-IO."""

    name: ClassVar[str] = "mpio"
    capabilities = vfd.Capabilities(parallel=True, locking=True, staged=True)
    hints: Mapping[str, object] | None = field(default=None, hash=False)

    def check(self, request: vfd.OpenRequest) -> None:
        vfd.load_mpi()
        for key, value in self._hints().items():
            if not (0 < len(key) <= _LONGEST_KEY and 0 < len(value) <= _LONGEST_VALUE):
                raise vfd.OptionError(
                    f"the hint {key}={value!r} needs a name of 1 to {_LONGEST_KEY} characters "
                    f"and a value of 1 to {_LONGEST_VALUE}"
                )

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        request.team.same("mpio hints", sorted(self._hints().items()))
        return MpioHandle(request, self._hints())

    def can_lock(self, path: str) -> bool:
        # NFS makes a flock a byte-range lock, for which MPI-IO's own locks would wait for ever.
        return not _file_system(path).startswith("nfs")

    def _hints(self) -> dict[str, str]:
        return {
            str(key): str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in (self.hints or {}).items()
        }


def _file_system(path: str) -> str:
    """The type of the file system that holds `path`, where Linux tells it."""
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        device = os.stat(os.path.dirname(os.path.realpath(path))).st_dev
        for line in mounts:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0]
    return ""


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [MpioDriver]
