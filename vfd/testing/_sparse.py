"""Files that are mostly holes, and how large such a file may be made on a given driver."""

from __future__ import annotations

import errno
import os
import re
import resource
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import SkipTest

import numpy as np

import vfd

from ._report import Calls
from ._trial import Trial, noise

FORMS = ("one piece", "a vector", "a selection")
FARTHEST = 2**41 + 2**20

# What one file of a case may cost, in bytes held or moved. Files and seconds are priced in bytes.
_BUDGET = 256 << 20
_PRICE_OF_A_FILE, _PRICE_OF_A_SECOND, _PRICE_OF_A_BUSY_SECOND = 64 << 10, 48 << 20, 128 << 20


class Reach(NamedTuple):
    """The largest size that is affordable, and how many far-apart places may be written."""

    size: int
    places: int


_reaches: dict[str, Reach] = {}


def reach(t: Trial) -> Reach:
    """Collective. Only a driver that stores no holes can afford the largest files."""
    key = repr(t.driver)
    if key not in _reaches:
        _reaches[key] = t.from_first(lambda: _explore(replace(t, comm=None, calls=Calls())))
    return _reaches[key]


def require_reach(t: Trial, size: int) -> None:
    if reach(t).size < size:
        raise SkipTest("the driver stores its holes, so a file that large would cost too much")


def _explore(t: Trial) -> Reach:
    """Make ever larger files, each as large as the cost of the last shows to be safe."""
    t.path, size = str(t.folder / "probe.bin"), 1 << 18
    _cost_of(t, size)  # The first file also pays for imports and connections.
    cost = _cost_of(t, size)
    places = max(2, _BUDGET // cost)
    while size < FARTHEST and cost < _BUDGET // 2:
        larger = min(size * min(_BUDGET // cost, 128), FARTHEST)
        try:
            size, cost = larger, _cost_of(t, larger)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            return Reach(size, places)
    return Reach(min(size * _BUDGET // cost, FARTHEST), places)


def _cost_of(t: Trial, size: int) -> int:
    files, moved, resident = t.listing(), _moved(), _resident()
    began, busy = time.monotonic(), time.process_time()
    tracemalloc.start()
    try:
        with t.create(size) as file:
            file.write(size // 2, b"?")
        t.open("r").close()
        allocated = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    costs = [allocated, _moved() - moved, _resident() - resident]
    costs.append(int((time.monotonic() - began) * _PRICE_OF_A_SECOND))
    costs.append(int((time.process_time() - busy) * _PRICE_OF_A_BUSY_SECOND))
    costs.append(sum(512 * new.lstat().st_blocks + _PRICE_OF_A_FILE for new in t.listing() - files))
    t.delete()
    return max(*costs, 1)


def _moved() -> int:
    """The bytes that this process has read and written. Only Linux tells."""
    if not os.path.exists("/proc/self/io"):
        return 0
    return sum(map(int, re.findall(r"[rw]char: (\d+)", Path("/proc/self/io").read_text())))


def _resident() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def write_as(form: str, file: vfd.File, addr: int, data: Any) -> None:
    """Write neighbouring bytes by one of the three kinds of call."""
    if form == "one piece":
        file.write(addr, data)
    elif form == "a vector":
        file.write_vector(_thirds(addr, data))
    else:
        file.write_selection(vfd.Part(addr, vfd.Selection(len(data)), data))


def read_as(form: str, file: vfd.File, addr: int, buffer: Any) -> None:
    if form == "one piece":
        file.read_into(addr, buffer)
    elif form == "a vector":
        file.read_vector(_thirds(addr, buffer))
    else:
        file.read_selection(vfd.Part(addr, vfd.Selection(len(buffer)), buffer))


def _thirds(addr: int, buffer: Any) -> vfd.Vector:
    cuts = np.arange(4) * len(buffer) // 3
    return vfd.Vector(addr + cuts[:-1], np.diff(cuts), buffer)


class Sparse:
    """A file of one process, and a model of it that holds only what was written."""

    def __init__(self, t: Trial, **keywords: Any) -> None:
        self.t, self.file = t, t.open("w", **keywords)
        self.size = 0
        self._written: list[tuple[int, Any]] = []

    def __enter__(self) -> Sparse:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.file.__exit__(*exception)

    def write(self, addr: int, size: int, form: str = FORMS[0]) -> None:
        data = noise(size, len(self._written))
        self._written.append((addr, data.copy()))
        self.size = max(self.size, addr + size)
        if self.file.eoa < self.size:
            self.file.set_eoa(self.size)
        write_as(form, self.file, addr, data)

    def resize(self, size: int) -> None:
        self.file.set_eoa(size)
        self.file.truncate()
        self.size = size
        for addr, data in self._written:
            data[max(0, size - addr) :] = 0

    def reopen(self, mode: str = "r", **keywords: Any) -> None:
        self.file.close()
        self.file = self.t.open(mode, **keywords)

    def check_size(self) -> None:
        self.t.equal(self.file.eof, self.size, "the stored size")

    def check_range(self, start: int, stop: int, form: str = FORMS[0]) -> None:
        start, stop = max(start, 0), min(stop, self.size)
        if start >= stop:
            return
        expected, got = np.zeros(stop - start, np.uint8), np.full(stop - start, 0xFF, np.uint8)
        for addr, data in self._written:
            if (first := max(addr, start)) < (last := min(addr + len(data), stop)):
                expected[first - start : last - start] = data[first - addr : last - addr]
        read_as(form, self.file, start, got)
        self.t.equal(got, expected, "the file", start)

    def check(self) -> None:
        """The size, and every place that was ever written, with a little on either side."""
        self.check_size()
        for number, (addr, data) in enumerate(self._written):
            self.check_range(addr - 20, addr + len(data) + 20, FORMS[number % 3])
