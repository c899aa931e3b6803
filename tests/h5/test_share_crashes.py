"""Workers and owners that are killed, stopped or out of space, and workers that come too late."""

import itertools
import os
import signal
import sys

import h5py
import numpy as np
import pytest
from crashes import CHANGES, at_each_call, fail, in_a_child, kill
from forks import Child
from helpers import contents, names, noise

import vfd
from vfd._file.lending import folder

each, slow = pytest.mark.parametrize, pytest.mark.slow
CALLS = CHANGES | {"symlink", "mkdir", "rmdir", "writelines", "__exit__"}
ROW = np.frombuffer(noise(100_000), "u1")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "f.h5"
    begin(path)
    return path


def begin(path, **keywords):
    with h5py.File(path, "w", **keywords) as file:
        file["old/x"] = ROW[:50]
        file.create_dataset("rows", (3, len(ROW)), "u1", chunks=(1, 30_000), compression=1)


def group(shared, name):
    with shared.create_group(name) as new:
        new["x"], new.attrs["text"] = ROW, name


def require_whole(file):
    """Returns what it has of the writers' work."""
    assert np.array_equal(file["old/x"], ROW[:50])
    for name in (names := set(file) - {"old", "rows"}):
        assert np.array_equal(file[name]["x"], ROW) and file[name].attrs["text"] == name
    rows = [np.array_equal(row[5:], ROW[5:]) for row in file["rows"]]
    assert not file["rows"][:][np.logical_not(rows)].any()
    return names | set(np.flatnonzero(rows).tolist())


@each("interruption", [kill, pytest.param(fail, marks=slow)])
def test_a_worker_is_interrupted_at_each_call(path, interruption):
    def work():
        group(shared, "mine")
        shared["rows"][1, 5:] = ROW[5:]

    seen = []
    for number in itertools.count():
        begin(path)
        with vfd.h5.File(path, "r+") as file, file.share("rows") as shared:
            group(shared, "before")
            was_interrupted = in_a_child(work, interruption, number, CALLS)
            group(shared, "after")
        with h5py.File(path) as file:
            seen.append(require_whole(file) ^ {"before", "after"})
        assert names(path.parent) == ["f.h5"]
        if not was_interrupted:
            break
    assert (seen[0], seen[-1]) == (set(), {"mine", 1}) and {"mine"} in seen and number > 20


@slow
@each(
    ("interruption", "journal", "libver"),
    [
        (kill, False, "latest"),
        (fail, False, "earliest"),
        (kill, True, "earliest"),
        (fail, True, "latest"),
    ],
)
def test_the_owner_is_interrupted_at_each_call(path, interruption, journal, libver):
    def work():
        with vfd.h5.File(path, "r+", journal=journal, libver=libver) as file:  # noqa: SIM117
            with file.share("rows") as shared:
                watching = sys.getprofile()
                sys.setprofile(None)
                group(shared, "new")
                shared["rows"][1, 5:] = ROW[5:]
                sys.setprofile(watching)

    seen = []
    for number in itertools.count():
        begin(path, libver=libver)
        was_interrupted = in_a_child(work, interruption, number, CALLS)
        with vfd.h5.File(path) as file:
            seen.append(require_whole(file))
            assert seen[-1] in (set(), {"new"}, {"new", 1})[:: 1 + journal], number
        if not journal and libver == "latest" and path.read_bytes()[11]:
            assert not seen[-1] and names(path.parent) == ["f.h5"], "only before the share"
            continue  # As after any killed writer, HDF5's own mark asks for h5clear.
        with vfd.h5.File(path, "r+") as file:
            file.create_dataset("fresh", (300_000,), "u1")[0] = 0
        with h5py.File(path, "r+") as file:
            assert not file.pop("fresh")[:].any() and require_whole(file) == seen[-1]
        assert names(path.parent) == ["f.h5"], number
        if not was_interrupted:
            break
    assert set() in seen and seen[-1] == {"new", 1} and number > 20


def straggler(shared):
    with shared.create_group("late") as new:
        new["first"] = ROW
        yield
        new["second"] = ROW
    yield


def owner(path, journal):
    with vfd.h5.File(path, "r+", journal=journal) as file, file.share("rows") as shared:
        yield shared


@each("ending", ["the share's end", "a kill", "a kill, with a journal"])
@each("next_writer", [vfd.h5.File, h5py.File])
def test_a_late_worker_raises_and_harms_nothing(path, ending, next_writer):
    first = Child(owner, path, "journal" in ending)
    with Child(straggler, first.step()) as late:
        with first:
            late.step()
            if ending == "the share's end":
                first.step()
        with next_writer(path, "w") as file:
            file["x"] = np.zeros(1 << 20, "u1")
        before = path.read_bytes()
        with pytest.raises(ValueError, match="has ended"):
            late.step()
    assert path.read_bytes() == before


def stopped_in_a_write(shared):
    def stop(name):
        if name == "pwrite" and next(counter) == 1:
            os.kill(os.getpid(), signal.SIGSTOP)

    counter = itertools.count()
    with shared.create_group("late") as new:
        at_each_call(stop)
        new["x"] = ROW
    yield


def test_a_worker_that_is_stopped_in_a_write_hangs_nobody(path, monkeypatch):
    monkeypatch.setattr(folder, "_PATIENCE_SECONDS", 0.05)
    with vfd.h5.File(path, "r+") as file:
        with file.share() as shared:
            (late := Child(stopped_in_a_write, shared)).begin_step()
            os.waitpid(late.pid, os.WUNTRACED)
            group(shared, "early")
        file["more"] = np.ones(1 << 20, "u1")
        before = contents(file)
    with late:
        with pytest.raises(BlockingIOError, match="stopped in the middle"):
            vfd.h5.File(path, "w")
        os.kill(late.pid, signal.SIGCONT)
        with pytest.raises(ValueError, match="has ended"):
            late.end_step()
    with vfd.h5.File(path, "r+") as file:
        assert contents(file) == before
    assert names(path.parent) == ["f.h5"]


def test_a_live_share_keeps_out_even_a_writer_that_takes_no_lock(path):
    with Child(owner, path, False) as first:
        first.step()
        with pytest.raises(BlockingIOError):
            vfd.h5.File(path, "w", locking=False)
    vfd.delete(path)
    assert names(path.parent) == []
