"""`make bench`: runs every workload, prints the tables, and says which targets were met.

VFD_PARALLEL_H5PY names an environment that has a parallel build of h5py, such as one made by
`micromamba create -p DIR -c conda-forge 'h5py=*=mpi_mpich*'`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import report

from vfd.testing._launch import command

HERE = Path(__file__).parent


def collect(results, launch, folder, only):
    with subprocess.Popen([*launch, folder, only], stdout=subprocess.PIPE, text=True) as process:
        for line in map(json.loads, process.stdout):
            print("{work}: {who} {value:.2f}".format(**line), file=sys.stderr)
            found = results.setdefault(line["work"], {})
            found[line["who"]] = min(found.get(line["who"], line), line, key=lambda x: x["value"])
    if process.returncode:
        sys.exit(f"{launch[-1]} failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regex for the workloads to run")
    parser.add_argument("--dir", help="where to put the files")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    given = parser.parse_args()
    hdf5 = [command(2, str(HERE / "parallel_hdf5.py"))]
    if prefix := os.environ.get("VFD_PARALLEL_H5PY"):
        hdf5.append([f"{prefix}/bin/mpiexec", "-n", "2", f"{prefix}/bin/python", hdf5[0][-1]])
    results = {}
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        raw = [command(None, str(HERE / "serial.py")), command(2, str(HERE / "parallel.py"))]
        for launch in raw + hdf5 * 3:
            collect(results, launch, folder, given.only)
    print(report.tables(results))
    if not prefix:
        print("\nParallel h5py was not measured: set VFD_PARALLEL_H5PY to an environment with it.")
    if given.chart:
        given.chart.write_text(report.chart(results))


main()
