"""`make test-libraries`: compares what libraries write on parallel h5py and under `vfd run`.

Each library gets an environment from conda-forge under build/, with parallel h5py: their builds do
not fit in one. A virtual environment over it has vfd and the stock h5py wheel, which is serial.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
from environments import conda_environment
from helpers import ROOT, contents, stock_contents

PACKAGES = {"dedalus": ["dedalus"], "mpi4py_fft": ["mpi4py-fft"], "yt": ["yt", "mpi4py"]}
OPTIONS = [[], ["--driver", "subfiling"], ["--journal"]]
SUFFIXES = (".h5", ".gdf")
# These hold the time of the run.
CLOCKS = {"scales/wall_time": None, "simulation_parameters": "unique_identifier"}
TIME_LIMIT = 300


def serial_environment(prefix):
    """A Python with the library, vfd from this checkout, and an h5py that has no MPI."""
    python, ready = prefix / "serial/bin/python", prefix / "serial/ready"
    if not ready.exists() or ready.stat().st_mtime < (ROOT / "pyproject.toml").stat().st_mtime:
        venv = [prefix / "bin/python", "-m", "venv", "--system-site-packages", prefix / "serial"]
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run(venv, check=True)
        subprocess.run([*install, "--ignore-installed", "--no-deps", "h5py"], check=True)
        subprocess.run([*install, "--editable", ROOT], check=True)
        ready.touch()
    subprocess.run([python, "-c", "import h5py; assert not h5py.get_config().mpi"], check=True)
    return python


def outputs(command, read):
    """Run a program in an empty folder, and read each HDF5 file that it leaves."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            ["timeout", str(TIME_LIMIT), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"its status was {done.returncode}:\n{done.stdout}"
        paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in SUFFIXES)
        return {str(path.relative_to(folder)): without_clocks(read(path)) for path in paths}


def plain_contents(path):
    with h5py.File(path) as file:
        return contents(file)


def without_clocks(found):
    for name, attribute in CLOCKS.items():
        if name in found and attribute:
            del found[name][0][attribute]
        elif name in found:
            found[name] = found[name][0], found[name][1][:2]  # The type and the shape.
    return found


def assert_same(ours, theirs):
    assert theirs and list(ours) == list(theirs), f"it wrote {list(ours)}, not {list(theirs)}"
    for path, objects in theirs.items():
        differing = [n for n in objects | ours[path] if ours[path].get(n) != objects.get(n)]
        assert not differing, f"{path} differs in {differing}"


def compare(library, ranks):
    """Returns how many runs failed."""
    packages = [*PACKAGES[library], "h5py=*=mpi_mpich*", "pip"]
    prefix = conda_environment(f"libraries/{library}", packages)
    python, failed = serial_environment(prefix), 0
    launcher = [prefix / "bin/mpiexec", "-n", str(ranks)]
    program = Path(__file__).resolve().with_name(f"with_{library}.py")
    theirs = outputs([*launcher, prefix / "bin/python", program], plain_contents)
    for options in OPTIONS:
        # Stock h5py must read an ordinary file as it lies. A subfiling set is joined first.
        read = stock_contents if "subfiling" in options else plain_contents
        try:
            ours = outputs([*launcher, python.with_name("vfd"), "run", *options, program], read)
            assert_same(ours, theirs)
            verdict = f"{sum(map(len, ours.values()))} objects are as with parallel h5py"
        except AssertionError as error:
            verdict, failed = f"FAILED: {error}", failed + 1
        print(f"{library}, {ranks} ranks, {' '.join(['vfd run', *options])}: {verdict}", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=PACKAGES, action="append", help="run only these")
    parser.add_argument("--ranks", type=int, default=4)
    given = parser.parse_args()
    return 1 if sum(compare(name, given.ranks) for name in given.library or PACKAGES) else 0


if __name__ == "__main__":
    sys.exit(main())
