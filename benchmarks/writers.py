"""One file from independent writers, against a file for each, zarr, and xarray's `to_netcdf`."""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import dask
import dask.array
import distributed
import h5py
import numcodecs
import numpy as np
import samples
import xarray
import zarr
from harness import FOLDER, contest, peak_mib, report, wanted
from samples import BAND, CHUNKS, SIDE

import vfd

PLACE = FOLDER / "writers"
PATH = PLACE / "all.h5"
GZIP = {"chunks": CHUNKS, "compression": 4, "shuffle": True}


def reset():
    shutil.rmtree(PLACE, ignore_errors=True)
    PLACE.mkdir()


def stored():
    return sum(path.stat().st_size for path in PLACE.rglob("*") if path.is_file())


def groups(pool, numbers=range(1000)):
    def ours():
        with vfd.h5.File(PATH, "w") as file, file.share() as shared:
            pool.map(partial(samples.into_a_share, shared), numbers)

    def alone():
        with h5py.File(PATH, "w") as file:
            for number in numbers:
                samples.fill(file.create_group(f"samples/{number}"), number)

    def is_right(number):
        with h5py.File(PATH if PATH.exists() else PLACE / f"{number}.h5") as file:
            return samples.is_filled(file.get(f"samples/{number}", file), number)

    contenders = {
        "vfd": ours,
        "a file for each": lambda: pool.map(partial(samples.into_a_file, PLACE), numbers),
        "h5py alone": alone,
    }
    name = "1,000 groups from a pool, write"
    contest(name, contenders, reset, lambda: all(map(is_right, numbers[::9])), stored=stored)


def field():
    bands = (BAND,) * (SIDE // BAND), (SIDE,)
    return dask.array.map_blocks(samples.band, chunks=bands, meta=np.empty((0, 0), "f4"))


def has_the_field():
    expected = field().compute(scheduler="synchronous")
    if not PATH.exists():
        return np.array_equal(zarr.open_array(PLACE / "x.zarr")[...], expected)
    with h5py.File(PATH) as file:
        return np.array_equal(file["x"], expected)


def array(name):
    def ours():
        with vfd.h5.File(PATH, "w") as file:
            dataset = file.create_dataset("x", (SIDE, SIDE), "f4", **GZIP)
            with file.share(dataset) as shared:
                dask.array.store(field(), shared["x"], lock=False)

    def theirs():
        codecs = {"filters": [numcodecs.Shuffle(4)], "zarr_format": 2}
        codecs["compressors"] = numcodecs.Zlib(4)
        target = zarr.create_array(
            PLACE / "x.zarr", shape=(SIDE, SIDE), dtype="f4", chunks=CHUNKS, **codecs
        )
        dask.array.store(field(), target, lock=False)

    def alone():
        with h5py.File(PATH, "w") as file:
            file.create_dataset("x", data=field().compute(scheduler="synchronous"), **GZIP)

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(samples.warm_up, range(20)))
        with dask.config.set(scheduler="processes", pool=pool, chunksize=1):
            contenders = {"vfd": ours, "zarr": theirs, "h5py alone": alone}
            contest(name, contenders, reset, has_the_field, stored=stored)


def netcdf(name):
    dataset = xarray.Dataset({"x": (("row", "column"), field())})
    encoding = {"x": {"zlib": True, "complevel": 4, "shuffle": True, "chunksizes": CHUNKS}}
    contenders = {
        "vfd": lambda: vfd.h5.to_netcdf(dataset, PATH, encoding=encoding),
        "xarray": lambda: dataset.to_netcdf(PATH, engine="h5netcdf", encoding=encoding),
    }
    with ExitStack() as stack:
        if "cluster" in name:
            options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
            client = stack.enter_context(distributed.Client(n_workers=2, **options))
            client.run(samples.warm_up, 0)
        contest(name, contenders, reset, has_the_field, stored=stored)


def owner(pool, kind, count):
    reset()
    with ExitStack() as ending:
        file = ending.enter_context(vfd.h5.File(PATH, "w"))
        dataset = file.create_dataset("x", (count, 1024), "i4", chunks=(1, 1024))
        shared = ending.enter_context(file.share(dataset))
        if kind == "groups":
            pool.map(partial(samples.an_empty_group, shared), range(count))
        else:
            pool.map(partial(samples.hundred_chunks, shared), range(count // 100))
        began = time.perf_counter()
        peak = peak_mib(ending.close)
        seconds = time.perf_counter() - began
    with h5py.File(PATH) as file:
        if kind == "groups":
            assert len(file["samples"]) == count and file["samples/777"].attrs["number"] == 777
        else:
            assert np.array_equal(file["x"][:, -1], np.arange(count) // 100)
    report(f"the owner of {count:,} {kind}: ms", "vfd", seconds * 1e3)
    report(f"the owner of {count:,} {kind}: MiB", "vfd", peak)


def main():
    with multiprocessing.Pool(2) as pool:
        groups(pool)
        for kind in ("groups", "chunks"):
            for count in (10_000, 100_000) if wanted(f"the owner of {kind}") else ():
                owner(pool, kind, count)
    for name, measure in (
        ("gzip array from dask's processes, write", array),
        ("to_netcdf with dask's threads, write", netcdf),
        ("to_netcdf with dask's cluster on loopback, write", netcdf),
    ):
        if wanted(name):
            measure(name)
    shutil.rmtree(PLACE, ignore_errors=True)


if __name__ == "__main__":
    main()
