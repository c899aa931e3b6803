"""Several ranks write one HDF5 file on the stock h5py wheel."""

import errno
import json
import os
import subprocess
import time
from unittest import mock

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray
from h5_programs import Program
from helpers import contents, driver_named, fill, names, stock_contents
from numpy.testing import assert_array_equal

import vfd

mpi, each = pytest.mark.mpi, pytest.mark.parametrize
DRIVERS = ["mpio", "subfiling", "posix"]
LAYOUTS = [{}, {"chunks": (7, 3)}, {"chunks": (7, 3), "compression": "gzip"}]


def create(comm, folder, driver="mpio", **keywords):
    return vfd.h5.File(folder / "f.h5", "w", driver=driver_named(driver), comm=comm, **keywords)


def stock(comm, folder):
    """A context for stock h5py's view of the closed file."""
    comm.Barrier()
    return h5py.File(folder / "f.h5", locking=False)


@mpi(2, *(pytest.param(ranks, marks=pytest.mark.slow) for ranks in (3, 4)))
@each("driver", DRIVERS)
@each("seed", range(2))
def test_random_programs_match_serial_h5py(comm, folder, driver, seed):
    Program(comm, folder / "f.h5", driver_named(driver), [seed, comm.size, len(driver)]).run(40)


@mpi(4)
@each("layout", LAYOUTS)
def test_one_rank_has_no_rows(comm, folder, layout):
    rows = np.arange(150).reshape(30, 5)
    mine = slice(*[0, 10, 10, 20, 30][comm.rank : comm.rank + 2])
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", rows.shape, "i4", **layout)
        with dataset.collective:
            dataset[mine] = rows[mine]
        with dataset.collective:
            assert_array_equal(dataset[mine], rows[mine])
    with stock(comm, folder) as file:
        assert_array_equal(file["d"], rows)


@mpi(4)
@each("layout", LAYOUTS)
def test_scalars_on_unequal_numbers_of_rows(comm, folder, layout):
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", (10, 5), "f4", **layout)
        with dataset.collective:
            dataset[slice(*[0, 3, 6, 8, 10][comm.rank : comm.rank + 2])] = comm.rank + 1
    with stock(comm, folder) as file:
        assert file["d"][:, 4].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 4, 4]


@mpi(2)
@each("layout", LAYOUTS)
def test_a_block_copies_its_data_and_the_last_write_wins(comm, folder, layout):
    with create(comm, folder) as file:
        dataset, row = file.create_dataset("d", (8, 6), "i4", **layout), np.zeros(3, "i4")
        with dataset.collective:
            for number in (0, 1, 2, 1):
                row += 1
                file["d"].write_direct(row, dest_sel=np.s_[number, comm.rank :: 2])
        assert dataset[:4].tolist() == [[1] * 6, [4] * 6, [3] * 6, [0] * 6]


@mpi(2)
@each("compression", ["gzip", "lzf"])
@each("libver", ["earliest", "latest"])
@each("most", [500, 900, None])
def test_ranks_share_a_chunk_that_compresses_or_not(comm, folder, compression, libver, most):
    random, layout = np.random.default_rng(0), {"chunks": (500,), "maxshape": (most,)}
    with create(comm, folder, libver=libver) as file:
        dataset = file.create_dataset("d", (500,), "u1", compression=compression, **layout)
        for kinds in (2, 256, 256, 2, 256):
            values = random.integers(0, kinds, 500).astype("u1")
            with dataset.collective:
                dataset[comm.rank :: 2] = values[comm.rank :: 2]
            assert_array_equal(dataset, values)
    with stock(comm, folder) as file:
        assert_array_equal(file["d"], values)


