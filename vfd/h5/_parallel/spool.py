"""Where a collective block keeps its copy of a rank's writes: in memory, then in a temporary file.

Ranks may make different numbers of writes, and may wait for each other between those. So a rank
that has written much cannot ask the others to come and exchange it.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TypeVar

T = TypeVar("T")


class Spool:
    def __init__(self, memory: int) -> None:
        self._memory, self._held = memory, 0
        self._file: IO[bytes] | None = None

    def has_room(self, size: int) -> bool:
        return self._held + size <= self._memory

    def keep(self, thing: T, size: int) -> Callable[[], T]:
        """Returns a function that gives `thing` back, until `clear`."""
        if not self.has_room(size):
            with suppress(OSError):  # With no room for a temporary file, memory has to do.
                return self._spill(thing)
        self._held += size
        return lambda: thing

    def _spill(self, thing: T) -> Callable[[], T]:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        position = file.seek(0, 2)
        pickle.dump(thing, file, pickle.HIGHEST_PROTOCOL)
        file.flush()

        def load() -> T:
            file.seek(position)
            found: T = pickle.load(file)
            return found

        return load

    def clear(self) -> None:
        file, self._file, self._held = self._file, None, 0
        if file is not None:
            with suppress(OSError):
                file.close()
