"""An open set: requests are routed to the concentrators that own the subfiles."""

from __future__ import annotations

import io
import itertools
import mmap
import os
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from weakref import WeakSet

import vfd
import vfd.kit

from .concentrator import Concentrator, Operation, RemoteRequest, perform
from .direct import DirectAccess
from .draining import drain
from .opening import OpenSet
from .sets.geometry import Request, Routed
from .sets.hosts import this_host
from .subfiles import Subfiles

# How many portions of one call are under way at once.
_IN_FLIGHT = 4
# In place of a concentrator's rank: this rank does the I/O on another's subfile itself.
_DIRECT = -1
_CLOSED, _CHANGED = range(2)


class SubfilingHandle(vfd.Handle):
    notices_cuts = True

    def __init__(
        self,
        request: vfd.OpenRequest,
        opened: OpenSet,
        tuning: vfd.kit.Tuning,
        workers: int,
        direct: bool,
        drains: bool,
    ) -> None:
        self._team, self._tuning, self._drains = request.team, tuning, drains
        self._writable = request.mode != "r"
        self._ledger, self._own, self._owners = opened
        self._geometry = self._ledger.config.geometry
        self._numbers, self._is_inherited = itertools.count(), False
        self._flags = mmap.mmap(-1, 2)  # Forked children share these.
        _handles.add(self)
        self._direct: DirectAccess | None = None
        team = self._team
        with ExitStack() as cleanup:
            cleanup.callback(self._own.close)
            if team.comm is not None and team.size > 1:
                if direct:
                    self._direct = DirectAccess(team, self._ledger.config, self._own)
                    cleanup.callback(self._direct.subfiles.close)
                self._comm = team.comm.Dup()
                cleanup.callback(self._comm.Free)
                with team.step("subfiling: the threads"):
                    if self._own.paths:
                        cleanup.callback(Concentrator(self._comm, self._own, workers).stop)
            self._cleanup = cleanup.pop_all()

    def inherit(self) -> None:
        """In a forked child, which has no concentrator threads and cannot use MPI."""
        self._is_inherited = True
        self._own.after_fork()
        if self._direct:
            self._direct.after_fork()

    def _begin_change(self) -> None:
        """A closed set has recorded its sizes and checksums, so a write would damage it."""
        if self._is_inherited and self._flags[_CLOSED]:
            raise io.UnsupportedOperation("the process that opened the set has closed it")
        self._flags[_CHANGED] = 1

    # Transfers

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        index, offset = self._geometry.place(addr)
        if local := self._is_in_one_stripe(addr, len(buffer)) and self._at_hand(index):
            local.read_one(index, offset, buffer)
        else:
            self.read_vector(vfd.Vector([addr], len(buffer), buffer), vfd.Context())
        return len(buffer)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        self._begin_change()
        index, offset = self._geometry.place(addr)
        if local := self._is_in_one_stripe(addr, len(data)) and self._at_hand(index):
            local.write_one(index, offset, data)
        else:
            self.write_vector(vfd.Vector([addr], len(data), data), vfd.Context())
        return len(data)

    def _is_in_one_stripe(self, addr: int, size: int) -> bool:
        return addr % self._geometry.stripe_size + size <= self._geometry.stripe_size

    def _at_hand(self, index: int) -> Subfiles | None:
        """What gives this rank a subfile with no message, in an independent call."""
        if self._owners[index] == self._team.rank:
            return self._own
        return self._direct.subfiles if self._direct and self._direct.reaches(index) else None

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def write_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.write_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._transfer("read", request, context)

    def write_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._begin_change()
        self._transfer("write", request, context)

    def _transfer(self, operation: Operation, request: Request, context: vfd.Context) -> None:
        team, tuning = self._team, self._tuning
        together = context.transfer is vfd.Transfer.COLLECTIVE and team.size > 1
        direct = None if together else self._direct
        if direct and operation == "write":
            operation = "write exactly"  # Other ranks may be writing the gaps by themselves.

        def move(pieces: Request) -> None:
            portions = self._geometry.route(pieces, tuning)
            self._ask(operation, (self._by_rank(routed, direct) for routed in portions))

        if together and self._is_worth_exchanging(request):
            stripes = self._geometry.stripe_size, self._owners
            reading = operation == "read"
            vfd.kit.exchange(team, request, move, reading=reading, tuning=tuning, stripes=stripes)
        else:
            move(request)

    def _is_worth_exchanging(self, request: Request) -> bool:
        """Collective. Sent one rank at a time, fine pieces would be sieved over each other.

        Larger pieces that lie far apart are not sieved, so on one host they go straight.
        """
        tuning, (count, nbytes) = self._tuning, vfd.kit.totals(request)
        start, stop = vfd.kit.bounds(request) if request else (0, 0)
        apart = stop - start - nbytes > count * tuning.max_gap
        is_fine, straight = (
            tuning.is_fine(request),
            apart and nbytes >= count * tuning.max_local_piece,
        )
        host = zlib.crc32(this_host().encode())
        fine, needed, highest_host, minus_lowest_host = self._team.largest(
            "subfiling: choosing a method", is_fine, is_fine and not straight, host, -host
        )
        return bool(needed or (fine and highest_host != -minus_lowest_host))

    def size(self) -> int:
        return self._ask_all("reach")

    def content_tag(self) -> str | None:
        """A writer that comes later gives the stub a new stamp. One that is here now does not."""
        return str(self._ask_all("newest")) if self._ledger.config.is_open else None

    def _ask_all(self, operation: Operation) -> int:
        everything: Routed = {index: [] for index in range(self._geometry.count)}
        return self._ask(operation, [self._by_rank(everything, self._direct)])

    def _by_rank(self, routed: Routed, direct: DirectAccess | None) -> dict[int, Routed]:
        by_rank: dict[int, Routed] = {}
        for index, request in routed.items():
            rank = self._owners[index]
            if direct and rank != self._team.rank and direct.reaches(index):
                rank = _DIRECT
            by_rank.setdefault(rank, {})[index] = request
        return by_rank

    def _ask(self, operation: Operation, portions: Iterable[dict[int, Routed]]) -> int:
        """Send each concentrator its share of each portion. Returns the largest answer."""
        under_way: deque[list[RemoteRequest]] = deque()
        answers, failures = [0], []

        def collect() -> None:
            for sent in under_way.popleft():
                try:
                    answers.append(sent.result())
                except Exception as error:
                    failures.append(error)

        try:
            for shares in portions:
                own, direct = shares.pop(self._team.rank, None), shares.pop(_DIRECT, None)
                if shares and self._is_inherited:
                    raise io.UnsupportedOperation(
                        "a forked child cannot reach another rank's subfiles; open the file anew"
                    )
                under_way.append([])
                for rank, routed in shares.items():
                    number, inline = next(self._numbers), self._tuning.max_inline_data
                    under_way[-1].append(
                        RemoteRequest(self._comm, rank, number, operation, routed, inline)
                    )
                if own is not None:
                    answers.append(perform(self._own, operation, own))
                if direct is not None and self._direct:
                    answers.append(perform(self._direct.subfiles, operation, direct))
                if len(under_way) == _IN_FLIGHT:
                    collect()
                if failures:
                    break
        finally:
            # MPI may still be using the caller's memory, so even a failure waits for the rest.
            while under_way:
                collect()
        if failures:
            raise failures[0]
        return max(answers)

    # Collective calls: each concentrator sees to its own subfiles.

    def truncate(self, size: int) -> None:
        self._begin_change()
        if self._direct:
            self._direct.before_shrinking(size)
        self._ledger.before_shrinking(size)
        with self._team.step("subfiling: resizing"):
            self._own.resize(size)

    def flush(self, sync: bool) -> None:
        if sync and self._direct:  # A sync on another host does not cover this host's writes.
            self._direct.subfiles.sync_data()
        if not self._is_inherited:
            self._ledger.flush(sync)
        elif sync:
            self._own.sync_data()

    def close(self) -> None:
        self._flags[_CLOSED] = 1
        with self._cleanup:
            self._team.barrier("subfiling: closing")
            if self._writable:
                self._ledger.close(changed=bool(self._flags[_CHANGED]))
                if self._drains:
                    drain(self._team, self._ledger, list(self._own.paths.values()))


def _in_the_child() -> None:
    for handle in _handles:
        handle.inherit()


_handles = WeakSet[SubfilingHandle]()
os.register_at_fork(after_in_child=_in_the_child)
