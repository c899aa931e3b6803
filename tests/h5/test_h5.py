"""`vfd.h5.File` in one process, against stock h5py."""

import errno
import itertools
import json
import os
import shutil
from dataclasses import dataclass

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray
from helpers import contents, fill, get, names, put, script, stock_contents, striped, succeeds

import vfd

DRIVERS = {
    "posix": "posix",
    "subfiling": striped(),
    "memory": "memory",
    "family": vfd.get_driver("family", member_size=5000),
    "fsspec": "fsspec",
    "wrappers": vfd.get_driver("log", inner="splitter"),
    "seven bytes at a time": vfd.get_driver("faults", short=7),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


@pytest.fixture
def expected(tmp_path):
    with h5py.File(tmp_path / "stock.h5", "w") as file:
        fill(file)
        return contents(file)


@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
@pytest.mark.parametrize("keywords", [{}, {"libver": "latest", "userblock_size": 512}])
def test_both_ways_with_stock_h5py(tmp_path, path, expected, driver, keywords):
    with vfd.h5.File(path, "w", driver=driver, **keywords) as file:
        fill(file)
    (tmp_path / "plain.h5").write_bytes(get(path, driver))
    assert stock_contents(tmp_path / "plain.h5") == expected
    put(path, (tmp_path / "stock.h5").read_bytes(), driver)
    with vfd.h5.File(path, driver=driver) as file:
        assert contents(file) == expected


@pytest.mark.parametrize("chunks", [None, (7, 9, 2), (40, 50, 6)])
@pytest.mark.parametrize("few_pieces", [0, 1 << 16])
def test_random_slices_agree_with_numpy(path, monkeypatch, chunks, few_pieces):
    monkeypatch.setattr("vfd.h5._bridge.callbacks.FEW_PIECES", few_pieces)
    random, model = np.random.default_rng(0), np.zeros((40, 50, 6), "i4")

    def index():
        ends = np.sort(random.integers(0, np.add(model.shape, 1), (2, 3)), axis=0)
        key = [slice(a, b, random.integers(1, 4)) for a, b in ends.T]
        axis = random.integers(6)
        if axis < 3:
            key[axis] = np.flatnonzero(random.random(model.shape[axis]) < 0.5)
        return random.random(model.shape) < 0.1 if axis == 3 else tuple(key)

    with vfd.h5.File(path, "w") as file:
        dataset = file.create_dataset("d", data=model, chunks=chunks)
        for _ in range(60):
            key = index()
            values = random.integers(0, 99, model[key].shape).astype(random.choice(["i4", "f8"]))
            if values.size:
                dataset[key] = model[key] = values
            key = index()
            if model[key].size:  # h5py refuses a list beside an empty slice.
                np.testing.assert_array_equal(dataset[key].ravel(), model[key].ravel())
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["d"], model)


def test_modes_are_h5pys(path):
    for mode in ("r", "r+"):
        with pytest.raises(FileNotFoundError):
            vfd.h5.File(path, mode)
    for number, mode in enumerate(("a", "a", "r+")):
        with vfd.h5.File(path, mode) as file:
            file[str(number)] = number
    with pytest.raises(FileExistsError):
        vfd.h5.File(path, "x")
    with pytest.raises(ValueError, match="user block"):
        vfd.h5.File(path, "a", userblock_size=512)
    with pytest.raises(TypeError):
        vfd.h5.File(path, "w", libvre="latest")
    with vfd.h5.File(path) as file:
        assert (list(file), file.mode, file.driver) == (["0", "1", "2"], "r", "posix")
    with vfd.h5.File(path, "w") as file:
        assert not list(file)


@pytest.mark.parametrize("mode", ["r", "r+", "a"])
def test_a_file_that_is_not_hdf5_stays_as_it_was(path, mode):
    path.write_bytes(b"not HDF5" * 300)
    with pytest.raises(OSError, match="signature"):
        vfd.h5.File(path, mode)
    assert path.read_bytes() == b"not HDF5" * 300
    vfd.delete(path)


def test_opening_twice_is_as_in_h5py(path):
    with vfd.h5.File(path, "w") as first:
        with vfd.h5.File(path, "a") as second, vfd.h5.File(path) as third:
            second["x"] = 1
            assert third["x"][()] == 1
        with pytest.raises(OSError, match="already open"):
            vfd.h5.File(path, "w")
        first["y"] = 2
    with vfd.h5.File(path), pytest.raises(OSError, match="already open"):
        vfd.h5.File(path, "r+")
    assert list(stock_contents(path)) == ["/", "x", "y"]


def test_every_object_reached_is_ours(path):
    file = vfd.h5.File(path, "w", driver=striped())
    fill(file)
    dataset = file["a/b/chunked"]
    file["scale"] = np.arange(66)
    file["scale"].make_scale()
    dataset.dims[0].attach_scale(file["scale"])
    reached = [dataset.parent, file[dataset.ref], dataset.dims[0][0], *dataset.dims[0].values()]
    reached += [*file.values(), file.require_dataset("scale", (66,), "i8"), file.get("a")]
    file.visititems(lambda name, thing: reached.append(thing))
    assert all(isinstance(thing.file, vfd.h5.File) for thing in reached)
    dataset.file.close()
    assert not file
    assert "scale" in stock_contents(path)
    vfd.delete(path)


