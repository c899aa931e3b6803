"""The state of a parallel file, and the collective steps that keep the ranks in it together."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import TypeVar

import vfd

from .._bridge.guard import state
from .._store.store import Store

T = TypeVar("T")


class Phase(Enum):
    """See the diagram at the head of this package."""

    OPENING = auto()
    SOUND = auto()
    FAILED = auto()
    DIVERGED = auto()
    CLOSED = auto()


class Steps:
    """A step also tells the other ranks of a write that has failed on this one."""

    def __init__(self, store: Store) -> None:
        self._store, self.team = store, store.file.team
        self._has_opened = False
        self.records = 0

    def opened(self) -> None:
        self._has_opened = True

    @property
    def phase(self) -> Phase:
        if self._store.file.closed:
            return Phase.CLOSED
        if self._store.failure is None:
            return Phase.SOUND if self._has_opened else Phase.OPENING
        diverged = isinstance(self._store.failure, vfd.MismatchError)
        return Phase.DIVERGED if diverged else Phase.FAILED

    def record(self, *facts: object) -> None:
        """Add to the digest."""
        self.records += 1
        self.team.record(zlib.crc32(repr(facts).encode()))

    @contextmanager
    def fatal(self) -> Iterator[None]:
        """An error in this block is on all ranks, and leaves the file fit only to be closed."""
        if self.phase in (Phase.DIVERGED, Phase.CLOSED):
            raise self._store.failure or ValueError("the file is closed")
        try:
            yield
        except Exception as error:
            self._store.fail(error)
            raise

    @contextmanager
    def together(self, name: str) -> Iterator[None]:
        """Run a block on all ranks, and then take a step."""
        with self.fatal(), self.team.step(name):
            self._store.require_sound()
            known = len(state.errors)
            try:
                yield
            finally:
                if len(state.errors) > known:  # The others get the cause, not h5py's words for it.
                    raise state.errors[known]

    def largest(self, name: str, *values: int) -> list[int]:
        """Take a step, and learn the largest of each value."""
        with self.fatal():
            if self._store.failure is not None:
                with self.team.step(name):
                    self._store.require_sound()
            return self.team.largest(name, *values)

    def barrier(self, name: str) -> None:
        self.largest(name)

    def gather(self, value: T) -> list[T]:
        """Every rank's value. Call it only after a step, which shows that all ranks are here."""
        assert self.team.comm is not None
        return self.team.comm.allgather(value)
