"""Raw data that is the same on all ranks, such as `data=` and fill values.

Its checksum goes into the digest, and rank 0 writes it once a step has compared that.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

import vfd

from .._bridge.types import Integers
from .._store.store import Store
from . import holes
from .queue import write_in_order
from .steps import Steps

# It is compared and written once this much has gathered.
_GATHERED_BYTES = 8 << 20


class Replicated:
    def __init__(self, store: Store, steps: Steps) -> None:
        self._store, self._steps = store, steps
        self._waiting: list[vfd.Pieces] = []
        self._waiting_bytes = 0
        # During a replicated call: from here on nothing was ever written, so all reads as zeros.
        self.fresh = vfd.MAX_ADDRESS
        # During a replicated call: free space that has old bytes, and that it has not written.
        self._stale = holes.NOTHING

    def begin(self, free_space: Integers) -> None:
        self.fresh, self._stale = self._store.eoa, free_space

    def end(self, free_space: Integers, *, compare: bool) -> None:
        """Collective if there is data, or with `compare`. Own writes may follow at once."""
        try:
            # HDF5 does not fill a contiguous dataset, so what it took from a hole is zeroed here.
            for start, stop in holes.without(self._stale, free_space).tolist():
                zeros = np.zeros(min(stop - start, _GATHERED_BYTES), np.uint8)
                for addr in range(start, stop, len(zeros)):
                    self.write([vfd.Vector([addr], min(len(zeros), stop - addr), zeros)], wait=True)
            if self._waiting or compare:
                self.settle()
        finally:
            self.fresh, self._stale = vfd.MAX_ADDRESS, holes.NOTHING

    @property
    def may_reuse_space(self) -> bool:
        return bool(len(self._stale))

    def write(self, request: Sequence[vfd.Pieces], *, wait: bool) -> None:
        """With `wait`, the data may gather until `end`."""
        overlay = self._store.overlay
        for pieces in request:
            data = pieces.contiguous()
            data = pieces.pack() if data is None else data
            if pieces.start >= self.fresh and not data.max():
                self._steps.team.record(pieces.start, len(data))
                continue
            if pieces.start < self.fresh:
                for vector in vfd.Vector.batches([pieces]):
                    written = holes.extents(vector.addrs, vector.sizes)
                    self._stale = holes.without(self._stale, written)
                    for start, stop in written.tolist() if overlay else ():
                        overlay.evict(start, stop)
            self._steps.team.record(pieces.start, len(data), zlib.crc32(data.data))
            self.fresh = max(self.fresh, pieces.stop)
            self._waiting_bytes += len(data)
            waits = wait and self._waiting_bytes < _GATHERED_BYTES
            self._waiting.append(pieces.over(data.copy() if waits else data))
            if not waits:
                self.settle()

    def before_reading(self, start: int, stop: int) -> None:
        if self._waiting and any(p.start < stop and start < p.stop for p in self._waiting):
            self._store.attempt(self.settle)

    def settle(self) -> None:
        """Collective."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        self._steps.barrier("storing data that all ranks give")
        with self._steps.together("the end of storing data that all ranks give"):
            if self._steps.team.rank == 0:
                write_in_order(self._store.file, waiting)
