"""Other people's serial programs and tests, unedited, under `vfd run`."""

import json
import random
import subprocess
import sys
import time
from contextlib import contextmanager

import emcee
import h5py
import numpy as np
import pytest
from helpers import names, run

import vfd

pytestmark = pytest.mark.slow


def h5pys_suite(folder, *launcher, but=""):
    """It leaves out the tests that need the internet."""
    folder.mkdir()
    (folder / "pytest.ini").write_text("[pytest]\n")
    options = "-q", "-p", "tally", "-p", "no:cacheprovider", "-m", "not network", "-k", "not ros3"
    # Some of its tests start pytest again, which must not find this project's settings either.
    env = {"PYTEST_ADDOPTS": f"-c {folder / 'pytest.ini'}", "TALLY_BUT": str(but)}
    result = run(
        *launcher, "-m", "pytest", "--pyargs", "h5py", *options, cwd=folder, env=env, limit=400
    )
    assert result.status in (0, 1, 5), result.output
    return json.loads((folder / "tally.json").read_text()), result.output


def test_h5pys_own_suite_loses_nothing(tmp_path):
    ours, output = h5pys_suite(tmp_path / "ours", "-m", "vfd", "run", "--all-files")
    print("files opened:", opened := ours["opened"])
    assert len(ours["passed"]) > 500 and opened["vfd"] > max(500, 20 * opened.get("sec2", 0))
    stock, _ = h5pys_suite(tmp_path / "stock", but=tmp_path / "ours" / "tally.json")
    assert stock["passed"] == [], output


SAMPLER = """
import emcee, numpy as np
backend = emcee.backends.HDFBackend("chain.h5")
sampler = emcee.EnsembleSampler(8, 2, lambda x: -(x**2).sum(), backend=backend)
fresh = np.random.default_rng(0).normal(size=(8, 2))
print(backend.iteration, flush=True)
for _ in sampler.sample(backend.get_last_sample() if backend.iteration else fresh, iterations=2000):
    print(backend.iteration, flush=True)
"""
MONITOR = """
import emcee, numpy as np, os, time
backend, steps = emcee.backends.HDFBackend("chain.h5", read_only=True), []
print(flush=True)
while not os.path.exists("stop"):
    chain = backend.get_chain()
    log_prob = backend.get_log_prob()[: len(chain)]
    assert np.allclose(log_prob, -(chain**2).sum(-1)) and chain.all()
    steps.append(len(chain))
    time.sleep(0.03)
assert steps == sorted(steps)
print(len(set(steps)))
"""


@contextmanager
def started(folder, code, *flags):
    program = folder / f"program{len([*folder.glob('*.py')])}.py"
    program.write_text(code)
    command = [sys.executable, "-m", "vfd", "run", *flags, program]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_emcee_resumes_after_each_kill_while_monitors_watch(tmp_path):
    dice, reached = random.Random(0), 0

    def sample_until_killed():
        nonlocal reached
        with started(tmp_path, SAMPLER, "--journal") as sampler:
            assert int(sampler.stdout.readline()) in (reached, reached + 1)
            steps = [sampler.stdout.readline() for _ in range(15)]
            time.sleep(dice.random() / 20)
            sampler.kill()
            reached = int([*steps, *sampler.stdout][-1])

    sample_until_killed()
    with started(tmp_path, MONITOR, "--journal") as one, started(tmp_path, MONITOR) as other:
        one.stdout.readline(), other.stdout.readline()
        for _ in range(3):
            sample_until_killed()
        (tmp_path / "stop").touch()
        for monitor in one, other:
            states = monitor.communicate(timeout=60)[0]
            assert monitor.returncode == 0 and int(states) > 3
    vfd.recover(tmp_path / "chain.h5")
    assert not [name for name in names(tmp_path) if "vfd" in name]
    backend = emcee.backends.HDFBackend(tmp_path / "chain.h5", read_only=True)
    assert h5py.is_hdf5(backend.filename) and backend.iteration in (reached, reached + 1)
    assert np.allclose(backend.get_log_prob(), -(backend.get_chain() ** 2).sum(-1))
