"""Running the suite, from code and from pytest."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, ClassVar

import vfd

from ._plan import GROUPS, Entry, plan
from ._runner import Outcome, run_jobs
from ._trial import Plant, StoredBytes

_TIMEOUT = 60


def run(
    driver: vfd.Driver | str,
    ranks: int | None = None,
    *,
    only: str = "",
    timeout: float = _TIMEOUT,
    folder: str | None = None,
    plant: Plant | None = None,
    fail_fast: bool = False,
    progress: Callable[[Outcome, int, int], object] | None = None,
    stored_bytes: StoredBytes | None = None,
) -> list[Outcome]:
    """Run the conformance suite on a driver, and return an `Outcome` for each case.

    The cases run in other processes, so the driver's class, `plant` and `stored_bytes` must be
    defined at the top level of a module that can be imported.

    Parameters
    ----------
    driver : Driver or str
    ranks : int, optional
        Run under `mpiexec` on this many ranks. The default is one process without MPI.
    only : str
        A regular expression. Only the cases whose names it is found in are run.
    timeout : float
        The seconds after which a case counts as stuck.
    folder : str, optional
        Where to make the files. The default is the temporary folder.
    plant : callable, optional
        For a read-only driver: `plant(path, data)` stores the bytes, and returns the path to
        open. By default the driver is given ordinary files.
    fail_fast : bool
        Whether to stop at the first failure, which is then the last outcome.
    progress : callable, optional
        It is called after each case, with its outcome, how many are done, and how many will run.
    stored_bytes : callable, optional
        A way round the driver: `stored_bytes(path)` returns the bytes of a closed file without
        using the driver. It shows the bugs that a driver makes alike in writing and reading.

    Raises
    ------
    ValueError
        If `only` matches no case.

    Examples
    --------
    >>> {outcome.status for outcome in vfd.testing.run("posix", only="^A")}
    {'passed'}
    """
    entries = plan(_named(driver), ranks, only, plant, stored_bytes)
    if not entries:
        raise ValueError(f"no case matches {only!r}")
    total, outcomes = sum(not entry.lacking() for entry in entries), []
    with closing(_outcomes_of(entries, ranks, timeout, folder)) as results:
        for outcome in results:
            outcomes.append(outcome)
            if progress:
                progress(outcome, len(outcomes), total)
            if fail_fast and outcome.status == "failed":
                return [*_skipped(entries), *outcomes]
    return outcomes + _skipped(entries)


def _named(driver: vfd.Driver | str) -> vfd.Driver:
    return vfd.get_driver(driver) if isinstance(driver, str) else driver


def _skipped(entries: list[Entry]) -> list[Outcome]:
    return [Outcome(e.name, "skipped", reason) for e in entries if (reason := e.lacking())]


def _outcomes_of(
    entries: list[Entry], ranks: int | None, timeout: float, folder: str | None
) -> Generator[Outcome, None, None]:
    launches: dict[int | None, dict[str, Entry]] = {ranks: {}, None: {}}
    for entry in entries:
        if not entry.lacking():
            launches[None if entry.case.alone else ranks][entry.name] = entry
    for count, jobs in launches.items():
        for outcome in run_jobs(jobs, count, timeout, folder):
            if outcome.status == "failed":
                about = textwrap.fill(f"The case: {jobs[outcome.name].case.about}", 100)
                outcome = replace(outcome, detail=f"{about}\n{outcome.detail}")
            yield outcome


class Conformance:
    """The suite for pytest, with a test for each group. Subclass it under a name `Test...`.

    Attributes
    ----------
    driver : Driver or str
    ranks : sequence of int or None
        The suite is run on each. None, the default, is one process without MPI.
    only, plant, stored_bytes
        As for `run`.

    Examples
    --------
    >>> class TestMine(vfd.testing.Conformance):
    ...     driver = MyDriver(block_size=5000)
    ...     ranks = (None, 2)
    """

    driver: ClassVar[vfd.Driver | str]
    ranks: ClassVar[Sequence[int | None]] = (None,)
    only: ClassVar[str] = ""
    plant: ClassVar[Plant | None] = None
    stored_bytes: ClassVar[StoredBytes | None] = None
    _outcomes: ClassVar[dict[object, list[Outcome]]] = {}

    def _plan(self, ranks: int | None) -> list[Entry]:
        kind = type(self)  # On the instance, a function would become a method.
        entries = plan(_named(self.driver), ranks, self.only, kind.plant, kind.stored_bytes)
        # The cases for one process are the same whatever `ranks` is.
        return [entry for entry in entries if not entry.case.alone or ranks == self.ranks[0]]

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if metafunc.function.__name__ == "test_conformance":
            tests = [(ranks, group) for ranks in self.ranks for group in GROUPS]
            with suppress(vfd.DriverNotFoundError):  # A fixture may yet register it.
                planned = {(n, entry.name[0]) for n in self.ranks for entry in self._plan(n)}
                tests = [test for test in tests if test in planned]
            metafunc.parametrize("ranks, group", tests)

    def test_conformance(self, ranks: int | None, group: str) -> None:
        import pytest

        key = type(self), ranks
        if key not in self._outcomes:
            entries = self._plan(ranks)
            ran = _outcomes_of(entries, ranks, _TIMEOUT, None)
            self._outcomes[key] = [*ran, *_skipped(entries)]
        outcomes = [outcome for outcome in self._outcomes[key] if outcome.name[0] == group]
        if failed := [f"{o.name}\n{o.detail}" for o in outcomes if o.status == "failed"]:
            pytest.fail(f"{len(failed)} cases failed\n\n" + "\n\n".join(failed[:5]), pytrace=False)
        if not any(outcome.status == "passed" for outcome in outcomes):
            pytest.skip(outcomes[0].detail if outcomes else "no case on this number of ranks")
