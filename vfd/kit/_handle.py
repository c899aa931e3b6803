"""The base class that gives a four-method handle the sieve and the exchange."""

from __future__ import annotations

import socket
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import Any, Self

from vfd import Context, Handle, OpenRequest, Pieces, Team, Transfer, Vector
from vfd._ranks import fork
from vfd._request.pieces import bounds
from vfd.kit import _halves
from vfd.kit._exchange import exchange
from vfd.kit._mounts import caching_file_system, is_on_local_disk
from vfd.kit._ranges import Request, totals
from vfd.kit._sieve import Sieve
from vfd.kit._tuning import DEFAULT, Tuning

_HOST = zlib.crc32(socket.gethostname().encode())
# Across hosts every byte that is read crosses the network, so little waste is put up with.
_SPREAD_ACROSS_HOSTS = 1.25


class _Setup:
    """What a `SievedHandle` knows. It is kept apart so that a subclass's names cannot clash."""

    def __init__(self) -> None:
        self.team, self.tuning = Team(), DEFAULT
        self.path, self.locked = "", False
        self.writing = fork.thread_lock()

    @cached_property
    def may_rewrite_gaps(self) -> bool:
        """Whether other jobs are kept out, and what is read from a gap is sure to be current."""
        return self.locked and not caching_file_system(self.path)

    @cached_property
    def is_local(self) -> bool:
        return is_on_local_disk(self.path)