@mpi(3)
def test_compression_is_shared_even_if_one_rank_has_all_the_data(comm, folder):
    with create(comm, folder, "log") as file:
        dataset = file.create_dataset("d", (9, 100), "i8", chunks=(1, 100), compression="gzip")
        comm.Barrier()
        before = (folder / "f.h5.log").read_text()
        with dataset.collective:
            if comm.rank == 0:
                dataset[...] = np.arange(900).reshape(9, 100)
        calls = map(json.loads, (folder / "f.h5.log").read_text()[len(before) :].splitlines())
        mine = [c for c in calls if (c["rank"], c["operation"][:5]) == (comm.rank, "write")]
        sizes = [dataset.id.get_chunk_info(3 * comm.rank + n).size for n in range(3)]
        assert [call["bytes"] for call in mine] == [sum(sizes)]
        assert_array_equal(dataset[...].ravel(), np.arange(900))


@mpi(3)
@each("driver", DRIVERS)
def test_what_all_ranks_write_alike(comm, folder, driver):
    with h5py.File("expected", "w", driver="core", backing_store=False) as file:
        fill(file)
        expected = contents(file)
    with create(comm, folder, driver) as file:
        fill(file)
    assert stock_contents(folder / "f.h5") == expected
    with vfd.h5.File(folder / "f.h5", comm=comm) as file:
        assert contents(file) == expected


@mpi(2)
@each("libver", ["earliest", "latest"])
def test_timestamps_may_differ(comm, folder, libver):
    with create(comm, folder, libver=libver) as file:
        time.sleep(1.1 * comm.rank)
        file.create_dataset("d", (4,), "i4", track_times=True)
        file["type"] = np.dtype("i2")
    assert list(stock_contents(folder / "f.h5")) == ["/", "d", "type"]


@mpi(2)
def test_what_is_left_of_a_deleted_header_may_differ(comm, folder):
    """At close, the record of free space overwrites part of it, and leaves its checksum."""
    with create(comm, folder, libver="latest", fs_strategy="fsm", fs_persist=True) as file:
        time.sleep(1.1 * comm.rank)
        for name in ("gone", "kept"):
            file.create_dataset(name, (4,), "u1", track_times=True)
        file.attrs["text"] = "Storing a string makes HDF5 write the headers."
        del file["gone"]
    assert list(stock_contents(folder / "f.h5")) == ["/", "kept"]


@mpi(2)
def test_held_values_that_begin_like_a_header(comm, folder):
    """Shrinking rewrites the last chunk, which waits with the metadata."""
    with create(comm, folder) as file:
        values = np.frombuffer(b"OHDR!", "u1")
        file.create_dataset("d", data=values, chunks=(5,), fillvalue=2).resize((4,))
    with stock(comm, folder) as file:
        assert file["d"][()].tobytes() == b"OHDR"


MISUSE = {
    "attrs.create('only'": lambda f, last: last or f.attrs.create("only", 1),
    "'mine'": lambda f, last: f.attrs.create("text", "mine" if last else "ours"),
    "(6,)": lambda f, last: f.create_dataset("shape", (5 + last,), "i4"),
    "'other'": lambda f, last: f.create_group("other" if last else "group"),
    "'data', [1, 3]": lambda f, last: f.__setitem__("data", [1, 2 + last]),
    "'alone'": lambda f, last: last and f.create_dataset("alone", data=[1, 2]),
    "'their'": lambda f, last: f["strings"].__setitem__(0, "their" if last else "other"),
    "del('kept')": lambda f, last: last and f.__delitem__("kept"),
    "resize((3,))": lambda f, last: f["kept"].resize((2 + last,)),
    "resize((9,))": lambda f, last: f["kept"].resize((8 + last,)),
    "flush": lambda f, last: last and f.flush(),
    "collective block": lambda f, last: last and _empty_block(f["kept"]),
}


def _empty_block(dataset):
    with dataset.collective:
        pass


@mpi(3)
@each("words", MISUSE)
@each("libver", ["earliest", "latest"])
def test_ranks_that_differ_all_hear_what_differed(comm, folder, words, libver):
    with pytest.raises(vfd.MismatchError) as caught, create(comm, folder, libver=libver) as file:
        file.create_dataset("kept", data=[1, 2, 3, 4], maxshape=(None,), chunks=(3,))
        file["strings"] = ["a", "b"]
        file.flush()
        flushed = contents(file)
        MISUSE[words](file, comm.rank == comm.size - 1)
    assert words in str(caught.value)
    with stock(comm, folder) as file:
        assert contents(file) == flushed


