"""What a case runs with, and the list of cases."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import vfd

from ._storage import stored_bytes

F = TypeVar("F", bound=Callable[..., None])

# Puts bytes where a read-only driver finds them, and returns the path to open.
Plant = Callable[[str, bytes], str]


@dataclass(frozen=True)
class Case:
    name: str
    body: Callable[..., None]
    arguments: tuple[Any, ...]
    needs: tuple[str, ...]
    # Whether it runs once in each transfer mode, and the fewest ranks that it makes sense on.
    transfers: bool
    ranks: int


CASES: list[Case] = []


def case(
    name: str,
    *choices: Iterable[Any],
    needs: str = "writable",
    transfers: bool = True,
    ranks: int = 0,
) -> Callable[[F], F]:
    """Add a case for each combination of `choices`, which are passed after the trial."""

    def add(body: F) -> F:
        for arguments in itertools.product(*choices):
            label = " ".join([name, *map(str, arguments)])
            CASES.append(Case(label, body, arguments, tuple(needs.split()), transfers, ranks))
        return body

    return add


@dataclass
class Trial:
    """One case on one rank. Its checks are collective, so that all ranks fail together."""

    driver: vfd.Driver
    comm: Any
    folder: Path
    transfer: vfd.Transfer
    plant: Plant | None = None

    def __post_init__(self) -> None:
        self.rank: int = 0 if self.comm is None else self.comm.rank
        self.size: int = 1 if self.comm is None else self.comm.size
        self.path = str(self.folder / "trial.bin")
        self.how: dict[str, Any] = {"transfer": self.transfer}
        self.collective = self.transfer is not vfd.Transfer.INDEPENDENT

    def open(self, mode: str, **keywords: Any) -> vfd.File:
        keywords = {"driver": self.driver, "comm": self.comm} | keywords
        return vfd.open(keywords.pop("path", self.path), mode, **keywords)

    def create(self, size: int) -> vfd.File:
        file = self.open("w")
        file.allocate(size)
        return file

    def seed(self, content: Any) -> None:
        """Make the file, from rank 0."""
        data = bytes(content)
        if self.driver.capabilities.writable:
            with self.create(len(data)) as file:
                file.write(0, data if self.rank == 0 else b"")
        elif self.plant:
            self.path = self.gather(self.plant(self.path, data) if self.rank == 0 else "")[0]
        else:
            if self.rank == 0:
                Path(self.path).write_bytes(data)
            self.barrier()

    def barrier(self) -> None:
        if self.comm is not None:
            vfd.Team.poll(self.comm.Ibarrier().Test)

    def gather(self, value: Any) -> list[Any]:
        self.barrier()
        return [value] if self.comm is None else list(self.comm.allgather(value))

    def check(self, holds: object, problem: str) -> None:
        problems = self.gather(None if holds else problem)
        for rank, found in enumerate(problems):
            if found is not None:
                raise AssertionError(f"on rank {rank}: {found}")

    def equal(self, got: Any, expected: Any, what: str) -> None:
        if not isinstance(expected, bytes | bytearray | np.ndarray):
            self.check(got == expected, f"{what} is {got!r}, not {expected!r}")
            return
        ours, theirs = _bytes(got), _bytes(expected)
        if len(ours) != len(theirs):
            self.check(False, f"{what} has {len(ours)} bytes, not {len(theirs)}")
        elif len(wrong := np.flatnonzero(ours != theirs)):
            at = wrong[0]
            text = f"{len(wrong)} bytes differ, first at {at}: {ours[at]} in place of {theirs[at]}"
            self.check(False, f"{what}: {text}")
        else:
            self.check(True, "")

    def holds(self, file: vfd.File, model: Any) -> None:
        """After a barrier and nothing else, the whole file is the model."""
        self.barrier()
        self.equal(file.read(0, file.eoa), _bytes(model), "the file")

    def stored(self, model: Any) -> None:
        """The closed file is the model, also by a way round the driver where we know one."""
        with self.open("r") as file:
            self.holds(file, model)
        found = stored_bytes(self.driver, self.path)
        self.equal(_bytes(model) if found is None else found, _bytes(model), "the storage")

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
        self.check(right, f"expected {kind and kind.__name__} {attributes or ''}, got {error!r}")


def _bytes(data: Any) -> NDArray[np.uint8]:
    return np.frombuffer(data.tobytes() if isinstance(data, np.ndarray) else data, np.uint8)


def noise(size: int, seed: int = 0) -> NDArray[np.uint8]:
    """Bytes that are the same on every rank, and never 0 or 0xFF."""
    return np.random.default_rng(seed).integers(1, 255, size, np.uint8)
