"""`make bench`: runs the workloads, prints the tables, and says which targets were met.

Parallel h5py and ADIOS2 are installed under build/ with micromamba when they are first needed.
VFD_PARALLEL_H5PY and VFD_ADIOS2 may name environments that have them already.
The results are saved under build/, unless the run has --quick or --dir.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

import chart
import environments
import readme
import report
import saved

from vfd.testing._launch import command

HERE = Path(__file__).resolve().parent
# How often vfd and parallel h5py are launched side by side.
ROUNDS = 3
# For each launch, in seconds. Both MPICH's launcher and Open MPI's read this variable.
TIME_LIMIT = {"MPIEXEC_TIMEOUT": "1800"}
ACCESS = ["rows.py", "picks.py", "filtered.py", "tenfold.py", "url.py", "threads.py", "viewers.py"]
# Each with its scripts and their ranks.
SUITES = {
    "everyday1": [("everyday.py", None)],
    "everyday2": [("everyday.py", 2)],
    "access": [*((script, None) for script in ACCESS), ("rows.py", 2)],
    "share": [("writers.py", None), ("rank_groups.py", 2)],
    "growth": [("growth.py", 2)],
    "serial": [("serial.py", None), ("direct.py", None)],
    "parallel": [("parallel.py", 2)],
    "hdf5": [("parallel_hdf5.py", 2)],
}
# On ranks, parallel h5py runs these too.
SHARED = ("everyday.py", "rows.py", "parallel_hdf5.py", "rank_groups.py")


class Session:
    def __init__(self, folder, only, turns):
        self.folder, self.arguments = folder, [only, str(turns)]
        self.results = {}

    def _lines(self, script, ranks, prefix, folder):
        """Run a script, here or in another environment. Yields None wherever it gives way."""
        launch = command(ranks, str(HERE / script))
        if prefix:
            launcher = [prefix / "bin/mpiexec", "-n", str(ranks)] if ranks else []
            launch = [*launcher, prefix / "bin/python", HERE / script]
        with subprocess.Popen(
            [*launch, folder, *self.arguments], stdout=subprocess.PIPE, env=TIME_LIMIT | os.environ
        ) as process:
            try:
                yield from map(json.loads, process.stdout)
            except BaseException:
                process.terminate()  # It may be asleep until its next turn.
                raise
        if process.returncode:
            sys.exit(f"{script} failed")

    def _keep(self, line):
        print("{work}: {who} {value:.2f}".format(**line), file=sys.stderr)
        found = self.results.setdefault(line["work"], {})
        best = found.get(line["who"], line)
        found[line["who"]] = min(best, line, key=lambda entry: entry["value"])

    def launch(self, script, ranks=None, prefix=None):
        for line in self._lines(script, ranks, prefix, self.folder):
            self._keep(line)

    def _turns(self, script, prefix):
        """A launch of two ranks, which runs only between one `next` and the following yield."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            pipes = [Path(folder, f"wake{rank}") for rank in range(2)]
            for pipe in pipes:
                os.mkfifo(pipe)
            with closing(self._lines(script, 2, prefix, folder)) as lines:
                for line in lines:
                    if line is not None:
                        self._keep(line)
                        continue
                    yield True
                    for pipe in pipes:
                        pipe.write_bytes(b"")

    def alternate(self, script):
        """A machine's speed drifts within seconds, so the two launches swap after every turn."""
        with closing(self._turns(script, None)) as ours:
            if next(ours, False):
                with closing(self._turns(script, environments.parallel_h5py())) as theirs:
                    for _ in zip_longest(theirs, ours):
                        pass


def measure(session, script, ranks, rounds, adios2):
    known = len(session.results)
    if ranks and script in SHARED:
        for _ in range(rounds):
            session.alternate(script)
    else:
        session.launch(script, ranks)
    if len(session.results) > known and adios2 and script == "everyday.py":
        session.launch("everyday_adios2.py", ranks, environments.adios2())


def run_suites(given):
    results, rounds = {}, 1 if given.quick else min(ROUNDS, given.turns)
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        for suite in given.suite or SUITES:
            session = Session(folder, given.only, given.turns)
            for script, ranks in SUITES[suite]:
                measure(session, script, ranks, rounds, not given.quick)
            if session.results and (given.write or not (given.quick or given.dir)):
                saved.keep(suite, session.results, given.turns, whole=not given.only)
            results |= session.results
    return results


def write_pages():
    results, setting = saved.load(SUITES)
    front = HERE.parent / "README.md"
    front.write_text(readme.with_table(front.read_text(), results))
    (HERE / "RESULTS.md").write_text(report.page(results, **setting))
    (HERE.parent / "docs" / "performance.svg").write_text(chart.svg(results))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for the workloads to run")
    parser.add_argument("--suite", choices=SUITES, action="append", help="launch only these")
    parser.add_argument("--dir", help="where to put the files")
    parser.add_argument("--turns", type=int, default=15, help="the most for each contender")
    parser.add_argument("--quick", action="store_true", help="launch each once, without ADIOS2")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--saved", action="store_true", help="use the saved results, and run none")
    parser.add_argument(
        "--write",
        action="store_true",
        help="then remake RESULTS.md, the plot and the README's table from all saved results",
    )
    given = parser.parse_args()
    if given.write and given.quick:
        parser.error("--write needs full turns and all peers: leave out --quick")
    if given.saved and given.only:
        parser.error("--saved shows whole suites: leave out the regex")
    if given.turns < 1:
        parser.error("--turns must be at least 1")
    try:
        re.compile(given.only)
    except re.error as error:
        parser.error(f"{given.only!r} is not a regex: {error}")
    results = saved.load(given.suite or SUITES)[0] if given.saved else run_suites(given)
    if not results:
        sys.exit(f"no workload matches {given.only!r}; benchmarks/RESULTS.md has their names")
    print(report.tables(results))
    if given.chart:
        given.chart.write_text(chart.svg(results))
    if given.write:
        write_pages()


main()
