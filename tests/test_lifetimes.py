"""Random lives of files among several processes, against a model. See `lifetimes`."""

import os
import shutil

import pytest
from helpers import driver_named, get, noise, put
from lifetimes import model
from lifetimes.lifetime import Lifetime

import vfd

each = pytest.mark.parametrize
QUICK, SLOW, STEPS = range(3), range(3, 40), 60


@each("seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW)])
def test_a_random_lifetime_keeps_every_commit(seed):
    Lifetime(seed).run(STEPS)


def test_a_failure_gives_the_seed_and_the_steps(monkeypatch):
    def expect_more(writer, pending):
        honest(writer, (*pending, b"never written"))
        writer.commit()

    honest = model.Writer.wrote
    monkeypatch.setattr(model.Writer, "wrote", expect_more)
    with pytest.raises(AssertionError, match=r"(?s)seed 0, Setting.*opens.*does append"):
        Lifetime(0).run(STEPS)


def test_a_replacement_that_is_dropped_unwritten_spares_the_old_file(tmp_path):
    put(tmp_path / "f", b"old")
    with pytest.warns(RuntimeWarning, match="rolled back"):
        vfd.open(tmp_path / "f", "w", journal=True)
    assert get(tmp_path / "f") == b"old"


def test_a_live_writers_journal_is_not_laid_over_another_file(tmp_path):
    put(tmp_path / "f", noise(1000, 1))
    put(tmp_path / "other", noise(3000, 2))
    writer = vfd.open(tmp_path / "f", "r+", journal=True)
    writer.write(0, b"new")
    os.replace(tmp_path / "other", tmp_path / "f")
    with pytest.raises(vfd.DamagedError, match="does not match"):
        get(tmp_path / "f")
    writer.abort()
    assert get(tmp_path / "f") == noise(3000, 2)


@each("driver", ["posix", "subfiling"])
def test_a_reader_whose_journal_was_removed_notices_a_writer(tmp_path, driver):
    (tmp_path / "live").mkdir()
    put(tmp_path / "live" / "f", b"old", driver_named(driver))
    with vfd.open(tmp_path / "live" / "f", "r+", journal=True):
        path = shutil.copytree(tmp_path / "live", tmp_path / "crashed") / "f"
    with vfd.open(path) as reader:
        os.unlink(f"{path}.vfd-journal")
        with vfd.open(path, "r+") as writer:
            writer.write(0, b"new")
        with pytest.raises(vfd.DamagedError, match="call refresh"):
            reader.read(0, 3)
        assert reader.refresh() and reader.read(0, 3) == b"new"


def test_a_version_is_gone_once_another_driver_has_replaced_the_file(tmp_path):
    put(tmp_path / "f", b"old")
    with vfd.open(tmp_path / "f") as reader:
        put(tmp_path / "f", b"new", driver_named("subfiling"))
        with pytest.raises(vfd.DamagedError, match="is gone"):
            vfd.open(reader.path, driver=reader.driver, version=reader.version)
