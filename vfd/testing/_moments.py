"""Stopping a driver at each moment at which what it has stored may be about to change."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import vfd

_SYSTEM_CALLS = {
    *("write", "writev", "pwrite", "pwritev", "truncate", "ftruncate", "flush", "close"),
    *("__exit__", "rename", "replace", "link", "symlink", "unlink", "remove", "mkdir", "rmdir"),
}
_FILE_TYPES = ("FileIO.", "Buffered", "TextIOWrapper.", "_IOBase.")
# A driver may do its work in a library whose system calls cannot be seen.
_METHODS = {"write", "write_vector", "write_selection", "truncate", "flush", "close"}


@contextmanager
def at_each_moment(action: Callable[[str], object]) -> Iterator[None]:
    """Run `action(call)` before each such call that a driver makes or gets on this thread.

    The framework's own calls are left out, since they change nothing of the driver's.
    """

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _SYSTEM_CALLS:
            is_the_systems = function.__module__ == "posix"
            is_seen = is_the_systems or function.__qualname__.startswith(_FILE_TYPES)
            if is_seen and not _is_ours(frame):
                action(f"{function.__qualname__} in {frame.f_code.co_qualname}")
        elif event == "call" and frame.f_code.co_name in _METHODS and not _is_ours(frame):
            arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount]
            if arguments and isinstance(frame.f_locals.get(arguments[0]), vfd.Handle):
                action(frame.f_code.co_qualname)

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(earlier)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("vfd.")
