"""Runs many jobs in one `mpiexec`, and starts another for the rest after a hang or a crash."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ._launch import command, end

# It is called on every rank with the communicator (None without MPI) and a fresh, shared folder.
Job = Callable[[Any, Path], object]

_START_SECONDS = 60
# What a result starts with if the job has raised `unittest.SkipTest`.
SKIPPED = "skipped: "


@dataclass(frozen=True)
class Outcome:
    """How one case went.

    Attributes
    ----------
    name : str
        The case's name, which begins with the letter of its group.
    status : str
        "passed", "failed" or "skipped".
    detail : str
        For a failure: what the case does, expected against got, and the last calls. For a skip:
        the reason.
    """

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""


def run_jobs(
    jobs: Mapping[str, Job], ranks: int | None, timeout: float, folder: str | None = None
) -> Iterator[Outcome]:
    left = list(jobs.items())
    while left:
        with tempfile.TemporaryDirectory(prefix="vfd-", dir=folder) as scratch:
            for outcome in _one_launch(left.copy(), ranks, timeout, Path(scratch).absolute()):
                left.pop(0)
                yield outcome


def _one_launch(
    jobs: list[tuple[str, Job]], ranks: int | None, timeout: float, scratch: Path
) -> Iterator[Outcome]:
    with open(scratch / "jobs", "wb") as file:
        pickle.dump((sys.path, ranks, timeout), file)
        pickle.dump([job for _, job in jobs], file)
    logs = [_Log(scratch / f"rank-{rank}") for rank in range(ranks or 1)]
    with open(scratch / "output", "wb") as output:
        process = subprocess.Popen(
            command(ranks, "-m", "vfd.testing._worker", str(scratch)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        for number, (name, _) in enumerate(jobs):
            # The ranks' own watchdog comes first. This is for a launcher that is stuck itself.
            deadline = time.monotonic() + timeout + _START_SECONDS
            while True:
                alive = process.poll() is None and time.monotonic() < deadline
                results = [log.result(number) for log in logs]
                if None not in results or not alive:
                    break
                time.sleep(0.02)
            if all(text and text.startswith(SKIPPED) for text in results):
                yield Outcome(name, "skipped", str(results[0]).removeprefix(SKIPPED))
                continue
            problems = _problems(results)
            if None not in results:
                yield Outcome(name, "failed" if problems else "passed", "\n".join(problems))
                # After a failure the ranks may be out of step, and then they end the launch.
                if problems and not _went_on(process, logs, number):
                    return
                continue
            end(process)
            printed = (scratch / "output").read_text(errors="replace")[-4000:]
            if not any(log.started for log in logs):
                raise RuntimeError(f"the test processes did not start: {printed.strip()}")
            problems += [f"rank {r} hung or crashed: {log.stacks()}" for r, log in enumerate(logs)
                         if results[r] is None]  # fmt: skip
            yield Outcome(name, "failed", "\n".join([*problems, printed]))
            return
        process.wait(_START_SECONDS)
    finally:
        end(process)


def _problems(results: list[str | None]) -> list[str]:
    """What the ranks report. If all say the same, it is said once."""
    if len(set(results)) == 1:
        return [results[0]] if results[0] else []
    return [f"rank {rank}: {text}" for rank, text in enumerate(results) if text]


def _went_on(process: subprocess.Popen[bytes], logs: list[_Log], number: int) -> bool:
    while process.poll() is None and not logs[0].reached(number + 1):
        time.sleep(0.02)
    return logs[0].reached(number + 1)


class _Log:
    """What one rank reports: a line as it begins a job, and one with the result."""

    def __init__(self, path: Path) -> None:
        self._path, self._read = path, 0
        self._lines: list[str] = []

    def _refresh(self) -> list[str]:
        if self._path.exists():
            with open(self._path, "rb") as file:
                file.seek(self._read)
                new = file.read().rpartition(b"\n")
            self._read += len(new[0] + new[1])
            self._lines += map(json.loads, new[0].splitlines())
        return self._lines

    @property
    def started(self) -> bool:
        return self.reached(0)

    def reached(self, number: int) -> bool:
        return len(self._lines) > 2 * number or len(self._refresh()) > 2 * number

    def result(self, number: int) -> str | None:
        """An empty text for a pass, a traceback for a failure, None while there is neither."""
        lines = self._lines if len(self._lines) > 2 * number + 1 else self._refresh()
        return lines[2 * number + 1] if len(lines) > 2 * number + 1 else None

    def stacks(self) -> str:
        path = self._path.with_suffix(".stacks")
        return path.read_text(errors="replace")[:4000] if path.exists() else ""
