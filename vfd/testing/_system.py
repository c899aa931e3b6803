"""Makes the system calls on a case's own files fail, for a driver that makes them from Python."""

from __future__ import annotations

import _pyio  # type: ignore[import-not-found, unused-ignore]
import builtins
import errno
import fcntl
import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

CALLS = {
    "read": ("read", "readv", "pread", "preadv"),
    "write": ("write", "writev", "pwrite", "pwritev"),
    "truncate": ("truncate", "ftruncate"),
    "fsync": ("fsync", "fdatasync"),
    "close": ("close",),
    "open": ("open",),
}


class Fault:
    """While `armed`, one kind of call fails on the files in a folder. `count` says how often."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._folder, self._kind = folder, kind
        self.armed, self.count = False, 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as undo:

            def patch(module: object, name: str, value: object) -> None:
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, value)

            # Python's own version of `open` makes its system calls through `os`.
            patch(builtins, "open", _pyio.open)
            patch(io, "open", _pyio.open)
            patch(io, "FileIO", _pyio.FileIO)
            for name in CALLS[self._kind]:
                if hasattr(os, name):
                    patch(os, name, self._failing(getattr(os, name)))
            yield

    def _failing(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def call(file: Any, *arguments: Any, **keywords: Any) -> Any:
            if not (self.armed and self._hits(file, *arguments)):
                return real(file, *arguments, **keywords)
            self.count += 1
            if self._kind == "close":
                real(file)  # A close that fails has still closed.
            code = errno.EACCES if self._kind == "open" else errno.EIO
            raise OSError(code, f"{os.strerror(code)} (injected by the conformance suite)")

        return call

    def _hits(self, file: Any, *arguments: Any) -> bool:
        if self._kind == "open":
            ours = Path(os.fsdecode(file)).is_relative_to(self._folder)
            return ours and bool(arguments and arguments[0] & (os.O_WRONLY | os.O_RDWR))
        try:
            found = os.stat(file if isinstance(file, int | str | bytes | Path) else file.fileno())
            files = (path for path in self._folder.rglob("*") if path.is_file())
            if not any(os.path.samestat(found, path.stat()) for path in files):
                return False
        except FileNotFoundError:
            return False
        if self._kind == "close":  # Only data that was written can be lost by a close.
            return bool(found.st_size and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE)
        return True
