"""Runs part of a case in a new process, which shares nothing with this one but the storage."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

from ._trial import Trial

_PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
work, trial = pickle.load(sys.stdin.buffer)
work(trial)
"""


def in_another_process(t: Trial, work: Callable[[Trial], None], status: int = 0) -> None:
    """Call `work` there, with another working directory and other hashes of strings."""
    t.calls.add(f"in another process: {getattr(work, 'func', work).__name__}")
    trial = Trial(t.driver, None, t.folder, t.transfer)
    trial.path = t.path
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=pickle.dumps([*map(os.path.abspath, sys.path)]) + pickle.dumps((work, trial)),
        env=os.environ | {"PYTHONHASHSEED": seed},
        cwd=t.folder,
        capture_output=True,
        check=False,
    )
    printed = done.stderr.decode(errors="replace")[-3000:]
    t.check(done.returncode == status, f"the other process failed:\n{printed}")
