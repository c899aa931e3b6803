"""One logical file striped over subfiles, in HDF5's format, written by I/O concentrators."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import vfd
import vfd.kit

from .. import posix
from . import placement
from .config import Config, damaged
from .finder import named_by_a_stub
from .geometry import Geometry
from .handle import SubfilingHandle
from .settings import Settings
from .stub import Stub


@dataclass(frozen=True)
class SubfilingDriver(Settings):
    """Stripes over subfiles, in HDF5's format."""

    name: ClassVar[str] = "subfiling"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)

    # Opening

    def check(self, request: vfd.OpenRequest) -> None:
        settings = self._with_variables(writing=request.mode != "r")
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
        team, settings = request.team, self._with_variables(writing=request.mode != "r")
        team.same(
            "subfiling with",
            (settings.stripe_size, settings.subfile_count, settings._rule(), self.tuning),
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
        return SubfilingHandle(
            request, stub, config, ranks, settings.threads or 4, self.tuning or vfd.kit.Tuning()
        )

    def _new_set(self, request: vfd.OpenRequest, concentrators: int) -> tuple[Stub, Config]:
        with posix.open_file(request.path, request.mode) as file:
            stub = Stub(os.path.realpath(request.path), os.fstat(file.fileno()).st_ino)
        final = request.staged_for or stub.path
        home, name = os.path.split(final)
        config_dir = os.path.realpath(self.config_dir or home)
        subfile_dir = os.path.realpath(self.subfile_dir or home)
        geometry = Geometry(self.stripe_size or 32 << 20, self.subfile_count or concentrators)
        owners = min(concentrators, geometry.count)
        # The number is the stub's inode, unless a set that may still be in use has that name.
        for number in itertools.count(stub.inode):
            path = os.path.join(config_dir, f"{name}.subfile_{number}.config")
            config = Config(path, geometry, owners, final, subfile_dir, 0)
            # Beside the stub, a set that no stub leads to is known to be abandoned.
            in_sight = home == config_dir == subfile_dir and not request.staged_for
            if in_sight and os.path.lexists(path) and self._abandoned(path, final):
                self._finder().remove(stub, path)
            if not any(map(os.path.lexists, (path, config.subfile(0)))):
                break
        return stub, config

    def _abandoned(self, config_path: str, stub_path: str) -> bool:
        home = os.path.dirname(stub_path)
        with suppress(vfd.DamagedError):
            old = Config.load(config_path)
            here = (old.stub_path, old.subfile_dir) == (stub_path, home)
            return here and not named_by_a_stub(config_path, home)
        return False

    def _existing_set(self, path: str, *, writing: bool = False) -> tuple[Stub, Config]:
        posix.open_file(path, "r").close()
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
        if stub.outlived(config):
            raise damaged("this is a copy of only the stub, and its set has been replaced", path)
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
            stub = None
            with suppress(vfd.DamagedError):
                stub = Stub.load(path)
            if stub and stub.names_driver and self._finder().config_of(stub) is None:
                self._existing_set(path)  # It raises: removing only the stub would strand the set.
            self.clear(path)
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        try:
            found = [posix.access(file) for file in self.files(path)]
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


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [SubfilingDriver]
