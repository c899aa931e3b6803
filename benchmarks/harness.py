"""Times contenders against each other: in turns, with their results checked, and their memory."""

import ctypes
import gc
import json
import re
import sys
import time
from pathlib import Path

REPEATS = 15
# A contender that has had this many seconds gets no turn after its second.
PATIENCE = 4
ONLY = sys.argv[2] if len(sys.argv) > 2 else ""
FOLDER = Path(sys.argv[1])


def wanted(name):
    return re.search(ONLY, name)


def _kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _peak_mib(run):
    """How far the process's resident memory rises during one run."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _kibibytes("VmRSS")
    run()
    return (_kibibytes("VmHWM") - before) / 1024


def contest(name, contenders, reset, check, comm=None, repeats=REPEATS):
    """Print a line of JSON for each contender, with its best time.

    `reset` spoils the result before each run, and `check` must then find it right. A contender
    whose name ends in "limit" moves the same bytes with no regard for their places.
    """
    if not wanted(name):
        return
    times, peaks = {who: [] for who in contenders}, {}

    def slowest(value):
        return value if comm is None else max(comm.allgather(value))

    for turn in range(repeats + 1):
        for who, run in contenders.items():
            if len(times[who]) >= 2 and sum(times[who]) > PATIENCE:
                continue
            reset()
            slowest(0)
            began = time.perf_counter()
            peak = _peak_mib(run) if turn == 0 else run()
            seconds = slowest(time.perf_counter() - began)
            if turn == 0:
                peaks[who] = slowest(peak)
            if turn or seconds > 1:  # The first turn of a quick one is only for its memory.
                times[who].append(seconds)
            if not who.endswith("limit"):
                assert not slowest(not check()), f"{who} gave a wrong result in {name}"
    if comm is None or comm.rank == 0:
        for who in contenders:
            report(name, who, min(times[who]) * 1e3, peaks[who])


def report(name, who, value, peak=None):
    print(json.dumps({"work": name, "who": who, "value": value, "peak": peak}), flush=True)
