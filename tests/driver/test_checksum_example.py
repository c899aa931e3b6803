"""The example packages, loaded from the checkout."""

import sys

import numpy as np
import pytest
from helpers import ROOT, get, names, noise, put, script, succeeds

import vfd
from vfd.testing import Conformance

sys.path += [str(ROOT / "examples" / name) for name in ("checksum_wrapper", "blocks_driver")]
from vfd_blocks import BlocksDriver
from vfd_checksum import ChecksumDriver

SMALL = ChecksumDriver(block_size=64)


@pytest.mark.slow
class TestChecksum(Conformance):
    driver, only = ChecksumDriver(), "^[EI-M]"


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
