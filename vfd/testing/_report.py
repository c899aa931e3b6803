"""What a failure tells a driver's author: the last calls, and expected against got."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vfd

_KEPT_CALLS, _SHOWN_PIECES, _SHOWN_BYTES = 12, 4, 12


class Calls:
    """The last calls that a case has made. They are put into words only if it fails."""

    def __init__(self) -> None:
        self._last: deque[tuple[str, tuple[Any, ...], dict[str, Any]]] = deque(maxlen=_KEPT_CALLS)

    def add(self, name: str, /, *arguments: Any, **keywords: Any) -> None:
        self._last.append((name, arguments, keywords))

    def __str__(self) -> str:
        lines = ["The last calls, oldest first:"] if self._last else []
        for name, arguments, keywords in list(self._last):
            words = [*map(_in_words, arguments)]
            words += [f"{key}={_in_words(value)}" for key, value in keywords.items()]
            lines.append(f"    {name}({', '.join(words)})")
        return "\n".join(lines)


class Recorded:
    """Stands in for a `vfd.File`, and notes each call on it."""

    def __init__(self, file: vfd.File, calls: Calls) -> None:
        self._file, self._calls = file, calls

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._file, name)
        return self._noting(name, found) if callable(found) else found

    def _noting(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._calls.add(f"file.{name}", *arguments, **keywords)
            return method(*arguments, **keywords)

        return call

    def __enter__(self) -> Recorded:
        self._file.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if error is None:
            self._calls.add("file.commit" if self._file.staged else "file.close")
        self._file.__exit__(kind, error, traceback)


def _in_words(value: Any) -> str:
    if isinstance(value, vfd.Vector):
        pieces = zip(value.addrs[:_SHOWN_PIECES], value.sizes, strict=False)
        text = ", ".join(f"{size} bytes at {addr}" for addr, size in pieces)
        more = f", and {value.count - _SHOWN_PIECES} more" if value.count > _SHOWN_PIECES else ""
        return f"<vector: {text or 'empty'}{more}>"
    if isinstance(value, vfd.Part):
        found = [f"{p.count} pieces from {p.start} to {p.stop}" for p in value.pieces()]
        return f"<selection: {', '.join(found[:_SHOWN_PIECES]) or 'empty'}>"
    if isinstance(value, bytes | bytearray | memoryview | np.ndarray):
        return f"<{value.nbytes if isinstance(value, np.ndarray) else len(value)} bytes>"
    if isinstance(value, Enum):
        return value.name
    return str(value) if isinstance(value, np.integer) else repr(value)


def as_bytes(data: Any) -> NDArray[np.uint8]:
    if isinstance(data, np.ndarray):
        data = data.reshape(-1).view(np.uint8) if data.flags.c_contiguous else data.tobytes()
    return np.frombuffer(data, np.uint8)


def difference(got: Any, expected: Any, what: str, start: int = 0) -> str | None:
    """How two values differ, if they do. Bytes are counted from `start`."""
    if not isinstance(expected, bytes | bytearray | np.ndarray):
        return None if got == expected else f"{what}: expected {expected!r}, got {got!r}"
    ours, theirs = as_bytes(got), as_bytes(expected)
    if len(ours) != len(theirs):
        return f"{what}: expected {len(theirs)} bytes, got {len(ours)}"
    if np.array_equal(ours, theirs):
        return None
    differs = ours != theirs
    first, last = int(differs.argmax()), len(differs) - 1 - int(differs[::-1].argmax())
    shown = slice(first, first + _SHOWN_BYTES)
    return (
        f"{what}: {differs.sum()} of {len(ours)} bytes are wrong, "
        f"from byte {start + first} to byte {start + last}\n"
        f"    expected  {theirs[shown].tobytes().hex(' ')}\n"
        f"    got       {ours[shown].tobytes().hex(' ')}"
    )
