"""The example packages, loaded from the checkout."""

import shutil
import sys

import crashes
import numpy as np
import pytest
from helpers import DATA, ROOT, get, names, noise, put, script, succeeds

import vfd
from vfd.testing import Conformance

sys.path += [str(ROOT / "examples" / name) for name in ("checksum_wrapper", "blocks_driver")]
from vfd_blocks import BlocksDriver
from vfd_checksum import ChecksumDriver

SMALL = ChecksumDriver(block_size=64)


@pytest.mark.slow
class TestChecksum(Conformance):
    driver, only = ChecksumDriver(), "^[EI-N]"


@pytest.mark.slow
class TestBlocks(Conformance):
    driver, only = BlocksDriver(), "^[I-M]"


@pytest.mark.parametrize("name", ["f", "f.sums"])
def test_any_flipped_byte_is_found(tmp_path, name):
    put(tmp_path / "f", noise(70) + bytes(130) + noise(9), SMALL)
    whole = (tmp_path / name).read_bytes()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(vfd.DamagedError):
            get(tmp_path / "f", ChecksumDriver())


@pytest.mark.parametrize("name", ["f", "f.sums"])
def test_a_cut_is_found(tmp_path, name):
    put(tmp_path / "f", noise(200) + bytes(9), SMALL)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-4])
    with pytest.raises(vfd.DamagedError):
        get(tmp_path / "f", SMALL)


def test_a_write_does_not_bless_damage(tmp_path):
    put(tmp_path / "f", b"a" * 64, SMALL)
    (tmp_path / "f").write_bytes(b"a" * 63 + b"b")
    with vfd.open(tmp_path / "f", "r+", driver=SMALL) as file, pytest.raises(vfd.DamagedError):
        file.write(0, b"c")


def test_staged_hdf5_opens_with_no_driver_named(tmp_path):
    code = f"""
        import sys, numpy, vfd
        sys.path.append({str(ROOT / "examples" / "checksum_wrapper")!r})
        vfd.register(__import__("vfd_checksum").ChecksumDriver)
        for size in (10, 9000):
            with vfd.h5.File("f.h5", "w", driver="checksum", staged=True) as f:
                f["x"] = numpy.arange(size)
        with vfd.h5.File("f.h5", "r+") as f:
            f["x"][5000] = -1
        with open("f.h5", "r+b") as raw:
            raw.seek(-9, 2)
            raw.write(b"!")
        with vfd.h5.File("f.h5") as f:
            print(f["x"][5000])
            try:
                f["x"][-1]
            except vfd.DamagedError:
                print("damaged")
    """
    assert succeeds(script(code, cwd=tmp_path)).split() == ["-1", "damaged"]
    assert names(tmp_path) == ["f.h5", "f.h5.sums"]
    assert np.fromfile(tmp_path / "f.h5", "S4", 1) == b"\x89HDF"


def test_the_second_releases_side_file_opens_and_is_still_what_is_stored(tmp_path):
    shutil.copytree(DATA / "checksum_1", tmp_path / "old")
    assert get(tmp_path / "old" / "f", ChecksumDriver()) == bytes(range(200))
    (tmp_path / "new").mkdir()
    put(tmp_path / "new" / "f", bytes(range(200)), SMALL)
    assert crashes.files_of(tmp_path / "new") == crashes.files_of(tmp_path / "old")


def test_after_a_kill_the_bytes_beside_the_write_are_still_checked(tmp_path):
    def work():
        file = vfd.open(tmp_path / "f", "r+", driver=SMALL)
        file.write(10, b"new")

    put(tmp_path / "f", b"a" * 64, SMALL)
    assert crashes.in_a_child(work, crashes.kill, 3, {"pwrite"})  # Just before the sum.
    assert get(tmp_path / "f", SMALL) == b"a" * 10 + b"new" + b"a" * 51
    (tmp_path / "f").write_bytes(b"a" * 10 + b"new" + b"b" * 51)
    for mode in "r", "r+":
        with pytest.raises(vfd.DamagedError), vfd.open(tmp_path / "f", mode, driver=SMALL) as file:
            file.read(0, 1)


def test_a_write_that_fails_halfway_is_rolled_back(tmp_path):
    put(tmp_path / "f", noise(200), SMALL)
    torn = vfd.get_driver("faults", short=40, operations="write", fail_at=2)
    with (
        pytest.raises(OSError, match="injected"),
        vfd.open(tmp_path / "f", "r+", driver=ChecksumDriver(torn), journal=True) as file,
    ):
        file.write(0, bytes(200))
    assert names(tmp_path) == ["f", "f.sums"] and get(tmp_path / "f", SMALL) == noise(200)
