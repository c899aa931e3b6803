"""The calls that a rank made since the last flush, kept only to explain a mismatch."""

import zlib
from typing import Any

import h5py
import numpy as np

_LONGEST = 80


class Journal:
    def __init__(self) -> None:
        self.entries: list[str] = []

    def add(self, call: str, where: str | None, arguments: Any, keywords: dict[str, Any]) -> None:
        described = [*map(_described, arguments)]
        described += [f"{key}={_described(value)}" for key, value in sorted(keywords.items())]
        self.entries.append(f"{call}({', '.join(described)}) on {where!r}")


def _described(value: object) -> str:
    """Short, and the same on ranks that passed the same."""
    if isinstance(value, np.ndarray) and value.size > 8:
        sample = value.flat[:: max(1, value.size // 1024)]
        data = repr(sample.tolist()).encode() if value.dtype.hasobject else sample.tobytes()
        return f"<{value.dtype} array {value.shape}, sample {zlib.crc32(data):x}>"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.tolist()!r:.{_LONGEST}}"
    if isinstance(value, h5py.HLObject):
        return repr(value.name)
    text = repr(value[:1024] if isinstance(value, list | tuple | str | bytes) else value)
    if " at 0x" in text:
        return f"<{type(value).__name__}>"
    return (
        text if len(text) <= _LONGEST else f"{text[:_LONGEST]}... ({zlib.crc32(text.encode()):x})"
    )
