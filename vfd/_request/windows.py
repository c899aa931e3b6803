"""Cutting a request into windows of the file."""

from collections.abc import Iterator, Sequence

from vfd._request.pieces import Pieces, clip


def windows(request: Sequence[Pieces], width: int) -> Iterator[list[Pieces]]:
    """Cut a request at each multiple of `width`, and yield the parts that are not empty.

    Parameters
    ----------
    request : sequence of vfd.Pieces
    width : int
        The size of a window in bytes, such as that of a store's blocks.
    """
    waiting = sorted(request, key=lambda pieces: -pieces.start)
    begun: list[Pieces] = []
    stop = 0
    while waiting or begun:
        start = min(pieces.next_address(stop) for pieces in begun + waiting[-1:])
        stop = (start // width + 1) * width
        while waiting and waiting[-1].start < stop:
            begun.append(waiting.pop())
        yield clip(begun, start, stop)
        begun = [pieces for pieces in begun if pieces.stop > stop]