@mpi(2)
def test_space_that_the_flushed_file_uses_is_not_given_to_new_data(comm, folder):
    """Overwriting a large attribute frees its place, among the raw data."""
    with pytest.raises(vfd.MismatchError), create(comm, folder, libver="latest") as file:
        file.attrs["large"] = np.arange(9000)
        file["after"] = np.arange(9)
        file.flush()
        del file.attrs["large"]
        file.attrs["rank"] = comm.rank
        file.create_dataset("d", (8000,), "i8")[comm.rank :: 2] = -1
    with stock(comm, folder) as file:
        assert_array_equal(file.attrs["large"], np.arange(9000))


@mpi(2)
def test_what_cannot_work_is_refused_with_the_way_out(comm, folder):
    if comm.rank == 0:
        with h5py.File(folder / "f.h5", "w") as file:
            file.create_dataset("sparse", (8,), "i4", chunks=(2,))[0] = 5
            file.create_dataset("gzip", data=np.arange(8), compression="gzip")
            file["link"] = h5py.ExternalLink("other.h5", "/")
    comm.Barrier()
    with pytest.raises(vfd.OptionError, match="leave out rdcc_nbytes"):
        vfd.h5.File(folder / "f.h5", "w", comm=comm, rdcc_nbytes=1000)
    with pytest.raises(TypeError):
        vfd.h5.File(folder / "f.h5", "w", comm=comm, **({"bad": 1} if comm.rank else {}))
    with vfd.h5.File(folder / "f.h5", "r+", comm=comm) as file:
        for name in ("sparse", "gzip"):
            with file[name].collective:
                file[name][6 + comm.rank] = 9
        with pytest.raises(NotImplementedError, match="chunk cache"):
            file.create_dataset("cached", (8,), "i4", chunks=(2,), rdcc_nbytes=1000)
        with pytest.raises(NotImplementedError, match="open that file by itself"):
            file.create_group("link/new")
    with stock(comm, folder) as file:
        assert file["sparse"][:].tolist() == [5, 0, 0, 0, 0, 0, 9, 9]
        assert file["gzip"][:].tolist() == [0, 1, 2, 3, 4, 5, 9, 9]


@mpi(2)
def test_appending_to_a_serial_programs_dataset(comm, folder):
    if comm.rank == 0:
        with h5py.File(folder / "f.h5", "w") as file:
            file.create_dataset("d", data=[[1, 2]], maxshape=(None, 2), chunks=(1, 2), fillvalue=8)
    comm.Barrier()
    with vfd.h5.File(folder / "f.h5", "a", comm=comm) as file:
        file["d"].resize(3, axis=0)
        file["d"][2, comm.rank] = comm.rank
    with stock(comm, folder) as file:
        assert file["d"][:].tolist() == [[1, 2], [8, 8], [0, 1]]


@mpi(3)
@each("culprit", [0, 2])
@each("in_block", [False, True])
def test_one_ranks_exception(comm, folder, culprit, in_block):
    kind = KeyError if comm.rank == culprit else vfd.RankError
    with pytest.raises(kind), create(comm, folder, "subfiling") as file:
        file["kept"] = [1, 2]
        file.flush()
        with file["kept"].collective:
            if in_block and comm.rank == culprit:
                raise KeyError
        if comm.rank == culprit:
            raise KeyError
    assert not file
    assert list(stock_contents(folder / "f.h5")) == ["/", "kept"]


@mpi(2)
def test_an_exception_on_all_ranks_keeps_what_they_wrote(comm, folder):
    with pytest.raises(KeyError), create(comm, folder) as file:
        file.create_dataset("d", (2,), "i4")[comm.rank] = 7
        raise KeyError
    with stock(comm, folder) as file:
        assert file["d"][:].tolist() == [7, 7]


