"""One ordinary file, through positioned system calls. The other drivers on files build on it."""

import errno
import io
import os
import socket
import warnings
import zlib
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import ClassVar

import vfd
import vfd.kit

_MODES = {"r": "r", "r+": "r+", "w": "w+", "x": "x+"}
# macOS refuses a system call that moves more than INT_MAX bytes, and MPI's counts are ints too.
MOST_PER_CALL = 1 << 30

_warned_of: set[str] = set()


@dataclass(frozen=True)
class PosixDriver(vfd.Driver):
    """One ordinary file.

    This is the default in one process. It works on several ranks too, each with a descriptor of
    its own, if they share a file system that keeps POSIX's rules.

    Parameters
    ----------
    tuning : vfd.kit.Tuning or str, optional
        The thresholds of the sieve and the exchange, such as "window=4M".

    Examples
    --------
    >>> file = vfd.open("data.bin", "w", driver=vfd.get_driver("posix", tuning="max_gap=64K"))
    """

    name: ClassVar[str] = "posix"
    capabilities = vfd.Capabilities(parallel=True, thread_safe=True, locking=True, staged=True)
    tuning: vfd.kit.Tuning | None = None

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        return LocalFile(
            open_on_all_ranks(request, f"posix with {self.tuning}"), request, self.tuning
        )

    def delete(self, path: str) -> None:
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        return access(path)


class LocalFile(vfd.kit.SievedHandle):
    """A handle on an open file, which it takes over."""

    serves_forks = True

    def __init__(
        self, file: io.FileIO, request: vfd.OpenRequest, tuning: vfd.kit.Tuning | None = None
    ) -> None:
        super().__init__(request, tuning)
        self._file, self._is_first_rank = file, request.team.rank == 0

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        return os.preadv(self._file.fileno(), (buffer[:MOST_PER_CALL],), addr)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        return os.pwrite(self._file.fileno(), data[:MOST_PER_CALL], addr)

    def descriptor(self) -> int:
        return self._file.fileno()

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def truncate(self, size: int) -> None:
        if self._is_first_rank:
            self._file.truncate(size)

    def flush(self, sync: bool) -> None:
        if sync:
            vfd.kit.sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def open_on_all_ranks(request: vfd.OpenRequest, settings: str) -> io.FileIO:
    """Collective: open one shared file. `settings` must be the same on all ranks.

    An error here reaches the other ranks through the step in which `vfd.open` calls the driver.
    """
    team, path, mode = request.team, request.path, request.mode
    if team.size == 1:
        return open_file(path, mode)
    with ExitStack() as undo:
        spares = team.rank == 0 and mode == "w" and _has_data(path)
        if team.rank == 0:
            file = undo.enter_context(open_file(path, "r+" if spares else mode))
        if mode in ("w", "x") and team.largest(f"creating: {settings}", spares)[0]:
            # What could refuse the open is tried before the old file is emptied.
            with team.step("reaching the old file"):
                _join(path, "r+", team.rank).close()
            with team.step("emptying the old file"):
                if spares:
                    file.truncate(0)
        if team.rank:
            file = undo.enter_context(_join(path, "r" if mode == "r" else "r+", team.rank))
        host = zlib.crc32(socket.gethostname().encode())
        kind = None if mode == "r" else vfd.kit.caching_file_system(path)
        highest, minus_lowest = team.largest(f"opening: {settings}", host, -host)
        if kind and highest != -minus_lowest and team.rank == 0:
            _warn_of_caches(path, kind)
        undo.pop_all()
    return file


def _has_data(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _join(path: str, mode: str, rank: int) -> io.FileIO:
    """Open the file on a rank after the first. If rank 0 fails too, its error is the one shown."""
    try:
        return open_file(path, mode)
    except FileNotFoundError as error:
        text = (
            f"rank {rank} on host {socket.gethostname()} cannot see the file that rank 0 has; "
            "put it in a folder that all hosts share"
        )
        raise FileNotFoundError(error.errno, text, path) from None


def _warn_of_caches(path: str, kind: str) -> None:
    if kind not in _warned_of:
        _warned_of.add(kind)
        warnings.warn(
            f"several hosts are writing {path!r} on a file system ({kind}) that each host may "
            "cache, so one host may miss or undo another's writes; driver='subfiling' is the safe "
            "choice there",
            RuntimeWarning,
            stacklevel=2,
        )


def open_file(path: str, mode: str) -> io.FileIO:
    return io.FileIO(path, _MODES[mode], opener=_truncating_only_data)


def _truncating_only_data(path: str, flags: int) -> int:
    """A new file exists already, for its lock. Were it truncated, ext4 would make close wait."""
    # Any other file system may tell a size that is out of date.
    if flags & os.O_TRUNC and vfd.kit.is_on_local_disk(path) and not os.path.getsize(path):
        flags &= ~os.O_TRUNC
    return os.open(path, flags, 0o666)


def sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        vfd.kit.sync(fd)
    except OSError as error:
        # Some file systems cannot sync a folder, and need not.
        if error.errno != errno.EINVAL or not os.path.isdir(path):
            raise
    finally:
        os.close(fd)


def access(path: str) -> vfd.Access:
    usable = not os.path.isdir(path)
    return vfd.Access(
        os.path.exists(path),
        usable and os.access(path, os.R_OK),
        usable and os.access(path, os.W_OK),
    )


def require_writable(path: str) -> None:
    """For `check`: raise as opening or making this file would, before anything is emptied."""
    folder = os.path.dirname(path) or os.curdir
    os.stat(folder)
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.access(path if os.path.exists(path) else folder, os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def is_part_of(other: str, driver: vfd.Driver, path: str) -> bool:
    """Whether `other` is, under any name, one of the files in which `driver` keeps `path`."""
    if os.path.realpath(other) == os.path.realpath(path):
        return True
    with suppress(OSError):
        found = os.stat(other)
        files = filter(os.path.exists, driver.files(path))
        return any(os.path.samestat(found, os.stat(file)) for file in files)
    return False


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [PosixDriver]
