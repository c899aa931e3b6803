"""Measuring a request, and cutting it by address."""

from collections.abc import Iterator, Sequence

from vfd import Pieces, Vector
from vfd._request.pieces import bounds
from vfd._request.windows import windows

Request = Sequence[Pieces]


def totals(request: Request) -> tuple[int, int]:
    """The number of pieces in a request, and the number of bytes.

    Parameters
    ----------
    request : sequence of vfd.Pieces
    """
    return sum(pieces.count for pieces in request), sum(pieces.nbytes for pieces in request)


def message_size(request: Request) -> int:
    """The bytes that it takes to send a request: its data, and the list of a vector's pieces."""
    return sum(p.nbytes + (16 * p.count if isinstance(p, Vector) else 0) for p in request)


def portions(request: Request, budget: int) -> Iterator[Request]:
    """Cut a request into parts that each fit in a message, and yield them in address order.

    Parameters
    ----------
    request : sequence of vfd.Pieces
    budget : int
        The most bytes in a part, counting 16 for each listed piece of a vector. Only a part that
        is one byte wide can be larger.
    """
    if not request:
        return
    (start, stop), total = bounds(request), message_size(request)
    if total <= budget or stop - start == 1:
        yield request
        return
    width = (stop - start) * budget // total
    # A power of two keeps the cuts on page boundaries.
    for window in windows(request, 1 << max(0, width.bit_length() - 1)):
        yield from portions(window, budget)
