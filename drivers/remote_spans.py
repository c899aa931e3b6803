"""Which bytes to fetch for a read: its own, the gaps not worth a request, and some ahead."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

import vfd

from .remote_sources import Span

Integers = NDArray[np.int64]

# A gap this narrow costs less than the headers of another request and its answer.
_NARROW = 4 << 10
# Pieces this small, such as a row's in each of its chunks, are not worth a request each. They are
# joined across wider gaps, if that adds few bytes in all.
_SMALL, _WIDE, _SPARE = 8 << 10, 256 << 10, 3 << 20
# Beyond this many requests for one window, the narrowest gaps are fetched too.
_MOST_SPANS = 256

# A lone read gets whole blocks, since metadata lies together.
_BLOCK = 64 << 10
# A read that starts this near to the end of an earlier one goes on with that scan.
_NEAR, _MOST_AHEAD, _SCANS = 128 << 10, 4 << 20, 8
# A file that fits the cache is fetched whole once it has cost a request for each so many bytes.
_WORTH_A_REQUEST, _FEWEST_REQUESTS = 3 << 20, 4


def covering(window: Sequence[vfd.Pieces]) -> tuple[list[Span], list[Span]]:
    """For the pieces in one window: spans with only narrow gaps, and the spans worth fetching."""
    found = [_bridged(v.addrs, v.addrs + v.sizes, _NARROW) for v in vfd.Vector.batches(window)]
    starts, stops = np.concatenate(found, axis=1)
    starts, stops = _bridged(starts, stops, _NARROW)
    gaps, widest = starts[1:] - stops[:-1], 0
    if (stops - starts).mean() <= _SMALL and gaps[gaps <= _WIDE].sum() <= _SPARE:
        widest = _WIDE
    elif len(starts) > _MOST_SPANS:
        widest = np.sort(gaps)[-_MOST_SPANS]
    return _listed(starts, stops), _listed(*_bridged(starts, stops, widest))


def _bridged(starts: Integers, stops: Integers, widest: int) -> tuple[Integers, Integers]:
    reach = np.maximum.accumulate(stops)  # The pieces of a read may overlap.
    cuts = np.flatnonzero(starts[1:] - reach[:-1] > widest)
    return starts[np.append(0, cuts + 1)], reach[np.append(cuts, -1)]


def _listed(starts: Integers, stops: Integers) -> list[Span]:
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch or overlap as one."""
    found: list[Span] = []
    for start, stop in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        else:
            found.append((start, stop))
    return found


class ReadAhead:
    """Widens what a read lacks, by what the earlier misses say of the next ones."""

    def __init__(self, size: int, fits: bool) -> None:
        self._size, self._fits = size, fits
        self._requests = 0
        self._scans: deque[Span] = deque(maxlen=_SCANS)

    def widened(self, lacking: list[Span]) -> list[Span]:
        # In a larger file, what is fetched on a guess would be dropped before it is used.
        if self._fits and self._requests >= max(_FEWEST_REQUESTS, self._size // _WORTH_A_REQUEST):
            return [(0, self._size)]
        self._requests += len(lacking)
        start, stop = lacking[0][0], lacking[-1][1]
        if stop - start > _MOST_AHEAD:
            return lacking
        first = start
        for scan in self._scans:
            if scan[0] < start and abs(start - scan[1]) <= _NEAR:
                first = scan[0]
                self._scans.remove(scan)
                break
        # As far ahead as the scan has come, so that at most half of it is wasted.
        end = stop + min(start - first, _MOST_AHEAD)
        if len(lacking) == 1:
            lacking, end = [(start - start % _BLOCK, stop)], end + -end % _BLOCK
        end = min(end, self._size)
        self._scans.append((first, end))
        return joined([*lacking, (stop, end)])
