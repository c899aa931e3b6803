"""Choosing the cases for a driver, and running them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import vfd

from ._runner import Job, Outcome, run_jobs
from ._trial import CASES, Case, Plant, Trial

GROUPS = {
    "A": "vector reads",
    "B": "vector writes",
    "C": "selections",
    "D": "shapes and emptiness",
    "E": "the file's life",
    "F": "ranks together",
    "G": "random programs",
    "H": "large and scattered",
}

for _module in ("vectors", "selections", "shapes", "life", "together", "programs", "scattered"):
    import_module(f"._cases_{_module}", __package__)


def run(
    driver: vfd.Driver | str,
    ranks: int | None = None,
    *,
    only: str = "",
    timeout: float = 60,
    folder: str | None = None,
    plant: Plant | None = None,
    fail_fast: bool = False,
    progress: Callable[[Outcome, int, int], object] | None = None,
) -> list[Outcome]:
    """Run the suite on `ranks` ranks, or with None in one process without MPI.

    The cases run in other processes, so the driver and `plant` must be importable and picklable.
    `only` is a regular expression for the names of cases. A read-only driver is given ordinary
    files, unless `plant(path, data)` stores the bytes its own way and returns what to open.
    """
    driver = vfd.get_driver(driver) if isinstance(driver, str) else driver
    jobs: dict[str, Job] = {}
    skipped = []
    for label, variant in _variants(driver, ranks).items():
        for case in sorted(CASES, key=lambda case: case.name[0]):
            for transfer in vfd.Transfer if case.transfers else [vfd.Transfer.INDEPENDENT]:
                name = f"{case.name}{f', {transfer}' if case.transfers else ''}{label}"
                if case.ranks > (ranks or 0) or not re.search(only, name):
                    continue
                if reason := _lacking(case, variant):
                    skipped.append(Outcome(name, "skipped", reason))
                else:
                    jobs[name] = partial(_perform, case, variant, transfer, plant)
    if not jobs and not skipped:
        raise ValueError(f"no case matches {only!r}")
    outcomes = []
    for outcome in run_jobs(jobs, ranks, timeout, folder):
        outcomes.append(outcome)
        if progress:
            progress(outcome, len(outcomes), len(jobs))
        if fail_fast and outcome.status == "failed":
            break
    return outcomes + skipped


def _variants(driver: vfd.Driver, ranks: int | None) -> dict[str, vfd.Driver]:
    """With its default stripes, no request of the suite would cross one."""
    if driver.name != "subfiling" or driver != type(driver)():
        return {"": driver}
    striped: Callable[..., vfd.Driver] = partial(replace, driver, stripe_size=512)
    return {
        ", one subfile": striped(subfile_count=1),
        ", three subfiles": striped(subfile_count=3, concentrators=2),
    }


def _lacking(case: Case, driver: vfd.Driver) -> str | None:
    for need in case.needs:
        if need == "hypothesis":
            if not find_spec(need):
                return "hypothesis is not installed: `pip install 'pyvfd[test]'`"
        elif not getattr(driver.capabilities, need):
            return f"the driver lacks the capability {need!r}"
    return None


def _perform(
    case: Case,
    driver: vfd.Driver,
    transfer: vfd.Transfer,
    plant: Plant | None,
    comm: Any,
    folder: Path,
) -> None:
    case.body(Trial(driver, comm, folder, transfer, plant), *case.arguments)


class Conformance:
    """Subclass it as `Test...` with a `driver`, and pytest runs the suite, one test a group."""

    driver: ClassVar[vfd.Driver | str]
    # None is one process without MPI.
    ranks: ClassVar[Sequence[int | None]] = (None,)
    only: ClassVar[str] = ""
    _outcomes: ClassVar[dict[object, list[Outcome]]] = {}

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if metafunc.function.__name__ == "test_conformance":
            groups = [
                (ranks, group)
                for ranks in self.ranks
                for group in GROUPS
                if any(c.name[0] == group and re.search(self.only, c.name) for c in CASES)
            ]
            metafunc.parametrize("ranks, group", groups)

    def test_conformance(self, ranks: int | None, group: str) -> None:
        import pytest

        key = type(self), ranks
        if key not in self._outcomes:
            self._outcomes[key] = run(self.driver, ranks, only=self.only)
        outcomes = [outcome for outcome in self._outcomes[key] if outcome.name[0] == group]
        if failed := [f"{o.name}\n{o.detail}" for o in outcomes if o.status == "failed"]:
            pytest.fail(f"{len(failed)} cases failed\n\n" + "\n\n".join(failed[:5]), pytrace=False)
        if not any(outcome.status == "passed" for outcome in outcomes):
            pytest.skip(outcomes[0].detail if outcomes else "no case on this number of ranks")
