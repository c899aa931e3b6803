"""What a case runs with."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

import vfd

from ._report import Calls, Recorded, as_bytes, difference

T = TypeVar("T")

# Puts bytes where a read-only driver finds them, and returns the path to open.
Plant = Callable[[str, bytes], str]
# Returns the bytes of a closed file, without using the driver.
StoredBytes = Callable[[str], bytes]


class Failure(AssertionError):
    """A check has failed. Its text says all that a traceback would."""


@dataclass
class Trial:
    """One case on one rank. Its checks are collective, so that all ranks fail together."""

    driver: vfd.Driver
    comm: Any
    folder: Path
    transfer: vfd.Transfer
    plant: Plant | None = None
    stored_bytes: StoredBytes | None = None
    calls: Calls = field(default_factory=Calls)

    def __post_init__(self) -> None:
        self.rank: int = 0 if self.comm is None else self.comm.rank
        self.size: int = 1 if self.comm is None else self.comm.size
        self.path = str(self.folder / "trial.bin")
        self.how: dict[str, Any] = {"transfer": self.transfer}
        self.collective = self.transfer is not vfd.Transfer.INDEPENDENT

    # Files

    def open(self, mode: str, **keywords: Any) -> vfd.File:
        path = os.fspath(keywords.pop("path", self.path))
        shown = {key: value for key, value in keywords.items() if key not in ("driver", "comm")}
        self.calls.add("vfd.open", path.removeprefix(f"{self.folder}{os.sep}"), mode, **shown)
        file = vfd.open(path, mode, **{"driver": self.driver, "comm": self.comm} | keywords)
        return cast(vfd.File, Recorded(file, self.calls))

    def create(self, size: int, **keywords: Any) -> vfd.File:
        file = self.open("w", **keywords)
        file.allocate(size)
        return file

    def seed(self, content: Any) -> None:
        """Make the file, from rank 0."""
        data = bytes(content)
        if self.driver.capabilities.writable:
            with self.create(len(data)) as file:
                file.write(0, data if self.rank == 0 else b"")
        elif plant := self.plant:
            self.path = self.from_first(lambda: plant(self.path, data))
        else:
            self.from_first(lambda: Path(self.path).write_bytes(data))

    def exists(self) -> bool:
        return vfd.access(self.path, driver=self.driver, comm=self.comm).exists

    def delete(self) -> None:
        self.calls.add("vfd.delete", self.path.removeprefix(f"{self.folder}{os.sep}"))
        vfd.delete(self.path, driver=self.driver, comm=self.comm)

    def listing(self) -> set[Path]:
        """Everything in the case's folder, at any depth."""
        return set(self.folder.rglob("*"))

    # Ranks

    def barrier(self) -> None:
        if self.comm is not None:
            vfd.Team.poll(self.comm.Ibarrier().Test)

    def gather(self, value: Any) -> list[Any]:
        self.barrier()
        return [value] if self.comm is None else list(self.comm.allgather(value))

    def from_first(self, work: Callable[[], T]) -> T:
        return cast(T, self.gather(work() if self.rank == 0 else None)[0])

    # Checks

    def check(self, holds: object, problem: str | None) -> None:
        where = f"on rank {self.rank}, " if self.size > 1 else ""
        for found in self.gather(None if holds else f"{where}{problem}\n{self.calls}"):
            if found is not None:
                raise Failure(found)

    def equal(self, got: Any, expected: Any, what: str, start: int = 0) -> None:
        problem = difference(got, expected, what, start)
        self.check(problem is None, problem)

    def holds(self, file: vfd.File, model: Any) -> None:
        """After a barrier and nothing else, the whole file is the model."""
        self.barrier()
        self.equal(file.read(0, file.eoa), as_bytes(model), "the file")

    def reopens_as(self, model: Any) -> None:
        with self.open("r") as file:
            self.holds(file, model)

    def stored(self, model: Any) -> None:
        """The closed file is the model, also by a way round the driver if there is one."""
        self.reopens_as(model)
        if self.stored_bytes is not None:
            self.calls.add("stored_bytes", os.path.basename(self.path))
            self.equal(self.stored_bytes(self.path), as_bytes(model), "the storage")

    @contextmanager
    def raises(self, kind: type[BaseException] | None, **attributes: object) -> Iterator[None]:
        """The block raises that, with those attributes; or with None, nothing."""
        error = None
        try:
            yield
        except Exception as caught:
            error = caught
        right = isinstance(error, kind or type(None))
        right &= all(getattr(error, key, None) == value for key, value in attributes.items())
        wanted = (kind.__name__ if kind else "no error") + f" with {attributes}" * bool(attributes)
        self.check(right, f"expected {wanted}, got {'no error' if error is None else repr(error)}")


def noise(size: int, seed: int = 0) -> NDArray[np.uint8]:
    """Bytes that are the same on every rank, and never 0 or 0xFF."""
    return np.random.default_rng(seed).integers(1, 255, size, np.uint8)
