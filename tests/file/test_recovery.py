"""Recovery changes only what is the dead writer's, and a refused open changes nothing."""

import errno
import fcntl
import os
import shutil
import stat
from pathlib import Path

import h5py
import numpy as np
import pytest
from crashes import files_of
from forks import crash
from helpers import DATA, get, names, noise, put, script, striped, succeeds

import vfd
import vfd.h5
from vfd._file.journal import view

OLD, LOG = noise(9000), "f.vfd-journal"
FAMILY = vfd.get_driver("family", member_size=4000)
both_drivers = pytest.mark.parametrize("driver", ["posix", striped()], ids=["posix", "subfiling"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def half_a_step(journal=True):
    file = vfd.open("f", "r+", journal=journal)
    file.write(1000, noise(2000, 1))
    file.write(file.allocate(700), noise(700, 2))
    yield


def refuses_unchanged(*calls):
    before = files_of(".")
    for call in calls or (vfd.recover, get, lambda path: vfd.open(path, "a")):
        with pytest.raises(vfd.DamagedError):
            call("f")
    return files_of(".") == before


@pytest.mark.parametrize("journal", [True, "sync"])
@pytest.mark.parametrize("written", [0, 1, 100_000])
@pytest.mark.parametrize("kind", ["raw", "hdf5"])
def test_a_journal_from_before_the_first_commit_spares_the_next_file_there(journal, written, kind):
    def writer():
        if kind == "raw":
            file = vfd.open("f", "w", journal=journal)
            file.write(file.allocate(written), noise(written))
        else:
            file = vfd.h5.File("f", "w", journal=journal)
            file["x"] = np.ones(written, "u1")
        yield

    crash(writer)
    with h5py.File("f", "w") as file:
        file["precious"] = np.arange(5000)
    assert refuses_unchanged()


@both_drivers
def test_a_journal_spares_the_next_file_there_whichever_driver_it_was_for(driver):
    put("f", OLD, driver)
    crash(half_a_step)
    Path("f").write_bytes(noise(9300, 3))
    assert refuses_unchanged()


@both_drivers
@pytest.mark.parametrize("mode", ["w", "x", "a"])
@pytest.mark.parametrize("journal", [False, True])
def test_a_journal_whose_file_was_removed_has_no_say_over_a_new_one(driver, mode, journal):
    put("f", OLD, driver)
    crash(half_a_step)
    os.remove("f")
    with vfd.open("f", mode, driver=driver, journal=journal) as file:
        file.write(file.allocate(3), b"new")
    assert get("f") == b"new" and not vfd.recover("f")


def test_a_journal_that_was_cut_short_anywhere_is_refused():
    put("f", OLD)
    crash(half_a_step)
    whole = Path(LOG).read_bytes()
    for size in range(0, len(whole), 192):
        Path(LOG).write_bytes(whole[:size])
        assert refuses_unchanged(vfd.recover), size
    Path(LOG).write_bytes(whole)
    assert vfd.recover("f") and get("f") == OLD


@both_drivers
def test_a_crashed_file_is_readable_however_many_records_its_last_step_has(monkeypatch, driver):
    def writer():
        file = vfd.open("f", "r+", journal=True)
        for addr in range(0, 9000, 100):
            file.write(addr, b"\0")
        yield

    monkeypatch.setattr(view, "MOST_RECORDS", 20)
    put("f", OLD, driver)
    crash(writer)
    assert get("f") == OLD


def fill_the_disk(monkeypatch):
    """From now on, no file can be made or made longer through Python's own calls."""
    pwrite, open_ = os.pwrite, open

    def pwrite_in_place(fd, data, addr):
        if addr + len(data) > os.fstat(fd).st_size:
            raise OSError(errno.ENOSPC, "full")
        return pwrite(fd, data, addr)

    def open_what_exists(file, mode="r", *more, **keywords):
        if not isinstance(file, int) and set(mode) & set("wx"):
            raise OSError(errno.ENOSPC, "full")
        return open_(file, mode, *more, **keywords)

    monkeypatch.setattr(os, "pwrite", pwrite_in_place)
    monkeypatch.setattr("builtins.open", open_what_exists)


@both_drivers
@pytest.mark.parametrize("by", ["close", "recover"])
def test_rolling_back_needs_no_new_space(monkeypatch, driver, by):
    put("f", OLD, driver)
    before = names(".")
    with monkeypatch.context() as patch:
        if by == "recover":
            crash(half_a_step)
            fill_the_disk(patch)
            assert vfd.recover("f")
        else:
            with pytest.raises(OSError, match="full"), vfd.open("f", "r+", journal=True) as file:
                file.write(0, b"2")
                fill_the_disk(patch)
                file.write(0, b"2" * 9000)
    assert names(".") == before and get("f") == OLD


@pytest.mark.parametrize("name", ["raw", "set", "run.h5"])
def test_what_the_second_release_left_on_two_ranks_is_recovered(name):
    shutil.unpack_archive(DATA / "journal_1_ranks.tar.gz", ".", filter="data")
    committed = Path(f"{name}.committed").read_bytes()
    assert get(name) == committed
    assert vfd.recover(name) and get(name) == committed


@pytest.mark.slow
@both_drivers
@pytest.mark.parametrize("journal", [True, "sync"])
def test_an_earlier_release_recovers_our_journals(driver, journal):
    if not (release := os.environ.get("VFD_EARLIER_RELEASE")):
        pytest.skip("VFD_EARLIER_RELEASE does not name a folder with an earlier release's packages")
    put("f", OLD, driver)
    crash(half_a_step, journal)
    code = f"""
        import sys, vfd
        assert vfd.__file__.startswith({release!r})
        shown = (file := vfd.open("f")).read(0, file.eoa)
        assert vfd.recover("f") and shown == (file := vfd.open("f")).read(0, file.eoa)
    """
    succeeds(script(code, env={"PYTHONPATH": release}))
    assert get("f") == OLD and LOG not in names(".")


class Refusing(vfd.Wrapper):
    name = "refusing"

    def wrap(self, inner, request):
        raise vfd.OptionError("refused")


@pytest.mark.parametrize("old", ["posix", striped()], ids=["plain", "set"])
@pytest.mark.parametrize("new", ["posix", striped()], ids=["by plain", "by set"])
@pytest.mark.parametrize("opener", [vfd.open, vfd.h5.File])
@pytest.mark.parametrize("how", [{}, {"journal": True}, {"staged": True}], ids=str)
def test_a_wrapper_that_refuses_leaves_the_old_file(old, new, opener, how):
    put("f", OLD, old)
    before = files_of(".")
    with pytest.raises(vfd.OptionError, match="refused"):
        opener("f", "w", driver=Refusing(new), **how)
    assert files_of(".") == before and get("f") == OLD


def test_ctrl_c_while_opening_leaves_the_old_file_and_no_lock():
    class Interrupted(Refusing):
        def wrap(self, inner, request):
            raise KeyboardInterrupt

    put("f", OLD)
    with pytest.raises(KeyboardInterrupt):
        vfd.open("f", "w", driver=Interrupted())
    with vfd.open("f", "r+") as file:
        assert file.read(0, file.eoa) == OLD


@pytest.mark.parametrize("inner", ["posix", FAMILY], ids=["posix", "family"])
@pytest.mark.parametrize("wrapper, option", [("log", "log_path"), ("splitter", "mirror_path")])
def test_a_side_file_that_cannot_be_made_leaves_the_old_file(inner, wrapper, option):
    put("f", OLD, inner)
    os.mkdir("folder")
    with pytest.raises(OSError):
        vfd.open("f", "w", driver=vfd.get_driver(wrapper, inner=inner, **{option: "folder"}))
    assert get("f", inner) == OLD


@pytest.mark.parametrize(
    "keyword",
    [
        {"libver": "none"},
        {"userblock_size": 3},
        {"fs_strategy": "any"},
        {"unknown": 1},
        {"rdcc_w0": 7},
    ],
    ids=str,
)
def test_a_bad_hdf5_keyword_leaves_the_old_file(keyword):
    put("f", OLD)
    with pytest.raises((ValueError, TypeError, KeyError)):
        vfd.h5.File("f", "w", **keyword)
    assert get("f") == OLD


@pytest.mark.parametrize("driver", ["posix", striped(), FAMILY], ids=["posix", "set", "family"])
@pytest.mark.parametrize("how", [{}, {"staged": True}, {"journal": "sync"}], ids=str)
@pytest.mark.parametrize("supported", [True, False])
def test_on_macos_every_sync_reaches_the_drive(monkeypatch, driver, how, supported):
    full, plain, control, command = [], [], fcntl.fcntl, 51

    def control_as_on_macos(fd, asked, *more):
        if asked != command:
            return control(fd, asked, *more)
        full.append(os.fstat(fd).st_ino)
        if not supported:
            raise OSError(errno.ENOTSUP, "as on SMB")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", command, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control_as_on_macos)
    monkeypatch.setattr(os, "fsync", lambda fd: plain.append(os.fstat(fd).st_ino))
    monkeypatch.delattr(os, "fdatasync")
    with vfd.open("f", "w", driver=driver, **({} if driver is FAMILY else how)) as file:
        file.write(file.allocate(9000), OLD)
        file.flush()
        found = [os.stat(name) for name in names(".") if not name.endswith(".tag")]
        assert {info.st_ino for info in found if stat.S_ISREG(info.st_mode)} <= set(full)
    assert plain == ([] if supported else full)
