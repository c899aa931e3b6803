"""What other threads may do while one is in a codec, outside h5py's lock."""

import gc
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from helpers import script, succeeds, tuned
from numpy.testing import assert_array_equal

import vfd
from vfd.h5._values.hold import Turn

each = pytest.mark.parametrize
LIMIT = 10
VALUES = np.arange(4 * 1024).reshape(4, -1)
LAYOUT = {"chunks": (1, 1024), "maxshape": (None, 1024), "compression": 1}


class Stage:
    """Stops one thread in a codec, and tells when others have ended or wait for their turn."""

    def __init__(self, monkeypatch, pool):
        self._monkeypatch, self._pool = monkeypatch, pool
        self.go, self._arrived = threading.Event(), threading.Semaphore(0)
        plain = Turn.__init__

        def watched(turn):
            plain(turn)
            turn._lock = _Lock(self._arrived.release)

        monkeypatch.setattr(Turn, "__init__", watched)

    def stop_in(self, method, work, *arguments):
        gzip, inside = type(vfd.get_codec(1, (1,))), threading.Event()
        honest = getattr(gzip, method)

        def stopping(*given):
            if not inside.is_set():
                inside.set()
                assert self.go.wait(LIMIT)
            return honest(*given)

        self._monkeypatch.setattr(gzip, method, stopping)
        future = self._pool.submit(work, *arguments)
        assert inside.wait(LIMIT)
        return future

    def meanwhile(self, work, *arguments):
        future = self._pool.submit(work, *arguments)
        future.add_done_callback(lambda _: self._arrived.release())
        assert self._arrived.acquire(timeout=LIMIT)
        return future

    def results(self, *futures):
        self.go.set()
        return [future.result(2 * LIMIT) for future in futures]


class _Lock:
    """Makes an error of a deadlock."""

    def __init__(self, before_waiting):
        lock = threading.RLock()
        self._acquire, self.release, self._tell = lock.acquire, lock.release, before_waiting

    def acquire(self, blocking=True):
        if not blocking:
            return self._acquire(blocking=False)
        self._tell()
        assert self._acquire(timeout=LIMIT), "the turn never came"
        return True


@pytest.fixture
def stage(monkeypatch):
    with tuned(job_bytes="4k", request_bytes="1k", threads=1), ThreadPoolExecutor(4) as pool:
        stage = Stage(monkeypatch, pool)
        yield stage
        stage.go.set()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


@each("threads", [1, 2])
@each("method", ["encode", "decode"])
def test_codecs_run_outside_h5pys_lock(stage, path, method, threads):
    with tuned(job_bytes="4k", threads=threads), vfd.h5.File(path, "w") as file:
        dataset = file.create_dataset("d", data=VALUES, **LAYOUT)
        work = dataset.write_direct if method == "encode" else dataset.read_direct
        coding = stage.stop_in(method, work, found := VALUES.copy())
        other = stage.meanwhile(file.create_group, "g")
        assert other.result(0).name == "/g" and not coding.done()
        stage.results(coding)
        assert_array_equal([found, dataset], [VALUES] * 2)


@each("call", ["flush", "close"])
def test_a_commit_waits_for_another_threads_write(stage, path, call):
    with vfd.h5.File(path, "w", journal=True) as file:
        dataset = file.create_dataset("d", VALUES.shape, "i8", **LAYOUT)
        writing = stage.stop_in("encode", dataset.write_direct, VALUES)
        commit = stage.meanwhile(getattr(file, call))
        assert not commit.done()
        stage.results(writing, commit)
        if file:
            file.abort()
    with h5py.File(path) as file:
        assert_array_equal(file["d"], VALUES)


def test_a_dataset_is_deleted_during_another_threads_write(stage, path):
    def replace():
        del file["d"]
        file.create_dataset("d", data=-VALUES, **LAYOUT)

    with vfd.h5.File(path, "w") as file:
        old = file.create_dataset("d", VALUES.shape, "i8", **LAYOUT)
        stage.results(stage.stop_in("encode", old.write_direct, VALUES), stage.meanwhile(replace))
        assert_array_equal([old, file["d"]], [VALUES, -VALUES])


def test_threads_append_to_different_rows(stage, path):
    with vfd.h5.File(path, "w") as file:
        dataset = file.create_dataset("d", (0, 1024), "i8", **LAYOUT)
        first = stage.stop_in("encode", dataset.append, VALUES[:2])
        later = [stage.meanwhile(dataset.append, VALUES[row : row + 1]) for row in (2, 3)]
        rows = stage.results(first, *later)
        assert_array_equal(np.vstack([dataset[where] for where in rows]), VALUES)


def test_one_dataset_is_assigned_to_another_during_a_flush(stage, path):
    with vfd.h5.File(path, "w") as file:
        source = file.create_dataset("source", data=VALUES, **LAYOUT)
        target = file.create_dataset("target", VALUES.shape, "i8,i8", **LAYOUT)
        assert not target[0, 0]["f0"]
        source[0, 0] = -1
        flushing = stage.stop_in("encode", file.flush)
        stage.results(flushing, stage.meanwhile(target.__setitem__, "f0", source))
        assert_array_equal(target["f0"], source)


@pytest.mark.slow
def test_a_refresh_waits_for_another_threads_read(stage, path):
    with vfd.h5.File(path, "w", journal=True) as file:
        file.create_dataset("d", data=VALUES, **LAYOUT | {"compression": 0})
    code = """
        import sys, vfd
        with vfd.h5.File(sys.argv[1], "r+", journal=True) as file:
            file["d"][...] += 1
    """
    with vfd.h5.File(path, journal=True) as file:
        reading = stage.stop_in("decode", file["d"].__getitem__, ...)
        succeeds(script(code, path, limit=LIMIT))
        assert stage.results(stage.meanwhile(file.refresh)) == [True]
        # Its commit went with the writer. It must not go on in the new one.
        with pytest.raises(OSError, match="fallen too far behind"):
            stage.results(reading)
        assert_array_equal(file["d"], VALUES + 1)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_read_collects_garbage(stage, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("d", data=VALUES, **LAYOUT)
    with vfd.h5.File(path) as file:
        reading = stage.stop_in("decode", file["d"].__getitem__, ...)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(not gc.isenabled())
        )
        child.start()
        assert_array_equal(stage.results(reading), [VALUES])
    child.join(LIMIT)
    child.kill()
    assert child.exitcode == 0