@mpi(2)
@each("layout", [{}, {"compression": "gzip", "chunks": (1, 20_000)}])
@each("columns", [np.s_[:], np.s_[::2]])
def test_a_full_disk_on_one_rank_of_a_collective_write(comm, folder, layout, columns):
    faults = vfd.get_driver("faults", fail_at=1, operations="write", ranks=1, errno="ENOSPC")
    file = vfd.h5.File(folder / "f.h5", "w", driver=faults, comm=comm)
    dataset = file.create_dataset("d", (2, 20_000), "i8", **layout)
    with pytest.raises(OSError) as caught, dataset.collective:
        dataset[comm.rank, columns] = 5
    assert caught.value.errno == errno.ENOSPC
    with pytest.raises(OSError):
        file.close()


@mpi(3)
def test_netcdf(comm, folder):
    with create(comm, folder, track_order=True) as file, h5netcdf.File(file, "w") as netcdf:
        netcdf.dimensions = {"time": None, "x": 6}
        netcdf.attrs["title"] = "shared"
        netcdf.create_variable("x", ("x",), data=np.arange(6) * 10)
        plain = netcdf.create_variable("plain", ("time", "x"), "f4", fillvalue=-1)
        packed = netcdf.create_variable("packed", ("x",), "i4", compression="gzip")
        netcdf.resize_dimension("time", 2)
        plain[1, comm.rank :: 3] = comm.rank
        with file["packed"].collective:
            packed[comm.rank :: 3] = comm.rank
    with xarray.open_dataset(folder / "f.h5", engine="h5netcdf") as found:
        assert found.plain[0].isnull().all()
        assert found.plain[1].values.tolist() == found.packed.values.tolist() == [0, 1, 2] * 2
        assert (found.title, found.x[5]) == ("shared", 50)


@mpi(2)
@each("driver", DRIVERS)
def test_staged(comm, folder, driver):
    with create(comm, folder, driver, staged=True) as file:
        file["old"] = 1
    count = comm.bcast(len(names(folder)))
    with pytest.raises(vfd.MismatchError), create(comm, folder, driver, staged=True) as file:
        file.attrs["rank"] = comm.rank
    with create(comm, folder, driver, staged=True) as file:
        file["new"] = 2
        file.flush()
        assert "old" in stock_contents(folder / "f.h5")
    assert "new" in stock_contents(folder / "f.h5")
    comm.Barrier()
    assert len(names(folder)) == count


@mpi(2)
@each("opener", [vfd.h5.File, h5py.File])
def test_copying_from_another_file(comm, folder, opener):
    if comm.rank == 0:
        with h5py.File(folder / "old.h5", "w") as file:
            fill(file)
    comm.Barrier()
    with opener(folder / "old.h5") as old, create(comm, folder) as new:
        for name in old:
            old.copy(name, new)
    assert stock_contents(folder / "f.h5")["gzip"] == stock_contents(folder / "old.h5")["gzip"]


@mpi(2)
@each("before", [0, 5])
def test_a_copy_has_all_ranks_earlier_writes_and_no_later_ones(comm, folder, before):
    stock_copy = h5py.Group.copy

    def copy(*arguments):
        time.sleep(0.2 * (comm.rank == 0))
        stock_copy(*arguments)

    with create(comm, folder) as file:
        source = file.create_dataset("source", (2,), "i8")
        if comm.rank == 0:
            time.sleep(0.2)
            source[0] = before
        with mock.patch.object(h5py.Group, "copy", copy):
            file.copy("source", "copy")
        source[comm.rank] = 9
    with stock(comm, folder) as file:
        assert (file["copy"][:].tolist(), file["source"][:].tolist()) == ([before, 0], [9, 9])


@mpi(2)
def test_low_level_writes_are_a_ranks_own_or_an_error(comm, folder):
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", (2, 3), "i8")
        h5py.Dataset(dataset.id)[comm.rank] = comm.rank + 1
    with stock(comm, folder) as file:
        assert file["d"][:, 2].tolist() == [1, 2]
    comm.Barrier()
    with pytest.raises(vfd.MismatchError), create(comm, folder) as file:
        dataset = file.create_dataset("d", (2,), "u1", chunks=(1,), shuffle=True)
        dataset.id.write_direct_chunk((comm.rank,), b"x")


