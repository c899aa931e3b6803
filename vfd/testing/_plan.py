"""Choosing the cases for a driver."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import vfd

from ._case import CASES, Case
from ._trial import Failure, Plant, StoredBytes, Trial

GROUPS = {
    "A": "vector reads",
    "B": "vector writes",
    "C": "selections",
    "D": "shapes and emptiness",
    "E": "the file's life",
    "F": "ranks together",
    "G": "random programs",
    "H": "large and scattered",
    "I": "buffers and contents",
    "J": "paths and neighbours",
    "K": "other processes",
    "L": "failing storage",
    "M": "leaks and threads",
    "N": "journals and HDF5",
}

for _module in (
    "vectors", "selections", "shapes", "life", "far", "options", "together", "programs",
    "scattered", "contents", "paths", "processes", "failures", "wrappers", "resources",
    "journal",
):  # fmt: skip
    import_module(f"._cases_{_module}", __package__)


@dataclass(frozen=True)
class Entry:
    """A case with all that it is run with. Calling it runs it on this rank."""

    name: str
    case: Case
    driver: vfd.Driver
    transfer: vfd.Transfer
    plant: Plant | None
    stored_bytes: StoredBytes | None

    def __call__(self, comm: Any, folder: Path) -> None:
        trial = Trial(self.driver, comm, folder, self.transfer, self.plant, self.stored_bytes)
        try:
            self.case.body(trial, *self.case.arguments)
        except Exception as error:
            if not isinstance(error, Failure):
                error.add_note(str(trial.calls))
            raise

    def lacking(self) -> str | None:
        """Why it must be skipped, if it must."""
        for need in self.case.needs:
            if need == "hypothesis":
                if not find_spec(need):
                    return "hypothesis is not installed: `pip install 'pyvfd[test]'`"
            elif need == "stored_bytes":
                if self.stored_bytes is None:
                    return "no way round the driver was given (stored_bytes, or --stored-bytes)"
            elif not getattr(self.driver.capabilities, need):
                return f"the driver lacks the capability {need!r}"
        return None


def plan(
    driver: vfd.Driver,
    ranks: int | None,
    only: str = "",
    plant: Plant | None = None,
    stored_bytes: StoredBytes | None = None,
) -> list[Entry]:
    """The cases that `only` selects, in the order of their groups."""
    return list(_entries(driver, ranks, _selector(only), plant, stored_bytes))


def _entries(
    driver: vfd.Driver,
    ranks: int | None,
    selects: Callable[[str], object],
    plant: Plant | None,
    stored_bytes: StoredBytes | None,
) -> Iterator[Entry]:
    for variant_name, variant in (_ask_package("variants", driver) or {"": driver}).items():
        way_round = stored_bytes or _ask_package("stored_bytes_for", variant)
        for case in sorted(CASES, key=lambda case: case.label[0]):
            if case.ranks > (ranks or 0) or (case.suits and not case.suits(variant)):
                continue
            for transfer in vfd.Transfer if case.transfers else [vfd.Transfer.INDEPENDENT]:
                ending = f", {transfer}" * case.transfers + f", {variant_name}" * bool(variant_name)
                name = case.label + f": {case.title}" * bool(case.title) + ending
                if selects(name) or selects(case.label + ending):
                    yield Entry(name, case, variant, transfer, plant, way_round)


def _selector(only: str) -> Callable[[str], object]:
    """A name that was pasted in selects its case, even if it is no regular expression."""
    try:
        pattern = re.compile(only)
    except re.error:
        pattern = re.compile(re.escape(only))
    return lambda name: name == only or pattern.search(name)


def _ask_package(question: str, driver: vfd.Driver) -> Any:
    """Call a function of the module `vfd_suite` in the driver's own package, if there is one."""
    package = type(driver).__module__.partition(".")[0]
    if hasattr(import_module(package), "__path__") and find_spec(f"{package}.vfd_suite"):
        answer = getattr(import_module(f"{package}.vfd_suite"), question, None)
        return answer and answer(driver)
    return None
