"""Opening, locking, paths and streams, on real files."""

import errno
import fcntl
import io
import os
import zipfile
from dataclasses import dataclass

import h5py
import numpy as np
import pytest
from helpers import ROOT, driver_named, get, names, noise, put, script, striped, succeeds
from locks import flock_as_on_nfs

import vfd

MAIN = ["posix", "mpio", "subfiling"]


@pytest.mark.parametrize("driver", MAIN)
@pytest.mark.parametrize(
    "name", ["nfs:x.bin", "a b:c", "100%d", "größe é", "\udcff", "stripe_size=1"]
)
def test_a_path_means_what_it_means_to_open(tmp_path, driver, name):
    code = "import sys, helpers as h; h.put(sys.argv[1], b'data', h.driver_named(sys.argv[2]))"
    if driver == "mpio":  # MPI stays out of this process, which starts mpiexec for other tests.
        succeeds(script(code, name, driver, cwd=tmp_path))
    else:
        put(tmp_path / name, b"data", driver_named(driver))
    assert get(tmp_path / name) == b"data"
    vfd.delete(tmp_path / name)
    assert names(tmp_path) == []


@pytest.mark.parametrize("code", [524, errno.ENOSYS, errno.ENOLCK])
def test_without_locks_the_file_opens_and_no_gap_is_rewritten(tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, "no locks")

    written, pwrite = [], os.pwrite
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(os, "pwrite", lambda *a: written.append(len(a[1])) or pwrite(*a))
    with vfd.open(tmp_path / "f", "w") as file:
        file.allocate(400)
        file.write_vector(vfd.Vector(np.arange(0, 400, 4), 2, b"ab" * 100))
    assert written == [2] * 100
    assert get(tmp_path / "f") == b"ab\0\0" * 100


def test_another_process_and_stock_h5py_keep_a_writer_out(tmp_path):
    path = tmp_path / "f.h5"
    with h5py.File(path, "w") as file:
        file["x"] = 1
    before = path.read_bytes()
    with h5py.File(path), pytest.raises(BlockingIOError):
        vfd.open(path, "w")
    with vfd.open(path, "r+"):
        assert (
            "BlockingIOError" in script("import sys, vfd; vfd.open(sys.argv[1], 'w')", path).output
        )
        vfd.open(path, "r+", locking=False).close()
    assert path.read_bytes() == before


def test_the_lock_is_on_the_file_that_the_path_names_now(tmp_path, monkeypatch):
    path, flock = tmp_path / "f", fcntl.flock
    path.write_bytes(b"old")

    def replace_it_first(fd, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        (tmp_path / "new").write_bytes(b"new")
        os.replace(tmp_path / "new", path)
        flock(fd, operation)

    monkeypatch.setattr(fcntl, "flock", replace_it_first)
    with vfd.open(path, "r+"), pytest.raises(BlockingIOError):
        vfd.open(path, "r+")


@pytest.mark.parametrize(
    "keywords, kind, words",
    [
        ({"driver": "possix"}, vfd.DriverNotFoundError, "did you mean 'posix'"),
        ({"driver": 3}, TypeError, "name or a vfd.Driver"),
        ({"mode": "rw"}, vfd.OptionError, "invalid mode"),
        ({"mode": "r+", "staged": True}, vfd.OptionError, "mode w or x"),
        ({"driver": "memory", "staged": True}, vfd.OptionError, "cannot stage"),
    ],
)
def test_a_bad_open_names_its_cause_and_loses_nothing(tmp_path, keywords, kind, words):
    put(tmp_path / "f", b"old")
    with pytest.raises(kind, match=words):
        vfd.open(tmp_path / "f", **{"mode": "w"} | keywords)
    assert get(tmp_path / "f") == b"old"


def test_storage_errors_carry_errno_and_name(tmp_path):
    for mode, path, code in (
        ("r", tmp_path, errno.EISDIR),
        ("w", tmp_path, errno.EISDIR),
        ("w", tmp_path / "no" / "f", errno.ENOENT),
    ):
        with pytest.raises(OSError) as caught:
            vfd.open(path, mode)
        assert (caught.value.errno, caught.value.filename) == (code, str(path))
    file = vfd.open("/dev/full", "r+", locking=False)
    with pytest.raises(OSError) as caught:
        file.write(file.allocate(1), b"x")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, "/dev/full")
    file.set_eoa(0)
    file.close()


def test_a_driver_that_makes_no_progress_is_an_error():
    class Stuck(vfd.WrapperHandle):
        def write(self, addr, data, context):
            return 0

    @dataclass(frozen=True)
    class Sticky(vfd.Wrapper):
        name = "sticky"

        def wrap(self, inner, request):
            return Stuck(inner)

    with pytest.raises(OSError, match="returned 0"):
        put("stuck", b"x", Sticky("memory"))


def test_seven_bytes_at_a_time(tmp_path):
    slow = vfd.get_driver("faults", short=7)
    put(tmp_path / "f", noise(5000), slow)
    assert get(tmp_path / "f", slow) == (tmp_path / "f").read_bytes() == noise(5000)


def test_a_stream_serves_zipfile(tmp_path):
    with vfd.open(tmp_path / "f", "w", driver=striped()) as file:
        with zipfile.ZipFile(file.as_io(), "w") as archive:
            archive.writestr("member", noise(5000))
        stream = file.as_io()
        assert isinstance(stream, io.RawIOBase)
        assert stream.seek(5, io.SEEK_END) == file.eoa + 5
        assert stream.read(1) == b""
    assert zipfile.ZipFile(io.BytesIO(get(tmp_path / "f"))).read("member") == noise(5000)


