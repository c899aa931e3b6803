"""One value names a file and its state, and whatever stands for a reader carries it."""

import errno
import os
import pickle
import time

import h5netcdf
import h5py
import numpy as np
import pytest
from forks import in_child
from helpers import get, put, striped
from web import Web

import vfd
import vfd.h5
from vfd._file.journal import reader as journal_reader

DRIVERS = {
    "posix": "posix",
    "subfiling": striped(),
    "family": vfd.get_driver("family", member_size=1000),
    "memory": "memory",
    "backed": vfd.get_driver("memory", backing_store=True),
    "splitter": "splitter",
    "fsspec": "fsspec",
}
both_drivers = pytest.mark.parametrize("driver", ["posix", striped()], ids=["posix", "subfiling"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def whole_seconds(monkeypatch):
    """A file system that keeps times in whole seconds. To wait for the next one is a failure."""
    utime = os.utime

    def coarse(stat):
        def call(*arguments, **keywords):
            found = stat(*arguments, **keywords)
            fields, more = found.__reduce__()[1]
            times = {"st_mtime": fields[8], "st_mtime_ns": fields[8] * 10**9}
            return os.stat_result(fields, more | times)

        return call

    def coarse_utime(file, *, ns=None):
        utime(file, ns=tuple(t // 10**9 * 10**9 for t in ns or [time.time_ns()] * 2))

    monkeypatch.setattr(os, "stat", coarse(os.stat))
    monkeypatch.setattr(os, "fstat", coarse(os.fstat))
    monkeypatch.setattr(os, "utime", coarse_utime)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited for the clock"))


def version_of(path, driver=None, **keywords):
    with vfd.open(path, driver=driver, **keywords) as file:
        return file.version


def is_stale(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except vfd.DamagedError as error:
        return error.errno == errno.ESTALE
    return False


def place(name, tmp_path):
    return f"memory://{tmp_path}/f" if name == "fsspec" else "f", DRIVERS[name]


@pytest.mark.parametrize("name", DRIVERS)
@pytest.mark.parametrize("mode", ["r+", "w"])
def test_other_bytes_of_the_same_size_have_another_version(tmp_path, name, mode):
    path, driver = place(name, tmp_path)
    put(path, b"1" * 5000, driver)
    with vfd.open(path, driver=driver) as reader:
        first = pickle.loads(pickle.dumps(reader.version))
        assert first == version_of(path, driver) and not reader.refresh()
        assert get(path, driver, version=first) == b"1" * 5000
        with vfd.open(path, mode, driver=driver) as writer:
            writer.set_eoa(5000)
            writer.write(4000, b"2")
        assert is_stale(get, path, driver, version=first)
        assert reader.refresh() and reader.read(4000, 1) == b"2"
        assert first != reader.version == version_of(path, driver)


@pytest.mark.parametrize("name", sorted(DRIVERS.keys() - {"fsspec"}))
def test_a_plain_writers_flush_makes_a_new_version(name):
    driver = DRIVERS[name]
    put("f", b"1" * 5000, driver)
    with vfd.open("f", "r+", driver=driver) as writer, vfd.open("f", driver=driver) as reader:
        time.sleep(0.02)  # Past a tick of the kernel's clock.
        writer.write(4000, b"2")
        writer.flush(sync=False)
        assert reader.refresh() and reader.read(4000, 1) == b"2"


@pytest.mark.parametrize("version, mode", [("text", "r"), (None, "r+"), (None, "w")])
def test_a_version_is_only_for_a_reader(version, mode):
    put("f", b"old")
    with pytest.raises(vfd.OptionError, match="version"):
        vfd.open("f", mode, version=version or version_of("f"))
    assert get("f") == b"old"


@both_drivers
def test_a_commit_can_be_opened_by_its_version_while_its_journal_lasts(driver):
    versions = {}
    with vfd.open("f", "w", driver=driver, journal=True) as writer:
        for data in b"1" * 3000, b"22", b"3" * 4000:
            writer.set_eoa(len(data))
            writer.truncate()
            writer.write(0, data)
            writer.flush(sync=False)
            versions[data] = version_of("f")
        writer.write(0, b"4")
        assert all(get("f", version=version) == data for data, version in versions.items())
    assert all(is_stale(get, "f", version=version) for version in versions.values())


@both_drivers
@pytest.mark.parametrize("how", [{"journal": True}, {"staged": True}, {}], ids=str)
def test_with_times_in_whole_seconds_no_writer_waits_or_goes_unnoticed(whole_seconds, driver, how):
    versions = set()
    put("f", b"0", driver)
    for step in range(6):
        mode = "w" if step % 3 or "staged" in how else "r+"
        with vfd.open("f", journal=True) as reader:
            with vfd.open("f", mode, driver=driver, **how) as writer:
                writer.set_eoa(1)
                writer.write(0, b"%d" % (step + 1))
            assert is_stale(reader.read, 0, 1) or reader.read(0, 1) == b"%d" % step
        versions.add(version_of("f"))
    assert len(versions) == 6


@both_drivers
@pytest.mark.parametrize("writer_first", [False, True])
@pytest.mark.parametrize("end", [vfd.File.flush, vfd.File.close])
def test_a_journalled_reader_notices_a_writer_without_a_journal(driver, writer_first, end):
    put("f", b"1" * 5000, driver, journal=True)
    opened = {
        mode: vfd.open("f", mode, journal=mode == "r")
        for mode in sorted(["r", "r+"], reverse=writer_first)
    }
    with opened["r"] as reader, opened["r+"] as writer:
        time.sleep(0.02)  # Past a tick of the kernel's clock.
        writer.write(4000, b"2")
        end(writer)
        assert is_stale(reader.read, 4000, 1)
        assert reader.refresh() and reader.read(4000, 1) == b"2"


@both_drivers
def test_a_refresh_that_meets_a_replacement_does_not_pair_the_old_file_with_its_journal(
    monkeypatch, driver
):
    last_commit, writers = journal_reader.JournalReader._last_commit, []

    def after_a_replacement(*arguments):
        if not writers:
            writers.append(writer := vfd.open("f", "w", driver=driver, journal=True))
            writer.write(writer.allocate(2000), b"2" * 2000)
            writer.flush(sync=False)
        return last_commit(*arguments)

    put("f", b"1" * 3000, driver)
    with vfd.open("f", journal=True) as reader:
        monkeypatch.setattr(journal_reader.JournalReader, "_last_commit", after_a_replacement)
        moved = reader.refresh()
        with writers[0]:
            assert moved and reader.read(0, reader.eoa) == b"2" * 2000


def put_h5(path, value, driver=None, **keywords):
    with vfd.h5.File(path, "w", driver=driver, **keywords) as file:
        file["x"] = np.full(1000, value)
        file.attrs["step"] = value


@pytest.mark.parametrize("kind", ["raw", "hdf5"])
@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize("meanwhile", [None, b"no HDF5 file" * 100], ids=["missing", "garbage"])
def test_a_failed_refresh_can_be_tried_again(kind, journal, meanwhile):
    put_h5("f", 1)
    with (vfd.open if kind == "raw" else vfd.h5.File)("f", journal=journal) as reader:
        os.remove("f")
        if meanwhile and kind == "hdf5":
            put("f", meanwhile)
        for _ in range(2):
            with pytest.raises(OSError):
                reader.refresh()
        put_h5("f", 2, staged=True)
        assert reader.refresh()
        assert reader.read(0, reader.eoa) == get("f") if kind == "raw" else reader["x"][0] == 2


@pytest.mark.parametrize("name", DRIVERS)
def test_a_new_hdf5_reader_does_not_share_an_old_ones_view(tmp_path, name):
    path, driver = place(name, tmp_path)
    put_h5(path, 1, driver)
    put_h5("next", 2)
    with vfd.h5.File(path, driver=driver) as old:
        assert old.attrs["step"] == 1
        put(path, get("next"), driver)
        with vfd.h5.File(path, driver=driver) as new:
            assert new.attrs["step"] == new["x"][0] == 2


@pytest.mark.slow
def test_readers_of_a_url_that_was_replaced_never_mix():
    put_h5("old", 1)
    put_h5("new", 2)
    with Web() as web:
        web.put("/f", get("old"))
        with vfd.h5.File(f"{web.url}/f", driver="fsspec") as old:
            pickled = pickle.dumps(old["x"])
            web.put("/f", get("new"))
            with vfd.h5.File(f"{web.url}/f", driver="fsspec") as new:
                assert (new["x"][:] == 2).all() and (old["x"][:] == 1).all()
        assert is_stale(pickle.loads, pickled)


def commit(writer, value):
    writer["a"][:] = writer["b"][:] = value
    writer.flush()


@pytest.fixture(params=["posix", "subfiling"])
def writer(request):
    with vfd.h5.File("source", "w", driver=DRIVERS[request.param], journal=True) as file:
        with h5netcdf.File(file, "w") as netcdf:
            netcdf.dimensions = {"x": 4}
            for name in "ab":
                netcdf.create_variable(name, ("x",), "i8")
        commit(file, 1)
        yield file


def test_a_pickle_shows_its_readers_commit_or_raises(writer):
    with vfd.h5.File("source") as reader:
        pickled = pickle.dumps(reader["a"])
    commit(writer, 2)
    assert in_child(lambda: pickle.loads(pickled)[0]) == 1
    writer.close()
    assert is_stale(pickle.loads, pickled)


def test_links_and_virtual_datasets_stay_at_one_commit_until_a_refresh(writer):
    with h5py.File("top", "w") as top:
        layout = h5py.VirtualLayout((2,), "i8")
        for index, name in enumerate("ab"):
            layout[index] = h5py.VirtualSource("source", name, (4,))[0]
        top.create_virtual_dataset("virtual", layout)
        top["link"] = h5py.ExternalLink("source", "b")
    with vfd.h5.File("top") as top:
        assert top["virtual"][0] == 1
        pickled = pickle.dumps(top["virtual"])
        commit(writer, 2)
        assert [*top["virtual"][:], top["link"][0]] == [1, 1, 1]
        assert top.refresh() and [*top["virtual"][:], top["link"][0]] == [2, 2, 2]
        assert not top.refresh()
    assert pickle.loads(pickled)[:].tolist() == [1, 1]


@pytest.mark.slow
def test_dask_arrays_keep_their_commit_and_are_named_after_it(writer):
    import xarray

    with xarray.open_dataset("source", engine="vfd", chunks={"x": 1}) as data:
        old, pickled = data.a.persist(scheduler="sync"), pickle.dumps(data)
    commit(writer, 2)
    with xarray.open_dataset("source", engine="vfd", chunks={"x": 1}) as data:
        assert (data.a - old).compute(scheduler="sync").values.tolist() == [1] * 4
    with pickle.loads(pickled) as data:
        assert data.b.compute(scheduler="sync").values.tolist() == [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["posix", "subfiling", "family"])
def test_dask_names_change_when_a_plain_writer_has_been(name):
    import xarray

    def dask_name():
        with xarray.open_dataset("f", engine="vfd", driver=driver, chunks={}) as data:
            return data.x.data.name

    put_h5("f", 1, driver := DRIVERS[name])
    before = dask_name()
    assert dask_name() == before
    with vfd.h5.File("f", "r+", driver=driver) as file:
        file["x"][-1] = 2
    assert dask_name() != before


@pytest.mark.parametrize("journal", [False, True])
def test_a_flushed_write_is_not_undone_by_the_metadata_around_it(journal):
    with vfd.h5.File("f", "w") as file:
        file.update({name: np.zeros(4) for name in "abc"})
    with vfd.h5.File("f", "a") as file:
        file["d"] = np.zeros(4)
    with vfd.h5.File("f", "r+", journal=journal) as file:
        file["a"][...] = 7
        file["d"].attrs["step"] = 1
        file.flush()
        file["c"].attrs["step"] = 2
        file["d"].attrs.modify("step", 2)
    with h5py.File("f") as file:
        assert file["a"][...].tolist() == [7] * 4
