"""Times contenders against each other: in turns, with their results checked, and their memory."""

import ctypes
import gc
import json
import re
import sys
import time
from pathlib import Path

# The runner starts each script with a folder, a regex for the workloads, and the most turns.
FOLDER = Path(sys.argv[1])
ONLY = sys.argv[2] if len(sys.argv) > 2 else ""
REPEATS = int(sys.argv[3]) if len(sys.argv) > 3 else 15
# After this many seconds of turns and checks, a contender gets no turn beyond its second.
PATIENCE = 1.5


def wanted(*names):
    return any(re.search(ONLY, name) for name in names)


def _kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_mib(run):
    """How far the process's resident memory rises during one run."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _kibibytes("VmRSS")
    run()
    return (_kibibytes("VmHWM") - before) / 1024


def _give_way(comm):
    """Sleep while a peer in another launch takes its turn. The runner wakes us through a pipe."""
    if comm is not None and (pipe := FOLDER / f"wake{comm.rank}").exists():
        comm.Barrier()
        if comm.rank == 0:
            print(json.dumps(None), flush=True)
        pipe.read_bytes()


def contest(name, contenders, reset, check, comm=None, repeats=REPEATS, stored=None):
    """Print a line of JSON for each contender, with its best time.

    `reset` spoils the result before each run, and `check` must then find it right. `stored` gives
    the size of the file that a run left. A contender whose name ends in "limit" moves the same
    bytes with no regard for their places.
    """
    if not wanted(name):
        return
    repeats = min(repeats, REPEATS)
    times, spent = {who: [] for who in contenders}, dict.fromkeys(contenders, 0)
    peaks, sizes = {}, {}

    def slowest(value):
        return value if comm is None else max(comm.allgather(value))

    for turn in range(repeats + 1):
        _give_way(comm)
        for who, run in contenders.items():
            if len(times[who]) >= (2 if spent[who] > PATIENCE and repeats > 1 else repeats):
                continue
            turn_began = time.perf_counter()
            reset()
            slowest(0)
            began = time.perf_counter()
            peak = peak_mib(run) if turn == 0 else run()
            seconds = slowest(time.perf_counter() - began)
            if turn == 0:
                peaks[who], sizes[who] = slowest(peak), stored and stored() / (1 << 20)
            if turn or seconds > 1:  # The first turn of a quick one is only for its memory.
                times[who].append(seconds)
            if not who.endswith("limit"):
                assert not slowest(not check()), f"{who} gave a wrong result in {name}"
            spent[who] += slowest(time.perf_counter() - turn_began)
    if comm is None or comm.rank == 0:
        for who in contenders:
            report(name, who, min(times[who]) * 1e3, peaks[who], sizes[who])


def report(name, who, value, peak=None, size=None):
    line = {"work": name, "who": who, "value": value, "peak": peak, "size": size}
    print(json.dumps(line), flush=True)
