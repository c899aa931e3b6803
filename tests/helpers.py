"""What the tests in one process and under MPI share."""

import inspect
import os
import subprocess
import textwrap
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import h5py
import numpy as np

import vfd
from vfd.testing._launch import command, end

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def striped(**options):
    return vfd.get_driver("subfiling", **{"stripe_size": 512, "subfile_count": 3} | options)


def driver_named(name):
    return striped(concentrators=2) if name == "subfiling" else vfd.get_driver(name)


def tuned(**settings):
    """For the HDF5 files that are opened in this block."""
    text = ",".join(f"{name}={value}" for name, value in settings.items())
    return patch.dict(os.environ, VFD_H5_TUNING=text)


def put(path, data, driver=None, **keywords):
    with vfd.open(path, "w", driver=driver, **keywords) as file:
        file.write_same(file.allocate(memoryview(data).nbytes), data)


def get(path, driver=None, **keywords):
    with vfd.open(path, driver=driver, **keywords) as file:
        return file.read(0, file.eoa)


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8).tobytes()


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def descriptors_in(folder):
    """How many this process has of the files there. Other tests' threads may be closing theirs."""
    targets = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return sum(target.startswith(os.path.realpath(folder)) for target in targets)


def run(*arguments, ranks=None, cwd=None, env=None, limit=60):
    """Run Python under a time limit. Returns its status, and its output with the errors."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | (env or {})
    process = subprocess.Popen(
        command(ranks, *map(str, arguments)),
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=limit)[0].decode(errors="replace")
    finally:
        end(process)
    return SimpleNamespace(status=process.returncode, output=output)


def script(code, *arguments, **keywords):
    return run("-c", textwrap.dedent(code), *arguments, **keywords)


def succeeds(result):
    assert result.status == 0, result.output
    return result.output


def call_on_rank(test, given, comm, folder):
    wanted = inspect.signature(test).parameters
    test(comm=comm, **given, **({"folder": folder} if "folder" in wanted else {}))


def contents(file):
    """Every object of an HDF5 file with its attributes, in a form that compares with ==."""

    def plain(value):
        if isinstance(value, h5py.Reference):
            return file[value].name if value else None
        if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
            return [plain(item) for item in (value.flat if value.ndim else value.item())]
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, repr(value.tolist())
        return value

    found = {}

    def visit(name, thing):
        values = plain(thing[()]) if isinstance(thing, h5py.Dataset) else None
        found[name] = {key: plain(value) for key, value in thing.attrs.items()}, values

    visit("/", file)
    file.visititems(visit)
    return found


def stock_contents(path):
    """What stock h5py reads. A subfiling set is joined first."""
    plain = Path(f"{path}.{os.getpid()}.plain")
    plain.write_bytes(get(path))
    try:
        with h5py.File(plain) as file:
            return contents(file)
    finally:
        plain.unlink()


def fill(file):
    """A bit of everything that HDF5 stores."""
    grid = np.arange(60 * 70, dtype="f8").reshape(60, 70)
    file["contiguous"] = grid
    file["contiguous"][::2, 3::4] = -1
    chunked = file.create_dataset("a/b/chunked", data=grid, chunks=(7, 9), maxshape=(None, 70))
    chunked.resize(66, axis=0)
    chunked[[1, 5, 62], 10:30] = np.ones((3, 20), "i2")
    file.create_dataset("gzip", data=grid, compression="gzip", shuffle=True, chunks=(16, 16))
    file["strings"] = ["one", "zwei", "três"]
    file["records"] = np.array([(1, 2.5), (3, 4.5)], [("i", ">i4"), ("x", "f4")])
    file["a"].attrs.update(title="text", numbers=[1, 2, 3], link=chunked.ref)
    file.create_dataset("unwritten", (5,), "i4", fillvalue=9)
    file["gone"] = grid
    del file["gone"]
