"""Every choice between methods, and the threshold that decides it.

`benchmarks/thresholds.py` measures both sides of each; docs/performance.md gives the results.
"""

from collections.abc import Sequence

import vfd

Request = Sequence[vfd.Pieces]

# The stretch of the file that a sieve holds at once.
WINDOW = 1 << 20
# Passing over this many unwanted bytes costs as much as one more system call.
GAP = 8 << 10
# From this size on, a piece goes straight between the file and the caller's memory.
LARGE = 32 << 10
# Fewer pieces than this do not repay setting up a window.
FEW = 12
# From this many far-apart pieces on, each smaller than a page, one system call reads a batch.
BATCH = 128
_PAGE = 4 << 10
# Below this size, collective pieces are exchanged between the ranks.
FINE = 32 << 10
# A collective read is exchanged once a rank's own sieve would read this many times its bytes.
SPREAD = 3
# From this size on, collective pieces gain nothing from MPI-IO's merging.
WHOLE = 1 << 20
# Nor do fewer than this many over all ranks.
CROWD = 64
# A request goes stripe by stripe, and stays symbolic, while it crosses this many stripes
# and one more for so many pieces.
CROSSINGS = 2
PIECES_PER_STRIPE = 512


def bounds(request: Request) -> tuple[int, int]:
    return min(pieces.start for pieces in request), max(pieces.stop for pieces in request)


def totals(request: Request) -> tuple[int, int]:
    """The number of pieces, and of bytes."""
    return sum(pieces.count for pieces in request), sum(pieces.nbytes for pieces in request)


def worth_sieving(request: Request) -> bool:
    (start, stop), (count, nbytes) = bounds(request), totals(request)
    return count >= FEW and nbytes < count * LARGE and stop - start - nbytes <= count * GAP


def worth_batching(vector: vfd.Vector) -> bool:
    return vector.count >= BATCH and int(vector.sizes.max()) < _PAGE


def is_fine(request: Request) -> bool:
    count, nbytes = totals(request)
    return count >= FEW and nbytes < count * FINE


def worth_exchanging(request: Request, *, reading: bool) -> bool:
    if not is_fine(request):
        return False
    start, stop = bounds(request)
    return not reading or stop - start >= SPREAD * totals(request)[1]


def worth_merging(request: Request, ranks: int) -> bool:
    count, nbytes = totals(request)
    return count * ranks >= CROWD and nbytes < count * WHOLE


def stays_symbolic(request: Request, stripe_size: int) -> bool:
    start, stop = bounds(request)
    crossings = (stop - 1) // stripe_size - start // stripe_size
    return crossings <= CROSSINGS + totals(request)[0] // PIECES_PER_STRIPE