def test_a_stream_reads_lines_in_blocks(tmp_path, monkeypatch):
    lines = [b"\n", b"short\n", b"x" * 255 + b"\n", b"y" * 5000 + b"\n", b"no end"]
    put(tmp_path / "f", b"".join(lines))
    reads, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *a: reads.append(a) or preadv(*a))
    with vfd.open(tmp_path / "f", "r+") as file:
        stream = file.as_io()
        assert list(stream) == lines and len(reads) < 10
        stream.seek(1)
        assert (stream.readline(3), stream.readline(0), stream.tell()) == (b"sho", b"", 4)
        file.write(4, b"\n")
        assert stream.readline(None) == b"\n"


@pytest.mark.parametrize("driver", ["posix", "subfiling", "memory", "family", "log", "fsspec"])
@pytest.mark.parametrize("left", [0, 2999])
def test_a_reader_raises_when_the_file_is_cut_under_it(tmp_path, driver, left):
    path, driver, into = tmp_path / "f", driver_named(driver), np.empty(1000, np.uint8)
    put(path, noise(2000) + bytes(999) + b"x", driver)
    with vfd.open(path, driver=driver) as file:
        file.set_eoa(4000)
        assert file.read(2000, 2000) == bytes(999) + b"x" + bytes(1000)
        assert file.read(2000, 5) == bytes(5)
        with vfd.open(path, "r+", driver=driver) as writer:
            writer.set_eoa(left)
            writer.truncate()
        for read in (
            lambda: file.read(2990, 10),
            lambda: file.read(2990, 100, transfer="collective"),
            lambda: file.read_vector(vfd.Vector(np.arange(5, 3000, 10), 5, bytearray(1500))),
            lambda: file.read_vector(vfd.Vector([2990, 2992], [10, 1], into)),
            lambda: file.read_selection(vfd.Part(0, vfd.Selection(3000)[::-3], into)),
        ):
            with pytest.raises(vfd.DamagedError, match="cut"):
                read()


def test_abort_finishes_nothing(tmp_path):
    file = vfd.open(tmp_path / "f", "w")
    file.before_close(lambda: file.write(5, b"late"))
    file.write(file.allocate(10), b"early")
    for _ in range(2):
        file.abort()
    assert file.closed and get(tmp_path / "f") == b"early"


def test_an_error_that_would_hide_another_is_logged(tmp_path, caplog):
    faults = vfd.get_driver("faults", probability=1, operations="size close")
    with caplog.at_level("INFO", "vfd"), pytest.raises(OSError, match="injected in size"):
        vfd.open(tmp_path / "f", "w", driver=faults)
    assert "injected in close" in caplog.text and names(tmp_path) == []


def test_a_lock_that_covers_the_bytes_moves_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    for how in ({}, {"staged": True}):
        with vfd.open(tmp_path / "f", "w", **how) as file:
            file.write(file.allocate(1), b"x")
            with open(tmp_path / "f", "r+b") as other:
                fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for second in ({"mode": "r+"}, {"mode": "w"}, {"mode": "w", "staged": True}):
                with pytest.raises(BlockingIOError):
                    vfd.open(tmp_path / "f", **second)
            with pytest.raises(BlockingIOError):
                vfd.delete(tmp_path / "f")
        assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"x")


def test_the_version_is_the_packages():
    assert f'version = "{vfd.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_a_file_that_is_dropped_or_left_open_is_closed(tmp_path):
    vfd.open(tmp_path / "dropped", "w").allocate(9)
    assert vfd.open(tmp_path / "dropped", "r+").eof == 9
    succeeds(script("import vfd; f = vfd.open('left', 'w'); f.allocate(7)", cwd=tmp_path))
    assert get(tmp_path / "left") == bytes(7)


@pytest.mark.parametrize("driver", ["posix", pytest.param("subfiling", marks=pytest.mark.slow)])
def test_nothing_is_left_after_3000_opens(tmp_path, driver):
    """In a process of its own, since other tests' connections and threads come and go."""
    code = """
        import gc, os, sys, threading, h5py, vfd
        def held():
            gc.collect()
            return os.listdir("/proc/self/fd"), threading.active_count(), h5py.h5f.get_obj_count()
        vfd.h5.File("f", "w", driver=sys.argv[1]).close()
        before = held()
        for _ in range(3000):
            vfd.h5.File("f").close()
        assert held() == before, (held(), before)
    """
    succeeds(script(code, driver, cwd=tmp_path))


def test_serial_use_never_imports_mpi(tmp_path):
    code = """
        import sys, vfd, helpers
        for driver in "posix", "subfiling", "memory", "family", "log":
            with vfd.h5.File("f", "w", driver=driver) as file:
                file["x"] = 1
        assert "mpi4py.MPI" not in sys.modules
    """
    succeeds(script(code, cwd=tmp_path))


def test_a_missing_mpi_library_says_what_to_install(tmp_path):
    put(tmp_path / "f", b"old", striped())
    code = "import vfd; vfd.open('f', 'w', driver='mpio')"
    result = script(code, cwd=tmp_path, env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"})
    assert "pip install 'pyvfd[mpich]'" in result.output
    assert get(tmp_path / "f") == b"old"
