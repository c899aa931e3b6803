"""`make bench`: runs the workloads, prints the tables, and says which targets were met.

Parallel h5py and ADIOS2 are installed under build/ with micromamba when they are first needed.
VFD_PARALLEL_H5PY and VFD_ADIOS2 may name environments that have them already.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import chart
import environments
import report

from vfd.testing._launch import command

HERE = Path(__file__).resolve().parent
# Launches of vfd and of parallel h5py alternate, so that both meet the same machine.
ROUNDS = 3
# Each with its script and its ranks.
SUITES = {
    "everyday1": ("everyday.py", None),
    "everyday2": ("everyday.py", 2),
    "growth": ("growth.py", 2),
    "serial": ("serial.py", None),
    "parallel": ("parallel.py", 2),
    "hdf5": ("parallel_hdf5.py", 2),
}


class Session:
    def __init__(self, folder, only, turns):
        self.arguments = [folder, only, str(turns)]
        self.results = {}

    def launch(self, script, ranks=None, prefix=None):
        """Run a script, here or in another environment. Returns the workloads that it had."""
        launch = command(ranks, str(HERE / script))
        if prefix:
            launcher = [prefix / "bin/mpiexec", "-n", str(ranks)] if ranks else []
            launch = [*launcher, prefix / "bin/python", HERE / script]
        works = []
        with subprocess.Popen([*launch, *self.arguments], stdout=subprocess.PIPE) as process:
            for line in map(json.loads, process.stdout):
                print("{work}: {who} {value:.2f}".format(**line), file=sys.stderr)
                works.append(line["work"])
                found = self.results.setdefault(line["work"], {})
                best = found.get(line["who"], line)
                found[line["who"]] = min(best, line, key=lambda entry: entry["value"])
        if process.returncode:
            sys.exit(f"{script} failed")
        return works

    def alternate(self, script, rounds):
        works = []
        for _ in range(rounds):
            if not (works := self.launch(script, 2)):
                break
            self.launch(script, 2, environments.parallel_h5py())
        return works


def measure(session, suite, rounds, adios2):
    script, ranks = SUITES[suite]
    beside_parallel_h5py = suite in ("everyday2", "hdf5")
    works = (
        session.alternate(script, rounds) if beside_parallel_h5py else session.launch(script, ranks)
    )
    if works and adios2 and script == "everyday.py":
        session.launch("everyday_adios2.py", ranks, environments.adios2())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for the workloads to run")
    parser.add_argument("--suite", choices=SUITES, action="append", help="launch only these")
    parser.add_argument("--dir", help="where to put the files")
    parser.add_argument("--turns", type=int, default=15, help="the most for each contender")
    parser.add_argument("--quick", action="store_true", help="launch each once, without ADIOS2")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument(
        "--write", action="store_true", help="replace RESULTS.md and the docs' plot"
    )
    given = parser.parse_args()
    if given.write and (given.only or given.suite or given.quick):
        parser.error("--write needs a whole run: leave out the regex, --suite and --quick")
    if given.turns < 1:
        parser.error("--turns must be at least 1")
    try:
        re.compile(given.only)
    except re.error as error:
        parser.error(f"{given.only!r} is not a regex: {error}")
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        session = Session(folder, given.only, given.turns)
        for suite in given.suite or SUITES:
            measure(session, suite, 1 if given.quick else min(ROUNDS, given.turns), not given.quick)
    if not (results := session.results):
        sys.exit(f"no workload matches {given.only!r}; benchmarks/RESULTS.md has their names")
    print(report.tables(results))
    if given.chart:
        given.chart.write_text(chart.svg(results))
    if given.write:
        (HERE / "RESULTS.md").write_text(report.page(results, given.turns))
        (HERE.parent / "docs" / "performance.svg").write_text(chart.svg(results))


main()
