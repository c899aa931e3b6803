"""The vector and selection calls of any handle on one ordinary file."""

import threading
from collections.abc import Sequence

import vfd

from . import _rules, _sieve
from ._exchange import exchange
from ._rules import Request


class SievedHandle(_sieve.Storage):
    """Sieves through its own `read` and `write`, after an exchange if that pays.

    A subclass takes `writing` around each of its writes, since a sieve rewrites the gaps.
    """

    def __init__(self, request: vfd.OpenRequest) -> None:
        self.team, self.locked = request.team, request.locked
        self.writing = threading.RLock()

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def write_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.write_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._route(request, context, reading=True)

    def write_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._route(request, context, reading=False)

    def _route(self, request: Request, context: vfd.Context, *, reading: bool) -> None:
        if context.transfer is not vfd.Transfer.COLLECTIVE or self.team.size == 1:
            self.alone(request, reading=reading)
            return
        exchanged, fine, merged = self.team.largest(
            "choosing a method",
            _rules.worth_exchanging(request, reading=reading),
            _rules.is_fine(request),
            _rules.worth_merging(request, self.team.size),
        )
        if exchanged:
            self.exchange(request, reading=reading)
        elif merged and not fine:
            self.merge(request, reading=reading)
        else:
            self.alone(request, reading=reading)

    def exchange(self, request: Request, *, reading: bool) -> None:
        exchange(self.team, request, self._read if reading else self._own, reading=reading)

    def merge(self, request: Request, *, reading: bool) -> None:
        """A collective transfer of coarse pieces, for a back end that can merge those."""
        self.alone(request, reading=reading)

    def alone(self, request: Request, *, reading: bool) -> None:
        if reading:
            self._read(request)
            return
        with self.writing:
            _sieve.write(self, request, owner=self.locked and self.team.size == 1)

    def _read(self, request: Request) -> None:
        _sieve.read(self, request)

    def _own(self, request: Request) -> None:
        """Write what all ranks sent for the addresses that this one owns."""
        with self.writing:
            _sieve.write(self, request, owner=self.locked, overlaps=True)
