"""Which subfile holds an address, and where."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import vfd
import vfd.kit

# Far above real use, so that only a mistake is refused.
MOST_SUBFILES = 1 << 18
LARGEST_STRIPE = 1 << 44

# A bound on the stripes that one portion of a request is cut into.
_STRIPES_AT_ONCE = 1 << 16

# A request that crosses no more stripes than this is always cut stripe by stripe.
_FEW_STRIPES = 2

Request = Sequence[vfd.Pieces]
# For each subfile, pieces at their offsets in it.
Routed = dict[int, list[vfd.Pieces]]


@dataclass(frozen=True)
class Geometry:
    stripe_size: int
    count: int

    def place(self, addr: int) -> tuple[int, int]:
        """The subfile of an address, and the offset in it."""
        stripe, within = divmod(addr, self.stripe_size)
        row, subfile = divmod(stripe, self.count)
        return subfile, row * self.stripe_size + within

    def share(self, size: int, subfile: int) -> int:
        """How many bytes of a logical file of `size` this subfile holds."""
        rows, rest = divmod(size, self.stripe_size * self.count)
        last = min(max(rest - subfile * self.stripe_size, 0), self.stripe_size)
        return rows * self.stripe_size + last

    def reach(self, subfile: int, size: int) -> int:
        """One past the last logical address that a subfile of `size` bytes holds."""
        row, within = divmod(size - 1, self.stripe_size)
        return (row * self.count + subfile) * self.stripe_size + within + 1 if size else 0

    def route(self, request: Request, tuning: vfd.kit.Tuning) -> Iterator[Routed]:
        """A request in portions that each fit in a message."""
        budget = tuning.message_size
        if self.count == 1:
            yield from ({0: list(portion)} for portion in vfd.kit.portions(request, budget))
            return
        for portion in vfd.kit.portions(request, min(budget, self.stripe_size * _STRIPES_AT_ONCE)):
            (start, stop), (count, _) = vfd.kit.bounds(portion), vfd.kit.totals(portion)
            crossed = (stop - 1) // self.stripe_size - start // self.stripe_size
            if crossed <= _FEW_STRIPES + count // tuning.pieces_per_stripe:
                yield self._stripe_by_stripe(portion)
            else:
                yield from map(self._all_at_once, vfd.Vector.batches(portion))

    def _stripe_by_stripe(self, request: Request) -> Routed:
        routed: Routed = defaultdict(list)
        for stripe in vfd.kit.windows(request, self.stripe_size):
            subfile, offset = self.place(stripe[0].start)
            routed[subfile] += [pieces.shifted(offset - stripe[0].start) for pieces in stripe]
        return routed

    def _all_at_once(self, vector: vfd.Vector) -> Routed:
        vector = vector.split(self.stripe_size)
        stripes, within = np.divmod(vector.addrs, self.stripe_size)
        rows, subfiles = np.divmod(stripes, self.count)
        order = np.argsort(subfiles.astype(np.min_scalar_type(self.count)), kind="stable")
        vector = vector.at(rows * self.stripe_size + within)[order]
        counts = np.bincount(subfiles)
        ends = np.cumsum(counts)
        return {i: [vector[ends[i] - counts[i] : ends[i]]] for i in np.flatnonzero(counts).tolist()}
