"""How unedited readers and writers get on, when each opens the file again and again.

A reader loses its commit if a whole journal comes and goes between two of its reads. So a reader
announces itself, and a writer that closes an announced file commits, but *lingers*: it keeps the
`vfd.File` and its journal for a moment, and takes them up again if it reopens the file by then.
The program believes the file closed, so lingering ends when it changes it or starts a process.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import vfd
from vfd.kit import is_on_local_disk

from .._bridge import collector

LINGER_SECONDS = 1.0
# For so long a journalled writer may hold its lock for no visible reason, as it begins or ends.
MOMENT_SECONDS = 0.25
_LOOK_SECONDS = 0.01
# An announcement is a shared lock on a byte beyond any data: by a reader, or a writer that waits.
_READER, _NEXT_WRITER = 1 << 59, (1 << 59) + 1
_BYTE_LOCK = struct.Struct("hhqqi4x")
LOCKED_OUT = "Unable to open file (unable to lock file, errno = 11): it is open elsewhere"
# Python's audit events that may concern any file, and those whose first arguments are paths.
_ON_ANY_FILE = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "shutil.copytree"}
_ON_PATHS = {"os.rename": 2, "os.remove": 1, "os.truncate": 1, "os.utime": 1, "shutil.rmtree": 1}

# By path: the file, and what the path named when it began to linger.
_lingering: dict[str, tuple[vfd.File, os.stat_result]] = {}
_ending: set[str] = set()
_lock = threading.RLock()


def lock_shared(fd: int, path: str) -> None:
    """As HDF5's reader does, where the file system has locks."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BlockingIOError(errno.EAGAIN, LOCKED_OUT, path) from None
    except OSError:
        pass


def has_no_writer(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        lock_shared(file.fileno(), path)
        return True
    return False


def announce(path: str, descriptor: Callable[[], int], who: int = _READER) -> None:
    """Only on a local disk: elsewhere a lock on a byte can be in the way of the writer's own."""
    if is_on_local_disk(path):
        with suppress(OSError):
            _ask(descriptor(), "F_OFD_SETLK", fcntl.F_RDLCK, who)


def is_watched(path: str, who: int = _READER) -> bool:
    if is_on_local_disk(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return _ask(file.fileno(), "F_OFD_GETLK", fcntl.F_WRLCK, who) == fcntl.F_RDLCK
    return False


def wait_as_the_next_writer(path: str) -> None:
    """For a moment, in which a lingering writer is likely to see that, and let go."""
    with ExitStack() as stack:
        announce(path, lambda: stack.enter_context(open(path, "rb")).fileno(), _NEXT_WRITER)
        time.sleep(_LOOK_SECONDS / 4)


def _ask(fd: int, command: str, kind: int, byte: int) -> int:
    answer = fcntl.fcntl(fd, getattr(fcntl, command), _BYTE_LOCK.pack(kind, 0, byte, 1, 0))
    return int(_BYTE_LOCK.unpack(answer)[0])


def journal_of(path: str) -> str:
    return os.path.realpath(path) + ".vfd-journal"


def linger(path: str, file: vfd.File) -> None:
    """`file` has just been committed."""
    _listen()
    with _lock:
        entry = _lingering[path] = file, os.stat(path)
        collector.watch()  # Whoever holds h5py's lock may wait for the thread.

    def wait() -> None:
        deadline = time.monotonic() + LINGER_SECONDS
        while _lingering.get(path) is entry and time.monotonic() < deadline:
            if not is_watched(path) or is_watched(path, _NEXT_WRITER):
                break
            time.sleep(_LOOK_SECONDS)
        with _lock:
            if _lingering.get(path) is entry:
                _end(path)

    try:
        # No daemon, so that even a worker, which runs no exit handlers, waits for it.
        threading.Thread(target=wait, name="vfd lingering", daemon=False).start()
    except RuntimeError:  # Python is exiting.
        take(path, "w")


def take(path: str, mode: str) -> vfd.File | None:
    """Before any opening. Returns the lingering file that can serve, and ends any in the way."""
    if not _lingering:
        return None
    path, now = os.path.abspath(path), None
    with suppress(OSError):
        now = os.stat(path)
    with _lock:
        for old, (_, then) in list(_lingering.items()):
            is_same_path = os.path.abspath(old) == path
            is_same_file = now is not None and os.path.samestat(now, then)
            is_unchanged = now is not None and now.st_mtime_ns == then.st_mtime_ns
            if is_same_path and is_same_file and is_unchanged and mode in ("r", "r+", "a"):
                return None if mode == "r" else _remove(old)
            if is_same_path or is_same_file:
                _end(old)
    return None


def _end(path: str) -> None:
    """It stays listed while it closes, so that `take` waits for that."""
    if path in _ending:
        return
    _ending.add(path)
    try:
        _lingering[path][0].close()
    except vfd.DamagedError as damage:
        # Anybody was free to remove or overwrite it. A journal that is left would keep readers out.
        if damage.errno == errno.EIO:
            with suppress(FileNotFoundError):
                os.remove(journal_of(path))
    finally:
        _ending.remove(path)
        _remove(path)


def _remove(path: str) -> vfd.File:
    collector.unwatch()
    return _lingering.pop(path)[0]


def _end_within(place: str = os.sep) -> None:
    """`place` is a file or a folder."""
    place = os.path.realpath(place)
    for path in list(_lingering):
        if os.path.commonpath([place, os.path.realpath(path)]) == place:
            with _lock:
                if path in _lingering:
                    _end(path)


@cache
def _listen() -> None:
    sys.addaudithook(_before_the_program_acts)


def _before_the_program_acts(event: str, arguments: tuple[Any, ...]) -> None:
    if not _lingering or (event == "os.remove" and arguments[1] >= 0):  # That is `rmtree` at work.
        return
    if event in _ON_ANY_FILE:
        _end_within()
    writes = event == "open" and arguments[2] & os.O_ACCMODE != os.O_RDONLY
    for path in arguments[: _ON_PATHS.get(event, writes)]:
        with suppress(TypeError, ValueError):  # A descriptor, or what the call itself will refuse.
            _end_within(os.fsdecode(path))


def _in_the_child() -> None:
    global _lock
    _lock = threading.RLock()
    _lingering.clear()
    _ending.clear()


os.register_at_fork(before=_end_within, after_in_child=_in_the_child)
