"""A program that fails commits nothing, and a commit never falls inside a write."""

import errno
import os
import signal
import threading

import h5py
import numpy as np
import pytest
from forks import LIMIT
from helpers import get, names, put, run, script, striped, succeeds

import vfd
import vfd.h5

# It leaves half a step in a file of each kind.
HALF_A_STEP = """
import argparse, gc, os, signal, sys, threading, vfd, vfd.h5
files = []
def begin():
    for driver in "posix", "subfiling":
        raw = vfd.open(driver, "w", driver=driver, journal=True)
        raw.write(raw.allocate(1), b"1"), raw.flush(sync=False), raw.write(0, b"2")
        h5 = vfd.h5.File(f"{driver}.h5", "w", driver=driver, journal=True)
        h5["a"] = [1]
        h5.flush()
        h5["a"][0] = 2
        files.extend([raw, h5])
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def steps_found():
    found = set()
    for driver in "posix", "subfiling":
        with vfd.h5.File(f"{driver}.h5") as file:
            found |= {int(get(driver)), int(file["a"][0])}
    return found


PROGRAMS = {
    "begin(); sys.exit(0)": 0,
    "begin(); sys.exit(1)": 1,
    "sys.exit(begin() or 3)": 3,
    "from sys import exit as leave; begin(); leave('it went wrong')": 1,
    "begin(); raise SystemExit(2)": 2,
    "begin(); argparse.ArgumentParser().error('no')": 2,
    "begin(); signal.signal(15, lambda *_: sys.exit(143)); os.kill(os.getpid(), 15)": 143,
    "begin(); raise KeyboardInterrupt": -2,
    "def main(): begin(); mine = files[:]; files.clear(); sys.exit(1)\nmain()": 1,
    "def main(): begin(); mine = files[:]; files.clear(); 1 / 0\nmain()": 1,
    "begin()\ntry: sys.exit(1)\nexcept SystemExit as error: error.code": 0,
    "begin(); threading.Thread(target=sys.exit, args=(1,)).start()": 0,
    "begin()\nif not os.fork(): sys.exit(1)\nos.wait()": 0,
}
# Each runs to Python's exit in a fork of one interpreter, which spares all but one the imports.
EACH_IN_A_FORK = """
vfd.available_drivers(), vfd.h5.File("first", "w").close()
gc.freeze()
for number, program in enumerate(sys.argv[1:]):
    os.mkdir(str(number))
    if not os.fork():
        os.chdir(str(number))
        os.dup2(os.open("errors", os.O_WRONLY | os.O_CREAT), 2)
        exec(program)
        break
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    """The folder and the status of each program."""
    folder = tmp_path_factory.mktemp("endings")
    statuses = succeeds(script(HALF_A_STEP + EACH_IN_A_FORK, *PROGRAMS, cwd=folder)).split()
    return {program: (folder / str(i), int(statuses[i])) for i, program in enumerate(PROGRAMS)}


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS)
def test_only_a_program_that_succeeds_commits_what_it_left_open(monkeypatch, endings, program):
    folder, status = endings[program]
    monkeypatch.chdir(folder)
    errors = (folder / "errors").read_text()
    assert status == PROGRAMS[program], errors
    assert steps_found() == {1 if status else 2}, errors
    assert not [name for name in names(".") if "journal" in name]
    assert not status or "Warning" in errors or "Traceback" in errors


@pytest.mark.parametrize("how", ["job.py", pytest.param("-mjob", marks=pytest.mark.slow)])
def test_a_failure_is_noticed_however_the_program_was_started(tmp_path, how):
    (tmp_path / "job.py").write_text(HALF_A_STEP + "begin(); sys.exit(1)")
    assert run(how).status == 1
    assert steps_found() == {1}


@pytest.mark.slow
@pytest.mark.parametrize("status", [0, 1])
def test_a_driver_that_publishes_on_closing_hears_of_a_failed_exit(status):
    code = f"""
        import sys, vfd, vfd.h5
        class Telling(vfd.WrapperHandle):
            def commit(self): print("published")
            def abort(self): print("dropped")
        class Store(vfd.Wrapper):
            name = "store"
            def wrap(self, inner, request): return Telling(inner)
        raw, h5 = vfd.open("f", "w", driver=Store()), vfd.h5.File("g", "w", driver=Store())
        sys.exit({status})
    """
    output = script(code).output
    assert output.count("dropped\n" if status else "published\n") == 2, output
    assert ("Warning" in output) == bool(status)


@pytest.mark.slow
def test_a_failed_exit_still_finishes_a_plain_file():
    result = script("import vfd.h5; f = vfd.h5.File('f', 'w'); f['a'] = [1]; raise SystemExit(1)")
    assert (result.status, result.output) == (1, "")
    with h5py.File("f") as file:
        assert file["a"][0] == 1


def test_a_dropped_file_says_what_became_of_it():
    put("raw", b"1")
    with pytest.warns(RuntimeWarning, match="rolled back"):
        vfd.open("raw", "r+", journal=True).write(0, b"2")
    with pytest.warns(RuntimeWarning, match="committed"):
        vfd.h5.File("h5", "w", journal=True)["a"] = [2]
    with h5py.File("h5") as file:
        assert (get("raw"), file["a"][0]) == (b"1", 2)


def empty(path):
    os.truncate(path, 0)


