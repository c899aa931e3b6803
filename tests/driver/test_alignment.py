"""The framework meets a handle's alignment, and the direct driver relies on that."""

import errno
import fcntl
import io
import mmap
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crashes
import numpy as np
import planted
import pytest
from helpers import contents, fill, get, names, noise, put, run, stock_contents, succeeds

import vfd
from vfd._driver import aligning
from vfd.testing import Conformance

STRICT = planted.Serial(planted.WholeBlocks)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
class TestWholeBlocks(Conformance):
    driver, stored_bytes = STRICT, planted.plain_bytes
    only = "^[A-D].*independent|^[GI]"


@pytest.mark.parametrize("driver", [STRICT, "direct", vfd.get_driver("faults", inner=STRICT)])
def test_any_request_lands_and_the_size_stays_true(driver, monkeypatch):
    monkeypatch.setattr(aligning, "WINDOW", 200_000)
    dice, model = np.random.default_rng(0), bytearray()
    with vfd.open("f", "w", driver=driver) as file:
        file.allocate(1 << 20)
        for seed in range(40):
            size, count = int(10 ** dice.uniform(0, 5.4)), int(dice.integers(1, 4))
            addrs = dice.integers(0, 5000 * (seed + 1)) + np.arange(count) * (size + seed * 2000)
            data = noise(size * count, seed)
            if count == 1:
                file.write(int(addrs[0]), data)
            else:
                file.write_vector(vfd.Vector(addrs, size, data))
            model += bytes(max(0, addrs[-1] + size - len(model)))
            for number, addr in enumerate(addrs):
                model[addr : addr + size] = data[number * size :][:size]
            file.read_vector(vfd.Vector(addrs, size, back := bytearray(len(data))))
            assert back == data and Path("f").read_bytes() == model
        assert file.read(1, len(model) + 9) == model[1:] + bytes(10)


def test_aligned_memory_is_not_copied_and_other_memory_by_a_window():
    memory = np.frombuffer(mmap.mmap(-1, 3 * aligning.WINDOW), np.uint8)
    for data, most in (memory, 1 << 20), (memory[1:], aligning.WINDOW + (4 << 20)):
        with vfd.open("f", "w", driver="direct") as file:
            tracemalloc.start()
            try:
                file.write(file.allocate(len(data)), data)
                file.read_vector(vfd.Vector([0], len(data), data))
                assert tracemalloc.get_traced_memory()[1] < most
            finally:
                tracemalloc.stop()


def test_threads_that_share_a_block_lose_nothing():
    with vfd.open("f", "w", driver="direct") as file, ThreadPoolExecutor(4) as pool:
        file.allocate(200)
        list(pool.map(lambda addr: file.write(addr, bytes([addr + 1])), range(200)))
    assert get("f") == bytes(range(1, 201))


@pytest.mark.parametrize("claims_parallel", [False, True])
def test_a_forked_child_may_not_rewrite_a_block(claims_parallel):
    driver = planted.OneFile(planted.WholeBlocks) if claims_parallel else "direct"
    with vfd.open("f", "w", driver=driver) as file:
        file.write(file.allocate(3), b"old")
        if not (child := os.fork()):
            try:
                file.write(0, b"new")
            except io.UnsupportedOperation:
                os._exit(file.read(0, 3) != b"old")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("value", [None, 0, "left", len])
def test_a_released_handle_may_use_the_name_for_something_else(value):
    put("f", b"abc", planted.Serial(type("Old", (planted.Plain,), {"alignment": value})))
    assert get("f") == b"abc"


@pytest.mark.parametrize("how", [{}, {"staged": True}, {"journal": True}, {"journal": "sync"}])
def test_hdf5_on_direct(how):
    for path, driver in ("plain", None), ("f", "direct"), ("f", "direct"):
        with vfd.h5.File(path, "w", driver=driver, **how) as file:
            fill(file)
            file.flush()
    with vfd.h5.File("f", driver="direct") as file:
        assert contents(file) == stock_contents("f") == stock_contents("plain")
    assert os.path.getsize("f") == os.path.getsize("plain") and names(".") == ["f", "plain"]


@pytest.mark.slow
def test_kills_are_recovered_by_posix(tmp_path):
    """Some of them leave the padding of the last block."""
    succeeds(run(crashes.__file__, "raw r+", "direct", "kill", 3, cwd=tmp_path, limit=600))


def test_a_killed_recovery_of_another_drivers_file_can_be_run_again():
    def crash():
        file = vfd.open("f", "r+", journal=True)
        file.write(0, b"new")
        crashes.kill()

    put("f", b"old")
    crashes.in_a_child(crash, None, -1)
    assert crashes.in_a_child(
        lambda: vfd.recover("f", driver="direct"), crashes.kill, 1, {"truncate"}
    )
    assert os.path.getsize("f") > 3
    assert vfd.recover("f") and get("f") == b"old"


@pytest.mark.parametrize("lacking", ["system", "file system"])
def test_without_direct_io_nothing_is_harmed(monkeypatch, lacking):
    def refuse(fd, command, flags=0, real=fcntl.fcntl):
        if command == fcntl.F_SETFL and flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(fd, command, flags)

    put("f", b"old")
    if lacking == "system":
        monkeypatch.delattr(os, "O_DIRECT")
    else:
        monkeypatch.setattr(fcntl, "fcntl", refuse)
    for path, mode in ("f", "w"), ("f", "r+"), ("f", "r"), ("new", "w"), ("new", "a"):
        with pytest.raises(io.UnsupportedOperation, match=r"O_DIRECT.*use the posix driver"):
            vfd.open(path, mode, driver="direct")
    assert (names("."), get("f")) == (["f"], b"old")


def test_a_real_file_system_without_direct_io():
    with pytest.raises(io.UnsupportedOperation, match="no direct I/O"):
        vfd.open("/proc/version", driver="direct")
