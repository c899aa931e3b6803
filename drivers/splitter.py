"""A wrapper that sends every write to a second file too."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import vfd

from .posix import is_part_of, require_writable

_BLOCK = 4 << 20


@dataclass(frozen=True)
class SplitterDriver(vfd.Wrapper):
    """Wrapper: every write also goes to a second file.

    Opening with r+ first copies the whole file to that mirror, so that the two are equal.

    Parameters
    ----------
    inner : vfd.Driver or str, optional
        The driver that stores the file. The default is the one that `vfd.open` would choose.
    mirror_path : str, optional
        The second file. The default is the file's path and ".mirror".
    mirror_driver : vfd.Driver or str, optional
        The driver that stores the second file. The default is posix.

    Examples
    --------
    >>> twice = vfd.get_driver("splitter", mirror_path="~/backup/data.bin")
    """

    name: ClassVar[str] = "splitter"
    works_in_parallel = True
    mirror_path: str | None = None
    mirror_driver: vfd.Driver | str | None = None

    @property
    def capabilities(self) -> vfd.Capabilities:
        # Two files cannot be replaced in one step.
        return replace(super().capabilities, staged=False)

    def _mirror(self, path: str) -> str:
        return os.path.expanduser(self.mirror_path) if self.mirror_path else f"{path}.mirror"

    def side_files(self, path: str) -> list[str]:
        """What opening `path` writes besides the file. `vfd copy` looks at these first."""
        mirror, driver = self._mirror(path), self.mirror_driver or "posix"
        with suppress(OSError):
            return [
                mirror,
                *(vfd.get_driver(driver) if isinstance(driver, str) else driver).files(mirror),
            ]
        return [mirror]

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        mirror = self._mirror(request.path)
        inner = vfd.Wrapper(self.inner)
        if request.team.rank == 0 and is_part_of(mirror, inner, request.path):
            raise vfd.OptionError(f"mirror_path={mirror!r} is the file itself, or part of it")
        if isinstance(self.mirror_driver, str):
            vfd.get_driver(self.mirror_driver)
        if request.mode != "r" and self.mirror_driver is None:
            require_writable(mirror)
        if request.mode == "x" and self._has_mirror(request.path):
            raise FileExistsError(errno.EEXIST, "the mirror exists", mirror)

    def _has_mirror(self, path: str) -> bool:
        return vfd.access(self._mirror(path), driver=self.mirror_driver).exists

    def files(self, path: str) -> list[str]:
        mirror = [self._mirror(path)] if os.path.isfile(self._mirror(path)) else []
        return super().files(path) + mirror

    def delete(self, path: str) -> None:
        super().delete(path)
        if self._has_mirror(path):
            vfd.delete(self._mirror(path), driver=self.mirror_driver)

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        if request.mode == "r":
            return inner
        mirror = vfd.open(
            self._mirror(request.path),
            "w",
            driver=self.mirror_driver or "posix",
            comm=request.comm,
            locking=request.locking,
        )
        try:
            mirror.set_eoa(vfd.MAX_ADDRESS)
            size = request.team.from_first(
                "splitter: copying", lambda: _copy(inner, mirror, request)
            )
            _resize(mirror, size)
        except Exception:
            mirror.set_eoa(0)
            mirror.close()
            raise
        return SplitterHandle(inner, mirror, request.team)


def _copy(source: vfd.Handle, mirror: vfd.File, request: vfd.OpenRequest) -> int:
    """An existing mirror may be stale, so it always starts as a copy of the file."""
    size = source.size()
    for addr in range(0, size, _BLOCK):
        block = bytearray(min(_BLOCK, size - addr))
        source.read_fully(addr, memoryview(block), request.context)
        if block != bytes(len(block)):
            mirror.write(addr, block)
    return size


def _resize(mirror: vfd.File, size: int) -> None:
    mirror.set_eoa(size)
    try:
        mirror.truncate()
    finally:
        mirror.set_eoa(vfd.MAX_ADDRESS)


class SplitterHandle(vfd.WrapperHandle):
    def __init__(self, inner: vfd.Handle, mirror: vfd.File, team: vfd.Team) -> None:
        super().__init__(inner)
        self._mirror, self._team = mirror, team

    @property
    def serves_forks(self) -> bool:
        return self.inner.serves_forks

    def forward(self, call: vfd.Call) -> Any:
        if call.operation == "close":
            try:
                with self._team.step("splitter: closing"):
                    return super().forward(call)
            finally:
                self._mirror.set_eoa(0)  # Closing would grow it to there.
                self._mirror.close()
        if call.operation in ("truncate", "flush"):
            with self._team.step("splitter: the first file"):
                super().forward(call)
            if call.operation == "flush":
                return self._mirror.flush(sync=call.args[0])
            return _resize(self._mirror, call.args[0])
        result = super().forward(call)
        if call.operation == "write":
            self._mirror.write(call.args[0], call.args[1][:result])
        elif call.operation.startswith("write"):
            for vector in vfd.Vector.batches(call.request):
                self._mirror.write_vector(vector)
        return result


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [SplitterDriver]
