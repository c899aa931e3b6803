"""A set of addresses that forgets everything rather than grow without bound."""

from bisect import bisect_left, bisect_right

_MOST_EDGES = 1 << 16


class Ranges:
    def __init__(self) -> None:
        self._edges: list[int] = []  # The start and stop of each range, in order.

    def covers(self, start: int, stop: int) -> bool:
        place = bisect_right(self._edges, start)
        return place % 2 == 1 and stop <= self._edges[place]

    def add(self, start: int, stop: int) -> None:
        if len(self._edges) > _MOST_EDGES:
            self._edges.clear()
        first, end = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        # An edge that falls within a range, or touches one, is swallowed by it.
        self._edges[first:end] = [start] * (first % 2 == 0) + [stop] * (end % 2 == 0)

    def clear(self) -> None:
        self._edges.clear()
