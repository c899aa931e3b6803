"""An open set: requests are routed to the concentrators, and the config is kept true."""

from __future__ import annotations

import itertools
import os
import secrets
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import vfd
import vfd.kit

from ..posix import sync_path
from . import damage
from . import stub as stubs
from .concentrator import Concentrator, Operation, RemoteRequest, perform
from .config import Config
from .geometry import Request, Routed
from .stub import Stub
from .subfiles import Subfiles

# How many portions of one call are under way at once.
_IN_FLIGHT = 4


class SubfilingHandle(vfd.Handle):
    def __init__(
        self,
        request: vfd.OpenRequest,
        stub: Stub,
        config: Config,
        ranks: list[int],
        workers: int,
        tuning: vfd.kit.Tuning,
    ) -> None:
        self._tuning = tuning
        self._team, self._geometry = request.team, config.geometry
        self._config = replace(config, identity=config.identity or secrets.token_hex(8))
        self._ranks, self._writable = ranks[: config.geometry.count], request.mode != "r"
        self._stub_path, self._synced = stub.path, False
        self._numbers = itertools.count()
        self._owners = [self._ranks[i % len(self._ranks)] for i in range(config.geometry.count)]
        team, owned = self._team, range(0)
        if team.rank in self._ranks:
            owned = range(self._ranks.index(team.rank), config.geometry.count, len(self._ranks))
        self._own = Subfiles(config, owned, tuning, writable=self._writable, locked=request.locked)
        with ExitStack() as cleanup:
            cleanup.callback(self._own.close)
            if request.mode in ("w", "x"):
                self._create()
            else:
                self._reopen(stub)
            if team.comm is not None and team.size > 1:
                self._comm = team.comm.Dup()
                cleanup.callback(self._comm.Free)
                with team.step("subfiling: the threads"):
                    if owned:
                        cleanup.callback(Concentrator(self._comm, self._own, workers).stop)
            self._cleanup = cleanup.pop_all()

    def _create(self) -> None:
        """The stub leads to the config, and that to the subfiles, wherever a writer is killed."""

        def begin() -> int:
            stubs.save(self._stub_path, self._config)
            self._save()
            return self._permissions()

        permissions = self._team.from_first("subfiling: the config", begin)
        with self._team.step("subfiling: creating"):
            self._own.create(permissions)
            self._own.open(0)

    def _reopen(self, stub: Stub) -> None:
        least = damage.promised_size(stub, self._config)
        with self._team.step("subfiling: opening"):
            self._own.open(least)
        found = self._surveys()
        with self._team.step("subfiling: checking"):
            if self._team.rank == 0:
                self._check(stub, found)
        self._config = replace(self._config, size=least, marks=None)
        with self._team.step("subfiling: taking over"):
            if self._team.rank == 0 and self._writable:
                self._config = replace(
                    self._config, stub_path=stub.path, concentrators=len(self._ranks)
                )
                self._save()
                stubs.save(stub.path, self._config)

    def _check(self, stub: Stub, found: list[damage.Survey]) -> None:
        try:
            damage.check(stub, self._config, found)
        except vfd.DamagedError:
            # Readers take no lock, so a writer may have begun since the config was read.
            now = Config.load(self._config.path)
            if (now.size, now.marks) == (self._config.size, self._config.marks):
                raise

    def _surveys(self) -> list[damage.Survey]:
        """Every subfile's size and mark, on rank 0."""
        with self._team.step("subfiling: surveying"):
            mine = self._own.surveys()
        parts = [mine] if self._team.comm is None else self._team.comm.gather(mine) or []
        return [survey for _, survey in sorted(item for part in parts for item in part.items())]

    def _permissions(self) -> int:
        return os.stat(self._stub_path).st_mode & 0o666

    def _save(self) -> None:
        self._config.save(self._permissions(), sync=self._synced)

    def _record(self, size: int, marks: tuple[int, ...] | None = None) -> None:
        with self._team.step("subfiling: recording the size"):
            config = replace(self._config, size=size, marks=marks)
            if self._team.rank == 0 and config != self._config:
                config.save(self._permissions(), sync=self._synced)
        self._config = config

    # Transfers

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        if place := self._own_place(addr, len(buffer)):
            self._own.read_one(*place, buffer)
        else:
            self.read_vector(vfd.Vector([addr], len(buffer), buffer), context)
        return len(buffer)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        if place := self._own_place(addr, len(data)):
            self._own.write_one(*place, data)
        else:
            self.write_vector(vfd.Vector([addr], len(data), data), context)
        return len(data)

    def _own_place(self, addr: int, size: int) -> tuple[int, int] | None:
        """Where a piece lies, if that is within one stripe of this rank's own subfiles."""
        subfile, offset = self._geometry.place(addr)
        inside = addr % self._geometry.stripe_size + size <= self._geometry.stripe_size
        return (subfile, offset) if inside and self._owners[subfile] == self._team.rank else None

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def write_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.write_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._transfer("read", request, context)

    def write_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        self._transfer("write", request, context)

    def _transfer(self, operation: Operation, request: Request, context: vfd.Context) -> None:
        def move(pieces: Request) -> None:
            self._ask(operation, map(self._by_rank, self._geometry.route(pieces, self._tuning)))

        team, tuning = self._team, self._tuning
        together = context.transfer is vfd.Transfer.COLLECTIVE and team.size > 1
        if together and team.largest("subfiling: choosing a method", tuning.is_fine(request))[0]:
            # Sent one rank at a time, fine pieces would each be sieved over the others' bytes.
            stripes = self._geometry.stripe_size, self._owners
            reading = operation == "read"
            vfd.kit.exchange(team, request, move, reading=reading, tuning=tuning, stripes=stripes)
        else:
            move(request)

    def size(self) -> int:
        return self._ask("reach", [{rank: {} for rank in self._ranks}])

    def _by_rank(self, routed: Routed) -> dict[int, Routed]:
        by_rank: dict[int, Routed] = {}
        for subfile, request in routed.items():
            by_rank.setdefault(self._owners[subfile], {})[subfile] = request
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
                own = shares.pop(self._team.rank, None)
                under_way.append([])
                for rank, routed in shares.items():
                    number, inline = next(self._numbers), self._tuning.max_inline_data
                    under_way[-1].append(
                        RemoteRequest(self._comm, rank, number, operation, routed, inline)
                    )
                if own is not None:
                    answers.append(perform(self._own, operation, own))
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
        self._record(min(size, self._config.size or 0))
        with self._team.step("subfiling: resizing"):
            self._own.resize(size, shrink=True)

    def flush(self, sync: bool) -> None:
        self._synced |= sync
        self._record(self._settle(sync))
        if sync and self._team.rank == 0:
            for path in (self._config.path, self._stub_path):
                sync_path(path)
                sync_path(os.path.dirname(path))

    def _settle(self, sync: bool) -> int:
        """Grow every subfile to its share, so that from now on a short one is a damaged one."""
        with self._team.step("subfiling: measuring"):
            reach = self._own.reach()
        (size,) = self._team.largest("subfiling: the size", reach)
        with self._team.step("subfiling: settling"):
            self._own.resize(size, shrink=False)
            if sync:
                self._own.sync()
        return size

    def close(self) -> None:
        with self._cleanup:
            self._team.barrier("subfiling: closing")
            if self._writable:
                size = self._settle(sync=False)
                self._record(size, tuple(survey.mark for survey in self._surveys()))