@mpi(2)
def test_filling_a_skeleton_that_a_serial_program_made(comm, folder):
    if comm.rank == 0:
        with h5py.File(folder / "f.h5", "w") as file:
            file.attrs["title"] = "skeleton"
            for name, chunks in ("0", None), ("1", (2,)), ("unwritten", None):
                file.create_dataset(name, (4,), "i8", chunks=chunks)
    comm.Barrier()
    with vfd.h5.File(folder / "f.h5", "r+", comm=comm) as file:
        assert comm.rank or file.attrs["title"] == "skeleton"
        file[str(comm.rank)][:] = comm.rank + 1
        file.attrs["status"] = "done"
        file["doomed"], file["last"] = np.arange(1, 5), 0
        file.flush()
        del file["doomed"]
        file.flush()
        file.copy("unwritten", "copy")
    with stock(comm, folder) as file:
        assert [file[name][3] for name in ("0", "1", "unwritten", "copy")] == [1, 2, 0, 0]


@mpi(2)
def test_data_that_is_zeros_on_one_rank_is_compared_at_once(comm, folder):
    with pytest.raises(vfd.MismatchError), create(comm, folder) as file:
        file["x"] = np.full(3, comm.rank)
        comm.Barrier()


@mpi(2)
def test_no_write_of_a_block_is_dropped_silently(comm, folder):
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", (4, 2), "i4")
        with pytest.raises(KeyError), dataset.collective:
            dataset[0, comm.rank] = 1
            raise KeyError
        with dataset.collective:
            dataset[1, comm.rank] = 2
            file.flush()
            assert dataset[1].tolist() == [2, 2]
            dataset[2, comm.rank] = 3
            file.close()
    with stock(comm, folder) as file:
        assert file["d"][:, 1].tolist() == [1, 2, 3, 0]
    comm.Barrier()
    with pytest.raises(RuntimeError, match="writes are lost"), create(comm, folder) as file:
        dataset = file.create_dataset("d", (2,), "i4", compression="gzip")
        with pytest.raises(NotImplementedError, match="outside"), dataset.collective:
            dataset[comm.rank] = 1
            file.flush()


@mpi(2)
def test_the_fill_of_many_chunks_is_one_call(comm, folder):
    with create(comm, folder, "log") as file:
        assert file.create_dataset("d", (900,), "i4", chunks=(3,), fillvalue=7)[-1] == 7
    calls = map(json.loads, (folder / "f.h5.log").read_text().splitlines())
    raw_writes = [c for c in calls if c["type"] == "DRAW" and c["operation"].startswith("write")]
    assert [call["pieces"] for call in raw_writes] == [300]


@mpi(2)
def test_parallel_h5pys_opening_line(comm, folder):
    info = vfd.load_mpi().Info.Create({"cb_nodes": "1"})
    with vfd.h5.File(folder / "f.h5", "x", driver="mpio", comm=comm, info=info) as file:
        assert (file.driver, file.atomic) == ("mpio", False)
        assert isinstance(file.create_group("g").file, vfd.h5.File)
    info.Free()
    with pytest.raises(FileExistsError):
        vfd.h5.File(folder / "f.h5", "x", comm=comm)


@mpi(3)
@pytest.mark.hdf5_tools
def test_h5dump_reads_it(comm, folder):
    with create(comm, folder) as file:
        fill(file)
        dataset = file.create_dataset("shared", (6,), "i4", compression="gzip")
        with dataset.collective:
            dataset[comm.rank :: 3] = comm.rank
    if comm.rank == 0:
        # A tool that is built with MPI must not take itself for a rank of this job.
        alone = ["env", "-i", f"PATH={os.environ['PATH']}", "h5dump", folder / "f.h5"]
        assert "(0): 0, 1, 2, 0, 1, 2" in subprocess.check_output(
            alone, text=True, errors="replace"
        )