class SievedHandle(Handle):
    """A handle that moves many small pieces in few calls. Subclass it in place of `vfd.Handle`.

    Write the same four methods: `read`, `write`, `size` and `truncate`. Pieces that lie close
    together are then *sieved*: one call moves a window of the file, and numpy copies the pieces.

    Parameters
    ----------
    request : vfd.OpenRequest, optional
        What the driver's `open` was given. With it, ranks exchange the fine pieces of a
        collective transfer, so that each moves one stretch of the file. And if the framework's
        lock keeps other writers out, a write may read a window, patch it, and write it back.
        Without it, or if `__init__` is never called, reads are sieved and writes join
        neighbouring pieces.
    tuning : Tuning, optional

    Examples
    --------
    >>> class Mine(vfd.kit.SievedHandle):
    ...     def __init__(self, request):
    ...         super().__init__(request)
    ...         self.fd = os.open(request.path, FLAGS[request.mode])
    ...     def read(self, addr, buffer, context):
    ...         return os.preadv(self.fd, [buffer], addr)
    ...     def write(self, addr, data, context):
    ...         return os.pwrite(self.fd, data, addr)
    ...     def size(self):
    ...         return os.fstat(self.fd).st_size
    ...     def truncate(self, size):
    ...         os.ftruncate(self.fd, size)
    """

    __setup: _Setup

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        handle = super().__new__(cls)
        object.__setattr__(handle, "_SievedHandle__setup", _Setup())
        return handle

    def __init__(self, request: OpenRequest | None = None, tuning: Tuning | None = None) -> None:
        self.__setup.tuning = tuning or DEFAULT
        if request is not None:
            self.__setup.team = request.team
            self.__setup.path, self.__setup.locked = request.path, request.locked

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Make writes and truncation wait while another thread rewrites a window."""
        super().__init_subclass__(**keywords)

        def in_turn(method: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(method)
            def locked(self: SievedHandle, *arguments: Any, **keywords: Any) -> Any:
                with self.__setup.writing:
                    return method(self, *arguments, **keywords)

            vars(locked)["takes_turns"] = locked
            return locked

        for name in ("write", "truncate"):
            method = getattr(cls, name)
            # `wraps` copies attributes, so the flag names the very function that takes the lock.
            if getattr(method, "takes_turns", None) is not method:
                setattr(cls, name, in_turn(method))

    def descriptor(self) -> int | None:
        """Override this to return a file descriptor whose bytes are exactly the handle's.

        Pieces that are too far apart to sieve then bypass `read` and `write`, and take less time.
        So does half of a large request in one process, which a second thread sieves.
        """
        return None

    def merge(self, request: Sequence[Pieces], context: Context, *, reading: bool) -> bool:
        """Collective: override this if the storage has a collective call of its own.

        It is offered the transfers whose pieces are many, but too large to exchange.

        Parameters
        ----------
        request : sequence of vfd.Pieces
            This rank's pieces. It may be empty.
        context : vfd.Context
        reading : bool

        Returns
        -------
        bool
            Whether this rank's pieces were moved. If not, it moves them by itself.
        """
        return False

    def read_vector(self, request: Vector, context: Context) -> None:
        self.__transfer([request] if request.count else [], context, reading=True)

    def write_vector(self, request: Vector, context: Context) -> None:
        self.__transfer([request] if request.count else [], context, reading=False)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.__transfer(request, context, reading=True)

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self.__transfer(request, context, reading=False)

    def __transfer(self, request: Request, context: Context, *, reading: bool) -> None:
        setup, team = self.__setup, self.__setup.team
        if context.transfer is not Transfer.COLLECTIVE or team.size == 1:
            self.__sieve(request, context, reading=reading, sole_writer=team.size == 1)
            return
        # An aggregator's gaps may be those that another rank's child is writing.
        with nullcontext(True) if reading else fork.as_sole_writer(context) as is_sole:
            method, all_sole = _collective_method(setup, request, reading, is_sole)
            if method == "exchange":
                move = partial(self.__sieve, context=context, reading=reading, sole_writer=all_sole)
                exchange(team, request, move, reading=reading, tuning=setup.tuning)
            elif method == "alone" or not self.merge(request, context, reading=reading):
                self.__sieve(request, context, reading=reading, sole_writer=False)

    def __sieve(
        self, request: Request, context: Context, *, reading: bool, sole_writer: bool
    ) -> None:
        if context.transfer is not Transfer.INDEPENDENT:
            # The ranks make different numbers of calls from here on.
            context = replace(context, transfer=Transfer.INDEPENDENT)
        setup = self.__setup
        sieve = Sieve(self, self.descriptor(), setup.tuning, context)

        def move(how: Callable[[Sieve, Request], None]) -> None:
            # With several ranks, the cores are taken.
            if setup.team.size == 1 and _halves.suits(sieve, request):
                _halves.move(sieve, request, how, reading=reading)
            else:
                how(sieve, request)

        if reading:
            move(Sieve.read)
            return
        with setup.writing, fork.as_sole_writer(setup) as no_relative_writes:
            gaps = sole_writer and no_relative_writes and setup.may_rewrite_gaps
            move(partial(Sieve.write, rewrite_gaps=gaps))


def _collective_method(
    setup: _Setup, request: Request, reading: bool, is_sole: bool
) -> tuple[str, bool]:
    """Collective: "exchange", "merge" or "alone", and whether `is_sole` holds on all ranks."""
    team, tuning = setup.team, setup.tuning
    count, nbytes = totals(request)
    start, stop = bounds(request) if request else (0, 0)
    # To a page cache, one more call costs less than sending such a piece to another rank. But
    # writers take turns at the file's lock, so small writes still gain by the exchange.
    best_alone = nbytes >= count * tuning.max_local_piece and setup.is_local
    is_fine = tuning.is_fine(request) and not (best_alone and reading)
    enough = count * team.size >= tuning.min_pieces_to_merge and not best_alone
    shared, fine, spread, slightly_spread, mergeable, highest_host, minus_lowest_host = (
        team.largest(
            "choosing a method",
            not is_sole,
            is_fine,
            is_fine and stop - start >= tuning.min_read_spread * nbytes,
            is_fine and stop - start >= _SPREAD_ACROSS_HOSTS * nbytes,
            enough and nbytes < count * tuning.max_merged_piece,
            _HOST,
            -_HOST,
        )
    )
    if not fine:
        return "merge" if mergeable else "alone", not shared
    wasteful = spread or (slightly_spread and highest_host != -minus_lowest_host)
    return "exchange" if wasteful or not reading else "alone", not shared
