"""The free space that HDF5 may put raw data in, and which of it the last commit still uses.

Sets of addresses are arrays of (start, stop) rows that are sorted and do not overlap.
"""

import numpy as np

import vfd

from .._bridge import files
from .._bridge.types import FileId, Integers

NOTHING: Integers = np.empty((0, 2), np.int64)


def extents(addrs: Integers, sizes: Integers) -> Integers:
    return np.stack([addrs, addrs + sizes], axis=1)[np.argsort(addrs)]


def without(some: Integers, others: Integers) -> Integers:
    if not (len(some) and len(others)):
        return some
    edges = np.sort(np.concatenate([some, others], axis=None))
    in_some, in_others = (x.ravel().searchsorted(edges[:-1], "right") % 2 for x in (some, others))
    return np.stack([edges[:-1], edges[1:]], axis=1)[(in_some > in_others) & (np.diff(edges) > 0)]


class Holes:
    def __init__(self, file_id: FileId, user_block: int) -> None:
        self._file_id, self._user_block = file_id, user_block
        # Free pages are shared between metadata and raw data.
        self._kind = vfd.MemType.DEFAULT if files.is_paged(file_id) else vfd.MemType.DRAW
        self._unused = NOTHING

    def now(self) -> Integers:
        sections = files.free_sections(self._file_id, self._kind)
        return (
            extents(sections[:, 0] + self._user_block, sections[:, 1]) if len(sections) else NOTHING
        )

    def committed(self, end: int) -> None:
        self._unused = np.vstack([self.now(), (end, vfd.MAX_ADDRESS)])

    def commit_uses(self, space: Integers) -> bool:
        """Whether the file on disk has something in any of this space."""
        return bool(len(without(space, self._unused)))
