"""A journalled file is at a commit after a kill, a failure or a power cut at any system call."""

import os
import random

import crashes
import power
import pytest
from helpers import driver_named, run, succeeds

import vfd
from vfd._file.journal import writer

POWER_CUTS = int(os.environ.get("VFD_POWER_CUTS", 1))  # For each system call.
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "job, driver, how, every",
    [
        ("raw r+", "posix", "kill", 9),
        pytest.param("raw w", "posix", "kill", 1, marks=slow),
        pytest.param("raw x", "posix", "kill", 5, marks=slow),
        pytest.param("raw w", "posix", "fail", 3, marks=slow),
        pytest.param("raw w", "subfiling", "kill", 5, marks=slow),
        pytest.param("raw w", "subfiling", "fail", 7, marks=slow),
        pytest.param("hdf5 earliest", "posix", "kill", 1, marks=slow),
        pytest.param("hdf5 latest", "posix", "fail", 5, marks=slow),
        pytest.param("hdf5 latest", "subfiling", "kill", 7, marks=slow),
    ],
)
def test_interrupting_the_writer_and_the_recovery(tmp_path, job, driver, how, every):
    """Most take only every nth call, unless VFD_EVERY_CALL is set."""
    every = 1 if os.environ.get("VFD_EVERY_CALL") else every
    succeeds(run(crashes.__file__, job, driver, how, every, cwd=tmp_path, limit=600))


def cut_the_power(folder, monkeypatch, job_name, driver_name, journal):
    job, driver, commits = crashes.job_named(job_name), driver_named(driver_name), []
    folder.mkdir()
    job.prepare(folder / "f", driver)
    monkeypatch.setattr(writer, "FULL_RECORDS", 24)

    def work():
        job.run(folder / "f", lambda: commits.append(1), driver=driver, journal=journal)

    with monkeypatch.context() as patch:
        moments = power.Disk(folder, patch).record(work, commits.__len__)
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    seen, dice = set(), random.Random(0)
    for number, (done, moment) in enumerate(moments * POWER_CUTS):
        crashes.restore(folder, power.after_a_power_cut(moment, dice))
        try:
            seen.add(crashes.check_wreck(job, folder / "f", done))
        except BaseException as error:
            error.add_note(f"at call {number} of {len(moments)}")
            raise
    assert seen == set(range(len(job.states)))


@pytest.mark.parametrize(
    "job, driver",
    [
        ("raw w", "posix"),
        pytest.param("raw r+", "posix", marks=slow),
        pytest.param("raw x", "posix", marks=slow),
        pytest.param("raw r+", "subfiling", marks=slow),
        pytest.param("hdf5 latest", "posix", marks=slow),
    ],
)
def test_losing_power(tmp_path, monkeypatch, job, driver):
    cut_the_power(tmp_path / "run", monkeypatch, job, driver, "sync")


def test_the_power_cuts_do_harm_a_journal_that_is_not_synced(tmp_path, monkeypatch):
    with pytest.raises((AssertionError, vfd.DamagedError), match=r"after \d commits|journal"):
        cut_the_power(tmp_path / "run", monkeypatch, "raw r+", "posix", True)
