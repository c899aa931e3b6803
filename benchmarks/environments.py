"""Environments from conda-forge for the peers, made under `build/` when they are first needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"


def conda_environment(name, packages, variable=None):
    """The folder of an environment with these packages. The variable may name one that exists."""
    if variable and (given := os.environ.get(variable)):
        if not Path(given, "bin", "python").exists():
            sys.exit(f"{variable} is {given!r}, which has no bin/python")
        return Path(given).absolute()
    prefix = BUILD / name
    ready = prefix / "ready"
    if not (ready.exists() and ready.read_text() == repr(packages)):
        if not shutil.which("micromamba"):
            otherwise = f", or set {variable} to an environment with them" if variable else ""
            sys.exit(f"install micromamba, to fetch {' and '.join(packages)}{otherwise}")
        print(f"making {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, *packages], check=True, stdout=sys.stderr)
        ready.write_text(repr(packages))
    return prefix


def parallel_h5py():
    return conda_environment("parallel-h5py", ["h5py=*=mpi_mpich*"], "VFD_PARALLEL_H5PY")


def adios2():
    return conda_environment("adios2", ["adios2=*=mpi_mpich*", "mpi4py"], "VFD_ADIOS2")
