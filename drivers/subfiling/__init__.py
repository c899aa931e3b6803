"""One logical file striped over subfiles, in HDF5's format, written by I/O concentrators."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import vfd

from .. import _local
from . import placement
from .config import Config, damaged
from .finder import Finder, named_by_a_stub
from .geometry import LARGEST_STRIPE, MOST_SUBFILES, Geometry
from .handle import SubfilingHandle
from .stub import Stub

_LIMITS = {
    "stripe_size": LARGEST_STRIPE,
    "subfile_count": MOST_SUBFILES,
    "concentrators_per_node": MOST_SUBFILES,
    "concentrator_stride": 1 << 31,
    "concentrators": MOST_SUBFILES,
    "threads": 256,
}
# By the number that HDF5's selection criteria give each.
_PLACEMENTS = {"0": "concentrators_per_node", "1": "concentrator_stride", "3": "concentrators"}
_CRITERIA = "H5FD_SUBFILING_IOC_SELECTION_CRITERIA"
_VARIABLES = {
    "stripe_size": "H5FD_SUBFILING_STRIPE_SIZE",
    "concentrators_per_node": "H5FD_SUBFILING_IOC_PER_NODE",
    "threads": "H5FD_IOC_THREAD_POOL_SIZE",
    "subfile_dir": "H5FD_SUBFILING_SUBFILE_PREFIX",
    "config_dir": "H5FD_SUBFILING_CONFIG_FILE_PREFIX",
}


@dataclass(frozen=True)
class SubfilingDriver(vfd.Driver):
    """Stripes over subfiles, in HDF5's format."""

    name: ClassVar[str] = "subfiling"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)

    stripe_size: int | None = None
    subfile_count: int | None = None
    concentrators_per_node: int | None = None
    concentrator_stride: int | None = None
    concentrators: int | None = None
    threads: int | None = None
    subfile_dir: str | None = None
    config_dir: str | None = None

    def __post_init__(self) -> None:
        for option, most in _LIMITS.items():
            if (value := getattr(self, option)) is not None and not 1 <= value <= most:
                raise vfd.OptionError(f"subfiling option {option}={value}: must be 1 to {most}")
        if sum(getattr(self, option) is not None for option in _PLACEMENTS.values()) > 1:
            raise vfd.OptionError(f"give only one of {', '.join(_PLACEMENTS.values())}")

    # Settings

    def _with_variables(self) -> SubfilingDriver:
        """These options, with HDF5's environment variables for those that were not given."""
        texts = {option: (name, _variable(name)) for option, name in _VARIABLES.items()}
        if any(getattr(self, option) for option in _PLACEMENTS.values()):
            del texts["concentrators_per_node"]
        elif criteria := _variable(_CRITERIA):
            kind, _, number = map(str.strip, criteria.partition(":"))
            if kind not in _PLACEMENTS:
                raise vfd.OptionError(f"{_CRITERIA}={criteria!r}: expected 0:n, 1:n or 3:n")
            if kind != "0" or not texts["concentrators_per_node"][1]:
                del texts["concentrators_per_node"]
                texts[_PLACEMENTS[kind]] = _CRITERIA, number or "1"
        found = {}
        for option, (name, text) in texts.items():
            if text and getattr(self, option) is None:
                try:
                    found[option] = getattr(vfd.get_driver("subfiling", **{option: text}), option)
                except vfd.OptionError as error:
                    raise vfd.OptionError(f"{name}: {error}") from None
        return replace(self, **found)

    def _rule(self) -> placement.Rule:
        if self.concentrator_stride:
            return "stride", self.concentrator_stride
        if self.concentrators:
            return "total", self.concentrators
        return "per_node", self.concentrators_per_node or 1

    def _finder(self) -> Finder:
        return Finder(
            (self.config_dir, _variable(_VARIABLES["config_dir"])),
            (self.subfile_dir, _variable(_VARIABLES["subfile_dir"])),
        )

    # Opening

    def check(self, request: vfd.OpenRequest) -> None:
        settings = self._with_variables()
        if request.team.size > 1 and (mpi := vfd.load_mpi()).Query_thread() < mpi.THREAD_MULTIPLE:
            raise vfd.OptionError(
                "subfiling's concentrators need MPI_THREAD_MULTIPLE: set mpi4py.rc.thread_level = "
                "'multiple' (the default) before importing MPI, or ask MPI_Init_thread for it"
            )
        if request.mode == "r":
            return
        folders = [folder for folder in (settings.subfile_dir, settings.config_dir) if folder]
        for path in (request.path, *folders):
            if {"\n", "\r"} & set(os.path.realpath(path)):
                raise vfd.OptionError(f"a subfiling config cannot hold the line break in {path!r}")
        if request.mode != "r+":
            for folder in folders:
                os.makedirs(folder, exist_ok=True)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        team, settings = request.team, self._with_variables()
        team.same(
            "subfiling with", (settings.stripe_size, settings.subfile_count, settings._rule())
        )
        ranks = placement.concentrators(team, settings._rule())
        stub, config = team.from_first(
            "subfiling: the set",
            lambda: (
                settings._new_set(request, len(ranks))
                if request.mode in ("w", "x")
                else self._existing_set(request.path, writing=request.mode != "r")
            ),
        )
        return SubfilingHandle(request, stub, config, ranks, settings.threads or 4)

    def _new_set(self, request: vfd.OpenRequest, concentrators: int) -> tuple[Stub, Config]:
        with _local.open_file(request.path, request.mode) as file:
            stub = Stub(os.path.realpath(request.path), os.fstat(file.fileno()).st_ino)
        final = request.staged_for or stub.path
        home, name = os.path.split(final)
        config_dir = os.path.realpath(self.config_dir or home)
        subfile_dir = os.path.realpath(self.subfile_dir or home)
        # The number is the stub's inode, unless a set that is still in use has that name.
        for number in itertools.count(stub.inode):
            file_name = f"{name}.subfile_{number}.config"
            path = os.path.join(config_dir, file_name)
            if os.path.lexists(path) and self._abandoned(path, final, request):
                self._finder().remove(stub, path)
            if not os.path.lexists(path):
                break
        geometry = Geometry(self.stripe_size or 32 << 20, self.subfile_count or concentrators)
        return stub, Config(
            path, geometry, min(concentrators, geometry.count), final, subfile_dir, 0
        )

    def _abandoned(self, config_path: str, final: str, request: vfd.OpenRequest) -> bool:
        """Whether a config is what remains of a set at this path whose stub was removed."""
        try:
            recorded = Config.load(config_path).stub_path
        except vfd.DamagedError:
            return False
        in_use = request.staged_for and os.path.lexists(final)
        return recorded == final and not (
            in_use or named_by_a_stub(config_path, os.path.dirname(final))
        )

    def _existing_set(self, path: str, *, writing: bool = False) -> tuple[Stub, Config]:
        _local.open_file(path, "r").close()
        finder, stub = self._finder(), Stub.load(path)
        if stub is None:
            if fused := self._fused_from(path):
                raise damaged(
                    f"there are two copies: this file holds data of its own, as after h5fuse, and "
                    f"the set of {fused[1]!r} may be older. Name no driver to read the file",
                    path,
                )
            raise damaged("this is an ordinary file, not a subfiling stub; name no driver", path)
        config_path = finder.config_of(stub)
        if config_path is None:
            wanted = stub.config or f"{os.path.basename(stub.path)}.subfile_*.config"
            raise damaged(
                f"the config {wanted} is missing; if it is elsewhere, give config_dir", path
            )
        config = finder.load(stub, config_path)
        if writing and (other := finder.other_owner(stub, config)):
            raise damaged(
                f"only the stub was copied, and writing would change {other!r}; use `vfd copy`",
                path,
            )
        return stub, config

    def _fused_from(self, path: str) -> tuple[Stub, str] | None:
        """The set that a file was the stub of, before data was written over it."""
        path = os.path.realpath(path)
        with suppress(OSError):
            stub = Stub(path, os.stat(path).st_ino)
            for folder in filter(None, (*self._finder().config_dirs, os.path.dirname(path))):
                config = f"{folder}/{os.path.basename(path)}.subfile_{stub.inode}.config"
                if os.path.exists(config) and not named_by_a_stub(config, os.path.dirname(path)):
                    return stub, config
        return None

    # The set's files

    def recognises(self, path: str) -> bool:
        try:
            stub = Stub.load(path)
            if stub is None or stub.certain:
                return stub is not None
            config = self._finder().config_of(stub)
            # Our stubs are never empty: an empty file beside a set of ours has replaced its stub.
            return bool(config and (stub.size is not None or Config.load(config).size is None))
        except vfd.DamagedError:
            return True

    def clear(self, path: str) -> None:
        found = None
        with suppress(vfd.DamagedError):  # No config can be told to be its own, so none goes.
            stub = Stub.load(path) if self.recognises(path) else None
            config = stub and (self._finder().config_of(stub) or stub.config_path)
            found = (stub, config) if stub and config else self._fused_from(path)
        if found:
            self._finder().remove(*found)

    def delete(self, path: str) -> None:
        if not os.path.islink(path):
            self.clear(path)
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        try:
            found = [_local.access(file) for file in self.files(path)]
        except OSError:
            return vfd.Access(os.path.exists(path), False, False)
        return vfd.Access(True, all(a.readable for a in found), all(a.writable for a in found))

    def files(self, path: str) -> list[str]:
        stub, config = self._existing_set(path)
        if self._finder().other_owner(stub, config):
            return [path]
        return [path, config.path, *config.subfiles()]

    def describe(self, path: str) -> dict[str, int | str]:
        geometry = self._existing_set(path)[1].geometry
        return {"stripe_size": geometry.stripe_size, "subfile_count": geometry.count}


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [SubfilingDriver]