def test_a_dropped_file_lasts_as_long_as_its_objects(path):
    dataset = vfd.h5.File(path, "w").create_dataset("d", (3,), "i4")
    dataset[:] = 7
    del dataset
    with h5py.File(path, "r+") as file:
        assert file["d"][:].tolist() == [7, 7, 7]


def logged(path):
    with open(f"{path}.log") as log:
        return [json.loads(line) for line in log]


def test_selections_and_vectors_arrive_as_ours(path):
    with vfd.h5.File(path, "w", driver="log") as file:
        file.create_dataset("plain", (100, 100), "f8")[:, ::2] = np.ones((100, 50))
        file.create_dataset("chunked", data=np.ones((100, 100)), chunks=(10, 10))
        file["chunked"][:, ::10]
    calls = {(call["operation"], call["pieces"]) for call in logged(path) if call["type"] == "DRAW"}
    assert {("write_selection", 5000), ("read_vector", 1000)} <= calls


@pytest.mark.parametrize("shape, chunks", [((256 * 512,), (512,)), ((512, 512), (32, 32))])
def test_256_adjacent_chunks_take_a_few_system_calls(path, monkeypatch, shape, chunks):
    values, calls, preadv = np.arange(np.prod(shape)).reshape(shape), [], os.preadv
    with h5py.File(path, "w") as file:
        file.create_dataset("d", data=values, chunks=chunks)
    with vfd.h5.File(path) as file:
        dataset = file["d"]
        monkeypatch.setattr(os, "preadv", lambda *a: calls.append(a) or preadv(*a))
        np.testing.assert_array_equal(dataset[...], values)
    assert len(calls) <= 12  # The index's nodes count too.


@pytest.mark.parametrize("driver, libver", [("posix", "earliest"), ("subfiling", "latest")])
def test_failing_each_storage_call_in_turn(path, expected, driver, libver):
    def job(faults):
        with vfd.h5.File(path, "w", driver=faults, libver=libver) as file:
            fill(file)
            file.flush(sync=True)
        with vfd.h5.File(path, "r+", driver=faults) as file:
            del file["gzip"]
            file.create_dataset("gzip", data=np.arange(4200.0).reshape(60, 70), compression="gzip")
            assert contents(file) == expected

    for number in itertools.count(1):
        try:
            job(vfd.get_driver("faults", inner=DRIVERS[driver], fail_at=number, errno="ENOSPC"))
        except OSError as error:
            assert error.errno == errno.ENOSPC
            assert "injected" in str(error)
            assert not [found for found in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE) if found]
        else:
            break
    assert number > 20
    assert stock_contents(path) == expected


@pytest.mark.parametrize("use", [lambda f: f["d"][:], lambda f: "g/x" in f, lambda f: f.get("g")])
def test_a_drivers_exception_reaches_the_caller_as_itself(path, use):
    planted, armed = KeyError("the driver's own"), []

    class Raising(vfd.WrapperHandle):
        def forward(self, call):
            if armed and call.operation.startswith("read"):
                raise planted
            return super().forward(call)

    @dataclass(frozen=True)
    class Raiser(vfd.Wrapper):
        name = "raiser"

        def wrap(self, inner, request):
            return Raising(inner)

    with h5py.File(path, "w") as file:
        file["d"] = file["g/x"] = np.arange(100_000)
    with vfd.h5.File(path, driver=Raiser()) as file:
        armed.append(True)
        with pytest.raises(KeyError) as caught:
            use(file)
        assert caught.value is planted
        armed.clear()
        assert file["d"][5] == 5


@pytest.mark.parametrize("ending", ["", "raise KeyError"])
def test_exit_with_a_file_open(tmp_path, path, expected, ending):
    code = f"""
        import vfd, helpers
        file = vfd.h5.File("f.h5", "w", driver=helpers.striped())
        helpers.fill(file)
        kept = file["a"], file["gzip"].id, vfd.h5.File("other.h5", "w").create_group("g").id
        {ending}
    """
    assert script(code, cwd=tmp_path).status == (1 if ending else 0)
    assert stock_contents(path) == expected
    assert "g" in stock_contents(tmp_path / "other.h5")


def test_the_collector_runs_in_callbacks_and_on_a_drivers_thread(tmp_path):
    code = """
        import dataclasses, gc, threading, numpy as np, vfd

        class Collecting(vfd.WrapperHandle):
            def forward(self, call):
                thread = threading.Thread(target=gc.collect, args=(1,))
                thread.start()
                thread.join()
                gc.collect(1)
                return super().forward(call)

        @dataclasses.dataclass(frozen=True)
        class Driver(vfd.Wrapper):
            name = "collecting"
            def wrap(self, inner, request):
                return Collecting(inner)

        gc.disable()
        with vfd.h5.File("f.h5", "w", driver=Driver()) as file:
            for n in range(100):
                cycle = [file.create_dataset(f"z{n}", data=np.arange(99), compression="gzip")]
                cycle.append(cycle)
                del cycle
                file[f"p{n}"] = np.arange(99)
            assert all((dataset[:] == np.arange(99)).all() for dataset in file.values())
    """
    succeeds(script(code, cwd=tmp_path))


