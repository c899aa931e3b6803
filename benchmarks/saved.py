"""Each suite's latest raw results, kept under `build/` so that the pages need no whole run."""

import json
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import h5py
from environments import BUILD

FOLDER = BUILD / "bench-results"


def _setting(turns):
    """What must be the same for all figures on one page."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"with Python {platform.python_version()}, numpy {version('numpy')}, "
        f"h5py {h5py.__version__} and HDF5 {h5py.version.hdf5_version}"
    )
    return {"machine": machine, "python": sys.base_prefix, "turns": turns}


def keep(suite, results, turns, *, whole):
    """A whole suite replaces the saved one. A part only updates a whole one in the same setting."""
    path, setting = FOLDER / f"{suite}.json", _setting(turns)
    if not whole:
        old = json.loads(path.read_text()) if path.exists() else {}
        if old.get("setting") != setting:
            print(f"not saved: {suite} has not been run whole in this setting", file=sys.stderr)
            return
        results = old["results"] | results
    FOLDER.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"setting": setting, "results": results}, indent=1))


def load(suites):
    """The results of all these suites, and their setting."""
    paths = {suite: FOLDER / f"{suite}.json" for suite in suites}
    if missing := [f"--suite {suite}" for suite, path in paths.items() if not path.exists()]:
        sys.exit(f"{FOLDER} lacks some results: run {' '.join(missing)}")
    found = {suite: json.loads(path.read_text()) for suite, path in paths.items()}
    settings = [one["setting"] for one in found.values()]
    if any(setting != settings[0] for setting in settings):
        lines = [f"{suite}: {one['setting']}" for suite, one in found.items()]
        sys.exit("\n".join(["the saved suites were run in different settings:", *lines]))
    return {work: who for one in found.values() for work, who in one["results"].items()}, settings[
        0
    ]
