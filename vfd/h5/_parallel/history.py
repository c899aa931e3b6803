"""The calls that a rank has made since the last commit, kept only to explain a mismatch."""

import zlib
from collections.abc import Mapping, Sequence

import h5py
import numpy as np

_LONGEST = 80
OTHER_CAUSES = (
    "their calls look the same, so large values may differ, or only some ranks made a region "
    "reference or used h5py's low-level API"
)


class History:
    def __init__(self) -> None:
        self.entries: list[str] = []

    def add(
        self, call: str, where: str, arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> None:
        described = [*map(_described, arguments)]
        described += [f"{key}={_described(value)}" for key, value in sorted(keywords.items())]
        self.entries.append(f"{call}({', '.join(described)}) on {where!r}")


def _described(value: object) -> str:
    """Short, and the same on ranks that passed the same."""
    if type(value) in (int, float):
        return repr(value)
    if isinstance(value, np.ndarray) and value.size > 8:
        sample = value.flat[:: max(1, value.size // 256)]
        by_value = value.dtype.kind not in "biuS" and value.dtype.itemsize not in (4, 8)
        data = repr(sample.tolist()).encode() if by_value or value.dtype.kind in "OV" else sample
        return f"<{value.dtype.str} array {value.shape}, sample {zlib.crc32(bytes(data)):x}>"
    if isinstance(value, np.ndarray):
        return f"{value.dtype.str} {value.tolist()!r:.{_LONGEST}}"
    if isinstance(value, h5py.HLObject):
        return repr(value.name)
    text = repr(value[:1024] if isinstance(value, list | tuple | str | bytes) else value)
    if " at 0x" in text:
        return f"<{type(value).__name__}>"
    if len(text) > _LONGEST:
        return f"{text[:_LONGEST]}... ({zlib.crc32(text.encode()):x})"
    return text
