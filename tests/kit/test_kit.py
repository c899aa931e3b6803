"""`vfd.kit` as the author of a driver meets it."""

import pickle
import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import noise

import vfd
from vfd.kit import Parcel, SievedHandle, Tuning
from vfd.kit._coverage import covered_runs

LOCKED = vfd.OpenRequest("", "w", locked=True)
CONTEXT = vfd.Context()


class FourMethods:
    def read(self, addr, buffer, context):
        self.calls.append("read")
        buffer[:] = self.stored[addr : addr + len(buffer)]
        return len(buffer)

    def write(self, addr, data, context):
        self.calls.append("write")
        self.stored[addr : addr + len(data)] = data
        return len(data)

    def size(self):
        return len(self.stored)

    def truncate(self, size):
        del self.stored[size:]


class Forgetful(FourMethods, SievedHandle):
    """It never calls the base's `__init__`, and uses names that a base might want too."""

    def __init__(self, size=20_000):
        self.stored, self.calls = bytearray(noise(size)), []
        self.team = self.tuning = self.writing = self._setup = None


class Careful(Forgetful):
    def __init__(self, request=LOCKED, tuning=None):
        Forgetful.__init__(self)
        SievedHandle.__init__(self, request, tuning)


def every_second(data, first=0):
    return vfd.Part(0, vfd.Selection(2 * len(data))[first::2], data).pieces()


@pytest.mark.parametrize(
    "handle, calls",
    [
        (Forgetful, ["write"] * 1000),
        (lambda: Careful(replace(LOCKED, locked=False)), ["write"] * 1000),
        (Careful, ["read", "write"]),
        (lambda: Careful(tuning=Tuning("window=4K")), ["read", "write"] * 4),
    ],
)
def test_gaps_are_rewritten_only_under_the_lock(handle, calls):
    handle, data, got = handle(), np.arange(1000), np.zeros(1000, int)
    expected = np.frombuffer(bytes(handle.stored), int).copy()
    expected[:2000:2] = data
    handle.write_selection(every_second(data), CONTEXT)
    assert (handle.calls, handle.stored) == (calls, expected.tobytes())
    handle.read_selection(every_second(got), CONTEXT)
    assert len(handle.calls) - len(calls) <= 4 and (got == data).all()


def test_gaps_are_never_rewritten_through_a_client_cache(tmp_path, monkeypatch):
    assert vfd.kit.caching_file_system("/proc/self/none") is None
    for kind, calls in ("nfs4", 1000), ("fuse.sshfs", 1000), ("cifs", 1000), ("lustre", 2):
        monkeypatch.setattr("vfd.kit._mounts._type_of", lambda device, kind=kind: kind)
        handle = Careful(replace(LOCKED, path=str(tmp_path / "f")))
        handle.write_selection(every_second(np.arange(1000)), CONTEXT)
        assert len(handle.calls) == calls


@pytest.mark.parametrize("second, calls", [(1, ["write"]), (0, ["read", "write"])])
def test_a_window_is_read_first_only_if_the_pieces_leave_a_gap(second, calls):
    handle, data = Careful(), np.arange(1000)
    expected = np.frombuffer(bytes(handle.stored), int).copy()
    expected[:2000:2] = expected[second:2000:2] = data
    handle.write_selection(every_second(data) + every_second(data, second), CONTEXT)
    assert (handle.calls, handle.stored) == (calls, expected.tobytes())


def test_covered_runs_agree_with_marking_each_byte():
    random = np.random.default_rng(0)
    for _ in range(300):
        request, unit, marked = [], random.choice([1, 8, 100]), np.zeros(100_000, "u1")
        for _ in range(random.integers(1, 4)):
            index = tuple(slice(random.integers(3), None, random.integers(1, 4)) for _ in "ij")
            chosen = vfd.Selection((9, 12))[index]
            ones = np.ones((*chosen.shape, unit), "u1").view(f"V{unit}")[..., 0]
            request += vfd.Part(random.integers(3) * unit, chosen, ones).pieces()
        if random.random() < 0.3:
            request = list(vfd.Vector.batches(request))
        for pieces in request:
            pieces.copy_to(marked, -1)
        edges = np.flatnonzero(np.diff(marked))
        assert [list(x) for x in covered_runs(request)] == [list(edges[::2]), list(edges[1::2])]


def test_a_write_waits_while_another_thread_rewrites_its_gap():
    class Interrupted(Careful):
        def read(self, addr, buffer, context):
            count = super().read(addr, buffer, context)
            other.start()
            other.join(0.05)
            return count

    handle = Interrupted()
    other = threading.Thread(target=handle.write, args=(8, memoryview(b"in a gap"), CONTEXT))
    handle.write_selection(every_second(np.arange(1000)), CONTEXT)
    other.join()
    assert handle.stored[8:16] == b"in a gap"


def test_a_parcel_carries_a_request():
    data, got = np.arange(40)[::2], np.zeros(20, int)
    sent = Parcel(every_second(data))
    received = Parcel(pickle.loads(pickle.dumps(sent.layout())))
    received.data[:] = sent.pack()
    handle = Careful()
    handle.write_selection(received.pieces(), CONTEXT)
    handle.read_selection(every_second(got), CONTEXT)
    assert (got == data).all()


@dataclass(frozen=True)
class Tunable(vfd.Wrapper):
    name = "tunable"
    tuning: Tuning | None = None


@pytest.mark.parametrize("name", ["posix", "mpio", "subfiling", "memory", "family", "tunable"])
def test_tuning_as_people_give_it(name, monkeypatch):
    if name == "tunable":
        monkeypatch.setattr("vfd._driver.registry.driver_class", lambda name: Tunable)
    wanted = Tuning(window=4 << 20, max_gap=100)
    for given in wanted, " Window = 4M, max-gap=100", {"window": "4MiB", "max_gap": 100}:
        assert vfd.get_driver(name, tuning=given).tuning == wanted
    assert pickle.loads(pickle.dumps(wanted)) == replace(Tuning("window=4M"), max_gap=100)


@pytest.mark.parametrize(
    "text, words",
    [("windo=1", "mean 'window'"), ("window=0", "1 to"), ("window=big", "size"), ("4M", "key=")],
)
def test_bad_tuning_is_named(text, words):
    with pytest.raises(vfd.OptionError, match=words):
        vfd.get_driver("posix", tuning=text)


class OnADescriptor(Careful):
    """Its own methods work on `stored`, so only the second thread reaches the file."""

    def __init__(self, fd):
        super().__init__(tuning=Tuning("window=1K"))
        self.fd = fd

    def descriptor(self):
        return self.fd


@pytest.mark.parametrize("length", [20_000, 0])
def test_a_second_thread_sieves_half_of_a_large_request(tmp_path, monkeypatch, length):
    """If that half fails, as in a file that was cut, the handle's own methods get it."""
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0, 1}, raising=False)
    (path := tmp_path / "f").write_bytes(noise(20_000)[:length])
    with open(path, "r+b" if length else "rb") as file:
        handle, data, got = OnADescriptor(file.fileno()), np.arange(1250), np.zeros(1250, int)
        expected = np.frombuffer(noise(20_000), int).copy()
        handle.read_selection(every_second(got), CONTEXT)
        assert (got == expected[::2]).all() and len(handle.calls) == (9 if length else 20)
        handle.write_selection(every_second(data), CONTEXT)
    expected[::2], middle = data, 9216 if length else 20_000
    assert handle.stored[:middle] + path.read_bytes()[middle:] == expected.tobytes()
