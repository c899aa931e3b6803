"""Cutting a request by address, into stretches of bounded width or weight."""

from collections.abc import Iterator

import vfd

from ._rules import Request, bounds


def clip(request: Request, start: int, stop: int) -> list[vfd.Pieces]:
    return [inside for pieces in request for inside in pieces.within(start, stop)]


def windows(request: Request, width: int) -> Iterator[list[vfd.Pieces]]:
    """What lies in each aligned stretch of `width` addresses, passing over the empty ones."""
    waiting = sorted(request, key=lambda pieces: -pieces.start)
    begun: list[vfd.Pieces] = []
    stop = 0
    while waiting or begun:
        start = min(pieces.next_address(stop) for pieces in begun + waiting[-1:])
        stop = (start // width + 1) * width
        while waiting and waiting[-1].start < stop:
            begun.append(waiting.pop())
        yield clip(begun, start, stop)
        begun = [pieces for pieces in begun if pieces.stop > stop]


def weight(request: Request) -> int:
    """The bytes that it takes to send a request: its data, and the list of a vector's pieces."""
    return sum(p.nbytes + (16 * p.count if isinstance(p, vfd.Vector) else 0) for p in request)


def portions(request: Request, budget: int) -> Iterator[Request]:
    """Stretches in address order that each weigh at most `budget`, or are one byte wide."""
    if not request:
        return
    (start, stop), total = bounds(request), weight(request)
    if total <= budget or stop - start == 1:
        yield request
        return
    width = (stop - start) * budget // total
    # A power of two keeps the cuts on page boundaries.
    for window in windows(request, 1 << max(0, width.bit_length() - 1)):
        yield from portions(window, budget)
