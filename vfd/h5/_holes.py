"""The free space that HDF5 may put raw data in."""

from typing import Any

import h5py
import numpy as np

from vfd._request.buffers import Integers
from vfd._request.kinds import MemType

from . import _library as hdf5


class Holes:
    def __init__(self, file_id: Any) -> None:
        created = file_id.get_create_plist()
        paged = created.get_file_space_strategy()[0] == h5py.h5f.FSPACE_STRATEGY_PAGE
        # Free pages are shared between metadata and raw data.
        self._file_id, self._kind = file_id, MemType.DEFAULT if paged else MemType.DRAW
        self.user_block: int = created.get_userblock()
        self._at_commit = np.empty((0, 2), np.int64)

    def now(self) -> Integers:
        """Rows of (address, size), by address."""
        where = self._file_id.id, self._kind
        holes = np.empty((hdf5.H5Fget_free_sections(*where, 0, None), 2), np.int64)
        if len(holes):
            hdf5.H5Fget_free_sections(*where, len(holes), holes.ctypes.data)
            holes[:, 0] += self.user_block
        return holes[np.argsort(holes[:, 0])]

    def committed(self) -> None:
        self._at_commit = self.now()

    def opened_since_commit(self, holes: Integers, end: int) -> bool:
        """Whether any of these has a byte below `end` that was in use at the last commit."""
        if not len(holes):
            return False
        starts, sizes = holes[holes[:, 0] < end].T
        known = np.vstack([(-1, 0), self._at_commit])
        known_ends = known.sum(axis=1)[known[:, 0].searchsorted(starts, "right") - 1]
        return bool((np.minimum(starts + sizes, end) > known_ends).any())