def replace(path):
    put("other", b"other")
    os.replace("other", path)


@pytest.mark.parametrize("driver", ["posix", striped()], ids=["posix", "subfiling"])
@pytest.mark.parametrize("harm", [empty, os.remove, replace])
@pytest.mark.parametrize("commit", [vfd.File.flush, vfd.File.close])
def test_a_commit_notices_that_the_file_is_no_longer_its_own(driver, harm, commit):
    file = vfd.open("f", "w", driver=driver, journal=True)
    file.write(file.allocate(5000), b"1" * 5000)
    file.flush(sync=False)
    harm("f")
    with pytest.raises(vfd.DamagedError):
        file.write(file.allocate(1), b"2")
        commit(file)
    file.abort()
    assert harm is not replace or get("f", "posix") == b"other"


@pytest.mark.parametrize("harm", [empty, os.remove, replace])
@pytest.mark.parametrize("journal", [False, True])
def test_a_flush_notices_the_same_of_a_subfile(harm, journal):
    with (
        pytest.raises(vfd.DamagedError),
        vfd.open("f", "w", driver=striped(), journal=journal) as f,
    ):
        f.write(f.allocate(5000), b"1" * 5000)
        f.flush(sync=False)
        harm(next(name for name in names(".") if name.endswith("2_of_3")))
        f.write(0, b"2")
        f.flush(sync=False)
        pytest.fail("it was flushed")


@pytest.mark.parametrize("moved", ["f", "f.vfd-journal"])
def test_a_moved_file_can_be_closed_but_not_flushed(moved):
    for commit in vfd.File.flush, vfd.File.close:
        put("f", b"1")
        file = vfd.open("f", "r+", journal=True)
        file.write(0, b"2")
        os.replace(moved, "elsewhere")
        if commit is vfd.File.flush:
            with pytest.raises(vfd.DamagedError) as caught:
                file.flush()
            assert caught.value.errno == errno.ESTALE
            file.abort()
        else:
            file.close()
        assert get("elsewhere" if moved == "f" else "f") == (
            b"2" if commit is vfd.File.close else b"1"
        )


def test_a_live_hdf5_file_that_stock_h5py_empties_is_not_committed():
    with pytest.raises(vfd.DamagedError), vfd.h5.File("f", "w", journal=True) as file:
        file["a"] = np.arange(10_000)
        file.flush()
        with pytest.raises(OSError):
            h5py.File("f", "w")  # It truncates before it tries the lock.
        file["b"] = [1]
        file.flush()


def interrupted(interruptions):
    """A driver that makes the next call of the list in the middle of a write."""

    class Halves(vfd.WrapperHandle):
        def forward(self, call):
            if call.is_write and interruptions:
                interruptions.pop()()
            return super().forward(call)

    class Interrupting(vfd.Wrapper):
        name = "interrupting"

        def wrap(self, inner, request):
            return Halves(inner)

    return Interrupting()


WRITES = {
    "write": lambda file: file.write(0, b"22"),
    "vector": lambda file: file.write_vector(vfd.Vector([0, 1], 1, b"22")),
    "selection": lambda file: file.write_selection(
        vfd.Part(0, vfd.Selection((1,)), np.int16([0x3232]))
    ),
    "same": lambda file: file.write_same(0, b"22"),
    "stream": lambda file: file.as_io().write(b"22"),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("end", [vfd.File.flush, vfd.File.close, vfd.File.abort])
def test_a_signal_handler_cannot_end_a_transaction_inside_a_write(write, end):
    def handler(*_):
        with pytest.raises(RuntimeError, match="set a flag"):
            end(file)
        seen.append(get("f"))

    put("f", b"11")
    seen, interruptions = [], [lambda: signal.raise_signal(signal.SIGUSR1)]
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with vfd.open("f", "r+", driver=interrupted(interruptions), journal=True) as file:
            WRITES[write](file)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (seen, get("f")) == ([b"11"], b"22")


def test_a_signal_handlers_flush_never_commits_part_of_an_hdf5_write():
    def handler(*_):
        try:
            file.flush()
        except RuntimeError as error:
            assert "set a flag" in str(error)
        with vfd.h5.File("f") as reader:
            seen.append(set(reader["a"][...]))

    seen, interruptions = [], []
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with vfd.h5.File("f", "w", driver=interrupted(interruptions), journal=True) as file:
            file.create_dataset("a", data=np.ones(200_000), chunks=(50_000,))
            file.flush()
            interruptions.append(lambda: signal.raise_signal(signal.SIGUSR1))
            file["a"][...] = 2
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert seen in ([{1}], [{2}])


@pytest.mark.parametrize("kind, end", [("journal", vfd.File.flush), ("staged", vfd.File.commit)])
def test_another_threads_commit_waits_for_a_write(kind, end):
    def let_it_try():
        thread.start()
        thread.join(0.05)
        waited.append(thread.is_alive())

    size, waited = 2 << 20, []
    put("f", b"1" * size)
    mode = "w" if kind == "staged" else "r+"
    file = vfd.open("f", mode, driver=interrupted([let_it_try]), **{kind: True})
    thread = threading.Thread(target=end, args=(file,))
    file.set_eoa(size)
    file.write(0, b"2" * size)
    thread.join(LIMIT)
    file.abort()
    assert waited == [True] and get("f") == b"2" * size
