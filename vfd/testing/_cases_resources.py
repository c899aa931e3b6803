"""Group M: what a closed file must have let go of, and threads in one handle."""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np

import vfd

from ._case import alone, once
from ._sparse import FORMS, read_as, write_as
from ._trial import Trial, noise

_CYCLES, _THREADS = 3, 4


def _use_a_file(t: Trial, name: str) -> list[vfd.File]:
    """Returns the closed files, so that the garbage collector cannot do their `close`'s work."""
    t.path, model, files = str(t.folder / name), noise(2000 * t.size), []
    mine = vfd.Selection((2000, t.size))[:, t.rank]
    with suppress(FileNotFoundError):
        t.open("r")
    t.seed(model)
    if t.driver.capabilities.writable:
        with suppress(FileExistsError):
            t.open("x")
        with t.open("r+") as file:
            file.write_selection(vfd.Part(0, mine, model[:2000]), transfer="collective")
            file.write(file.allocate(70_000) + 69_999, b"!")
            file.set_eoa(len(model))
            file.truncate()
            file.flush(sync=False)
        aborted = t.open("r+")
        aborted.abort()
        files += [file, aborted]
    with t.open("r") as file:
        file.read_selection(vfd.Part(0, mine, model[:2000]), transfer="collective")
        file.read(0, 10)
    t.exists()
    if t.driver.capabilities.writable:
        t.delete()
    return [*files, file]


def _free_handles(t: Trial) -> dict[str, set[int]]:
    """The numbers that MPI would give out next. One that is leaked drops out of them."""
    if t.comm is None:
        return {}
    mpi, found = vfd.load_mpi(), {}
    for what, make in (("communicators", mpi.COMM_SELF.Dup), ("MPI datatypes", mpi.BYTE.Dup)):
        made = [make() for _ in range(64)]
        found[what] = {thing.py2f() for thing in made}
        for thing in reversed(made):
            thing.Free()
    return found


@once("M closed files hold nothing", needs="")
def leaks(t: Trial) -> None:
    """Makes, reads, aborts and deletes several files, with some opens that fail. The number of
    descriptors, threads, temporary files, communicators or MPI datatypes must not grow with each.
    """
    temporary = t.folder / f"temporary-{t.rank}"
    temporary.mkdir()

    def counts() -> dict[str, int]:
        return {
            "file descriptors": len(os.listdir("/dev/fd")),
            "threads": threading.active_count(),
            "temporary files": len(os.listdir(temporary)),
        }

    # A driver may keep its store in the temporary folder, so the first file is not counted.
    usual, tempfile.tempdir = tempfile.tempdir, str(temporary)
    try:
        files = _use_a_file(t, "first.bin")
        before, free = counts(), _free_handles(t)
        for cycle in range(_CYCLES):
            files += _use_a_file(t, f"{cycle}.bin")
    finally:
        tempfile.tempdir = usual
    deadline = time.monotonic() + 2  # A thread that was told to stop may take a moment.
    while counts()["threads"] - before["threads"] >= _CYCLES and time.monotonic() < deadline:
        time.sleep(0.01)
    grown = {what: count - before[what] for what, count in counts().items()}
    grown |= {what: len(free[what] - now) for what, now in _free_handles(t).items()}
    leaked = [f"{count} more {what}" for what, count in grown.items() if count >= _CYCLES]
    t.check(not leaked, f"after {_CYCLES} files: expected no growth, got {', '.join(leaked)}")


def _give_way(frame: FrameType, event: str, argument: Any) -> None:
    """A profiler that lets another thread run after each call that a driver makes into C."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if event == "c_return" and package not in ("vfd", "numpy", "threading", "concurrent", "queue"):
        time.sleep(1e-5)


def _in_threads(work: Any) -> list[Any]:
    start = threading.Barrier(_THREADS)

    def run(number: int) -> Any:
        start.wait()
        sys.setprofile(_give_way)
        try:
            return work(number)
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(run, range(_THREADS)))


@alone("M threads read at once", needs="thread_safe")
def reading_threads(t: Trial) -> None:
    """Four threads read different places, and are made to switch inside the driver. One that
    seeks and then reads, or shares a buffer, must not claim to be thread_safe.
    """
    model = noise(_THREADS * 70_000).reshape(_THREADS, -1)
    t.seed(model)
    with t.open("r") as file:

        def read(number: int) -> Any:
            got = np.zeros((15, 100), np.uint8)
            for turn, buffer in enumerate(got):
                read_as(FORMS[turn % 3], file, number * 70_000 + 100 * turn, buffer)
            return got

        for number, got in enumerate(_in_threads(read)):
            t.equal(got, model[number, :1500], f"what thread {number} read", number * 70_000)


@alone("M threads write at once", needs="writable thread_safe")
def writing_threads(t: Trial) -> None:
    """Four threads extend a file with neighbouring records, and are made to switch inside the
    driver. One that patches whole blocks, or tracks the size, needs a lock to be thread_safe.
    """
    model = noise(15 * _THREADS * 100).reshape(15, _THREADS, 100)
    with t.create(model.size) as file:

        def write(number: int) -> None:
            for turn, row in enumerate(model):
                write_as(FORMS[turn % 3], file, 100 * (turn * _THREADS + number), row[number])

        _in_threads(write)
        t.equal(file.eof, model.size, "the stored size")
    t.stored(model)