def test_an_interrupt_at_any_moment_leaves_a_whole_file(tmp_path):
    code = """
        import itertools, signal, h5py, numpy as np, vfd
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for trial in range(60):
            done = 0
            with vfd.h5.File("f.h5", "w") as file:
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.002 + trial * 37e-6)
                    for done in itertools.count():
                        file[str(done)] = np.arange(20_000)
                except KeyboardInterrupt:
                    pass
            with h5py.File("f.h5") as file:
                assert all((file[str(n)][:] == np.arange(20_000)).all() for n in range(done))
    """
    succeeds(script(code, cwd=tmp_path))


@pytest.mark.parametrize("driver", ["posix", "subfiling", "memory"])
def test_links_and_virtual_datasets_give_data_or_an_error(tmp_path, path, driver):
    driver = DRIVERS[driver]
    with vfd.h5.File(tmp_path / "source.h5", "w", driver=driver) as file:
        file["d"] = np.arange(6)
    layout = h5py.VirtualLayout((6,), "i8")
    layout[:] = h5py.VirtualSource("source.h5", "d", (6,))
    with vfd.h5.File(path, "w", driver=driver) as file:
        file["link"] = h5py.ExternalLink("source.h5", "d")
        file.create_virtual_dataset("virtual", layout, fillvalue=-1)
    for mode in ("r", "r+"):
        with vfd.h5.File(path, mode, driver=driver) as file:
            assert file["virtual"][:].tolist() == file["link"][:].tolist() == list(range(6))
            assert file["link"].file.filename.endswith("source.h5")
    put(tmp_path / "source.h5", b"something else" * 99, driver)
    with vfd.h5.File(path, driver=driver) as file, pytest.raises(OSError):
        file["virtual"][:]
    vfd.delete(tmp_path / "source.h5", driver=driver)
    with vfd.h5.File(path, driver=driver) as file:
        for read in (lambda: file["virtual"][:], lambda: np.array(file["virtual"])):
            with pytest.raises(FileNotFoundError, match=r"source\.h5"):
                read()
        with pytest.raises(KeyError):
            file["link"]


def test_h5netcdf_and_xarray(path):
    with (
        vfd.h5.File(path, "w", driver=striped(), track_order=True) as file,
        h5netcdf.File(file, "w") as netcdf,
    ):
        netcdf.dimensions = {"x": 3}
        netcdf.create_variable("x", ("x",), data=np.array([10, 20, 30]))
        netcdf.create_variable("t", ("x",), "f4")[:] = [1, 2, 3]
    with vfd.h5.File(path) as file:
        store = xarray.backends.H5NetCDFStore(h5netcdf.File(file, decode_vlen_strings=True))
        assert xarray.open_dataset(store).t.sel(x=20) == 2


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("name", ["part%d.h5", "plain.h5"])
def test_a_family_is_h5pys(tmp_path, expected, libver, name):
    folder = tmp_path / "family"
    folder.mkdir()
    path, theirs = folder / name, {"driver": "family", "memb_size": 4096, "libver": libver}
    pattern = path if "%" in name else folder / "plain-%06d.h5"
    with h5py.File(pattern, "w", **theirs) as file:
        fill(file)
    with vfd.h5.File(path, "r+", driver="family") as file:
        assert contents(file) == expected
        file["more"] = np.arange(3000)
    with h5py.File(pattern, **theirs) as file:
        assert file["more"][-1] == 2999
    with vfd.h5.File(path, "w", driver=vfd.get_driver("family", member_size="4K")) as file:
        fill(file)
    with h5py.File(pattern, **theirs) as file:
        assert contents(file) == expected
    vfd.delete(path, driver="family")
    assert names(folder) == []


def test_h5py_itself_is_untouched(path, tmp_path):
    with vfd.h5.File(path, "w") as file:
        fill(file)
    with h5py.File(shutil.copy(path, tmp_path / "copy.h5")) as file:
        assert type(file["gzip"]) is h5py.Dataset
        assert type(file["gzip"].file) is h5py.File


def test_work_that_is_shared_among_threads_goes_on_while_python_exits(tmp_path):
    """From then on, no pool of threads takes a job."""
    code = """
        import sys, time, numpy as np, vfd.h5
        from concurrent.futures import ThreadPoolExecutor

        def work():
            time.sleep(0.3)
            with vfd.h5.File(sys.argv[1], "w") as file:
                file.create_dataset("sieved", (3000, 1000), "f8")[:, ::2] = np.ones((3000, 500))
                file.create_dataset("gzip", data=np.ones((999, 999)), compression=1)
                file["sum"] = file["sieved"][:, ::2].sum() + file["gzip"][:].sum()

        ThreadPoolExecutor().submit(work)
    """
    succeeds(script(code, tmp_path / "f.h5"))
    with h5py.File(tmp_path / "f.h5") as file:
        assert file["sum"][()] == 3000 * 500 + 999 * 999
