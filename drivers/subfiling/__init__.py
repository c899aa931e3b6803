"""One logical file striped over subfiles, in HDF5's format, written by I/O concentrators."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar

import vfd
import vfd.kit

from .. import posix
from .handle import SubfilingHandle
from .opening import Opener
from .sets import hosts, tags
from .sets.config import Config
from .sets.existing import existing_set, fused_from
from .sets.geometry import Geometry
from .sets.locating import locate
from .sets.moving import Move
from .sets.strays import Stray, strays
from .sets.stub import Kind, Stub, has_another_name
from .sets.sweeping import Sweep, note_path
from .settings import Settings

if TYPE_CHECKING:
    from mpi4py import MPI

# The workers share one interpreter and take turns at it for each window, so fewer windows pay.
_TUNING = vfd.kit.Tuning(window=4 << 20)


@dataclass(frozen=True)
class SubfilingDriver(Settings):
    """Stripes over subfiles, in HDF5's format.

    A few ranks, the concentrators, each own some of the subfiles and do all I/O on them. So the
    subfiles may lie on the nodes' own disks, or on NFS. The file at the path is a small stub that
    leads to a config, and that to the subfiles. An existing set keeps its geometry. Options that
    are not given are taken from HDF5's H5FD_SUBFILING_* variables.

    Parameters
    ----------
    stripe_size : int or str, optional
        How many bytes go to one subfile before the next has its turn. The default is "32M".
    subfile_count : int, optional
        The default is one for each concentrator.
    concentrators_per_node : int, optional
        How many ranks of each node are concentrators. The default is 1.
    concentrator_stride : int, optional
        In place of that, make every nth rank a concentrator.
    concentrators : int, optional
        In place of either, spread so many evenly over the ranks.
    threads : int, optional
        The workers of each concentrator. The default is 4.
    subfile_dir : str, optional
        The folder of the subfiles, which may be each node's own. The default is the stub's.
    config_dir : str, optional
        The folder of the config, which all nodes must share. The default is the stub's.
    tuning : vfd.kit.Tuning or str, optional
        The thresholds of the messages, the exchange and the sieve, such as "message_size=16M".
        The default is "window=4M".
    independent : {"concentrators", "direct"}, optional
        Who carries out independent transfers. By default the concentrators do, and so need their
        ranks' interpreters. With "direct", a rank that can safely open a subfile uses it itself.
        Choose that if compiled code makes blocking MPI calls without releasing the GIL.

    Examples
    --------
    >>> driver = vfd.get_driver("subfiling", stripe_size="4M", subfile_dir="/local/scratch")
    >>> file = vfd.h5.File("run.h5", "w", driver=driver, comm=MPI.COMM_WORLD)
    """

    name: ClassVar[str] = "subfiling"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)
    _drains: ClassVar[bool] = False

    # Opening

    def check(self, request: vfd.OpenRequest) -> None:
        settings = self.with_variables(writing=request.mode != "r")
        if request.team.size > 1 and (mpi := vfd.load_mpi()).Query_thread() < mpi.THREAD_MULTIPLE:
            raise vfd.OptionError(
                "subfiling's concentrators need MPI_THREAD_MULTIPLE: set mpi4py.rc.thread_level = "
                "'multiple' (the default) before importing MPI, or ask MPI_Init_thread for it"
            )
        shape = (settings.stripe_size, settings.subfile_count) if request.mode in ("w", "x") else 0
        direct = self.independent == "direct"
        request.team.same("subfiling with", (shape, settings.placement(), self.tuning, direct))
        if request.mode == "r":
            return
        folders = [folder for folder in (settings.subfile_dir, settings.config_dir) if folder]
        for path in (request.path, *folders):
            if {"\n", "\r"} & set(os.path.realpath(path)):
                raise vfd.OptionError(f"a subfiling config cannot hold the line break in {path!r}")
        if request.mode != "r+":
            for folder in folders:
                os.makedirs(folder, exist_ok=True)
            home = os.path.dirname(request.path) or os.curdir
            for folder in (settings.subfile_dir or home, settings.config_dir or home):
                if os.path.isdir(folder) and not os.access(folder, os.W_OK, effective_ids=True):
                    text = f"{os.strerror(errno.EACCES)}: a set cannot be made here"
                    raise PermissionError(errno.EACCES, text, folder)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        team, settings = request.team, self.with_variables(writing=request.mode != "r")
        creating, tuning = request.mode in ("w", "x"), self.tuning or _TUNING
        direct = self.independent == "direct"
        ranks = hosts.concentrators(team, settings.placement())
        opener = Opener(request, self.finder(), ranks, tuning)
        if creating:
            count = settings.subfile_count or len(ranks)
            geometry = Geometry(settings.stripe_size or 32 << 20, count)
            opened = opener.create(geometry, settings.config_dir, settings.subfile_dir)
        else:
            opened = opener.reopen(always_tagged=self._drains)
        return SubfilingHandle(request, opened, tuning, settings.threads or 4, direct, self._drains)

    # The set's files

    def recognises(self, path: str) -> bool:
        try:
            stub = Stub.load(path)
            if stub is None or stub.certain:
                return stub is not None
            config = self.finder().config_of(stub)
            # Our stubs are never empty: an empty file beside a set of ours has replaced its stub.
            empty = stub.kind is Kind.EMPTY
            return config is not None and not (empty and Config.load(config).size is not None)
        except vfd.DamagedError:
            return True

    def _set_at(self, path: str) -> tuple[Stub, str] | None:
        """The stub and the config's path, also of a damaged set or one that was fused."""
        with suppress(vfd.DamagedError):  # No config can be told to be its own, so none goes.
            stub = Stub.load(path) if self.recognises(path) else None
            config = stub and (self.finder().config_of(stub) or stub.config_path)
            return (stub, config) if stub and config else fused_from(self.finder(), path)
        return None

    def clear(self, path: str) -> None:
        if found := self._set_at(path):
            self.finder().remove(*found)

    def sweeper(self, path: str) -> Callable[[vfd.Team], None] | None:
        found = self._set_at(path)
        remains = found and self.finder().remains(*found)
        if not (found and remains):
            return None
        home = os.path.dirname(found[0].path)
        if set(remains.folders) <= {home}:
            return None
        return Sweep(
            note_path(os.path.join(home, remains.config_name.rpartition(".subfile_")[0])), remains
        )

    def delete(self, path: str) -> None:
        if not (os.path.islink(path) or has_another_name(path)):
            stub = None
            with suppress(vfd.DamagedError):
                stub = Stub.load(path)
            if stub and stub.kind is Kind.HDF5 and self.finder().config_of(stub) is None:
                # This raises: removing only the stub would strand the set.
                existing_set(self.finder(), path)
            self.clear(path)
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        try:
            found = [posix.access(file) for file in self.files(path)]
        except OSError:
            return vfd.Access(os.path.exists(path), False, False)
        return vfd.Access(True, all(a.readable for a in found), all(a.writable for a in found))

    def files(self, path: str) -> list[str]:
        finder = self.finder()
        stub, recorded = existing_set(finder, path)
        config = finder.relocated(stub, recorded)
        if config.subfile_dir in finder.other_owners(stub, recorded):
            return [path]
        subfiles = config.subfiles()
        tag_files = [subfile + tags.SUFFIX for subfile in subfiles if config.generations]
        return [path, config.path, *subfiles, *tag_files]

    def describe(self, path: str) -> dict[str, int | str]:
        config = existing_set(self.finder(), path)[1]
        facts: dict[str, int | str] = {
            "stripe_size": config.geometry.stripe_size,
            "subfile_count": config.geometry.count,
        }
        if config.hosts and config.subfile_dir != os.path.dirname(config.stub_path):
            facts["hosts"] = ",".join(dict.fromkeys(config.hosts))
        return facts

    # For the commands

    def locate_files(self, path: str, team: vfd.Team) -> dict[str, int]:
        """Collective: the files of a set, each with a rank that can see its current copy."""
        finder = self.finder()
        stub, config = team.from_first("subfiling: the set", lambda: existing_set(finder, path))
        found = locate(team, config, lambda: finder.folders(stub, config), [0])
        subfiles = {copy.path: copy.rank for copy in found}
        tag_files = {copy.path + tags.SUFFIX: copy.rank for copy in found if copy.tag}
        return {path: 0, config.path: 0} | subfiles | tag_files

    def mover(self, source: str, target: str) -> AbstractContextManager[None]:
        """For `vfd mv`, which renames the stub inside it. Raises now if the set cannot move."""
        return Move(self.finder(), source, target)

    def strays(self, folder: str) -> list[Stray]:
        """For `vfd clean`: the sets in a folder that no stub there leads to."""
        return strays(self.finder(), folder)

    def drain(self, path: str, comm: MPI.Intracomm | None = None) -> None:
        """Collective: move a set's subfiles to the folder of its stub. This is `vfd drain`."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        vfd.open(path, "r+", driver=_Draining(**options), comm=comm).close()


@dataclass(frozen=True)
class _Draining(SubfilingDriver):
    """It drains as it closes, while the framework's lock still keeps writers out."""

    _drains: ClassVar[bool] = True


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [SubfilingDriver]
