"""What keeps the ranks' files alike, and the file on disk a state that the program was in."""

import os
import warnings
from contextlib import nullcontext
from functools import partial

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import tuned
from numpy.testing import assert_array_equal
from test_h5_parallel import create, stock

import vfd

mpi, each = pytest.mark.mpi, pytest.mark.parametrize
LIBVERS = ["earliest", "latest"]
PLUGINS = ["Bitshuffle", "Blosc", "Blosc2", "BZip2", "LZ4", "Sperr", "SZ", "SZ3", "Zfp", "Zstd"]


def by_rank_0(comm, work):
    if comm.rank == 0:
        work()
    comm.Barrier()


@mpi(2)
@each("plugin", PLUGINS)
def test_each_plugin_gives_what_a_serial_write_gives(comm, folder, plugin):
    values = (np.arange(32 * 256).reshape(32, 256) % 97).astype("f4")
    options = {"absolute": 0.1} if plugin in ("SZ", "SZ3") else {}
    layout = {"chunks": (16, 128), **getattr(hdf5plugin, plugin)(**options)}
    with h5py.File(folder / f"serial{comm.rank}.h5", "w", rdcc_nbytes=0) as file:
        expected = file.create_dataset("d", data=values, **layout)[...]
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", values.shape, "f4", **layout)
        with dataset.collective:
            dataset[comm.rank :: 2] = values[comm.rank :: 2]
    with stock(comm, folder) as file:
        assert_array_equal(file["d"], expected)


@mpi(2)
@each("rows", [1, 2])
def test_a_step_is_never_shown_before_its_data(comm, folder, rows):
    """With one row to a chunk, the new chunks publish nothing. With two, one is rewritten."""
    with create(comm, folder) as file:
        layout = {"maxshape": (None, 2, 50), "chunks": (rows, 1, 50), "compression": "gzip"}
        dataset = file.create_dataset("u", (0, 2, 50), "f8", **layout)
        for step in range(2):
            dataset.resize(step + 1, 0)
            with dataset.collective:
                dataset[step, comm.rank] = 5
            if step == 0:
                file.flush()
        file.abort()
    with stock(comm, folder) as file:
        assert_array_equal(file["u"], np.full((rows, 2, 50), 5.0))


@mpi(2)
def test_new_chunks_in_a_deleted_datasets_space_publish_nothing(comm, folder):
    with pytest.raises(vfd.MismatchError) as caught, create(comm, folder) as file:
        file["old"], file["keep"] = np.ones(1000), np.arange(5)
        del file["old"]
        file.flush()
        dataset = file.create_dataset("z", (4000,), "i4", chunks=(100,), compression="gzip")
        with dataset.collective:
            dataset[:] = np.arange(4000) // 100
        file.attrs["rank"] = comm.rank
    assert "since its last flush was dropped" in caught.value.__notes__[0]
    with stock(comm, folder) as file:
        assert list(file) == ["keep"]


@mpi(2)
def test_an_exception_in_a_filtered_block_loses_only_that_block(comm, folder):
    with pytest.raises(KeyError) as caught, create(comm, folder) as file:
        file["finished"] = np.arange(5)
        dataset = file.create_dataset("x", (2,), "i4", compression="gzip")
        with dataset.collective:
            dataset[comm.rank] = 1
            raise KeyError
    assert "writes are lost" in caught.value.__notes__[0]
    with stock(comm, folder) as file:
        assert (file["finished"][-1], file["x"][:].tolist()) == (4, [0, 0])


@mpi(2)
@each("layout", [{}, {"chunks": (1, 40)}, {"compression": "gzip"}])
@each("memory_bytes", [0, 1 << 20])
def test_a_ranks_writes_land_in_its_own_order(comm, folder, layout, memory_bytes):
    with tuned(spool_bytes=memory_bytes, round_bytes=96 << comm.rank), create(comm, folder) as file:
        dataset = file.create_dataset("x", (2, 40), "i4", **layout)
        with dataset.collective:
            dataset[comm.rank, ::2] = 1
            dataset[comm.rank, 1::2] = np.arange(20)
            space = dataset.id.get_space()
            space.select_hyperslab((comm.rank, 0), (1, 4))
            dataset.id.write(h5py.h5s.create_simple((4,)), space, np.full(4, 2, "i4"))
            dataset[comm.rank, 3] = 3
    with stock(comm, folder) as file:
        assert file["x"][:, :8].tolist() == [[2, 2, 2, 3, 1, 2, 1, 3]] * 2
        assert file["x"][:, -1].tolist() == [19, 19]


@mpi(2)
@each("layout", [{}, {"compression": "gzip"}])
def test_no_element_is_torn_between_ranks(comm, folder, layout):
    with create(comm, folder) as file:
        dataset = file.create_dataset("x", (50,), [("a", "i4"), ("b", "i4"), ("c", "i4")], **layout)
        values = np.zeros(50, [("b", "i8"), ("a", "i8")])
        values["a"] = values["b"] = 1 << 8 * comm.rank
        with dataset.collective:
            dataset[:] = values
            if comm.rank:
                dataset["c"] = np.arange(50)
    with stock(comm, folder) as file:
        assert {*file["x"]["a"], *file["x"]["b"]} <= {1, 256}
        assert_array_equal(file["x"]["c"], np.arange(50))


def copied_by_reference(file, source):
    source.create_group("g").attrs["r"] = source.create_dataset("t", (100,), "i4").ref
    file.copy(source["g"], "g", expand_refs=True)
    return file[file["g"].attrs["r"]]


def never_filled(file, source):
    created = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    created.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    created.set_chunk((10,))
    return file.create_dataset("t", (100,), "i4", dcpl=created)


def grown(file, source):
    dataset = file.create_dataset("t", (0,), "i4", maxshape=(None,), chunks=(10,))
    dataset.resize((100,))
    return dataset


@mpi(2)
@each("allocate", [copied_by_reference, never_filled, grown])
def test_reused_space_reads_as_the_fill_value(comm, folder, allocate):
    with h5py.File(folder / f"source{comm.rank}.h5", "w") as source, create(comm, folder) as file:
        file["junk"], file["pad"] = np.full(10_000, 9, "i4"), np.arange(3)
        del file["junk"]
        file.flush()
        assert not allocate(file, source)[:].any()


@mpi(2)
@each("libver", LIBVERS)
def test_one_rank_reads_attributes_and_strings(comm, folder, libver):
    texts = ["x" * (50 + n * 37 % 900) for n in range(30)]
    for mode in ("w", "r+"):
        with vfd.h5.File(folder / "f.h5", mode, comm=comm, libver=libver) as file:
            column = file.require_dataset("column", (30,), h5py.string_dtype())
            for n, text in enumerate(texts):
                file.attrs[f"{mode}{n}"] = column[n] = text
                if comm.rank == n % 2:
                    assert file.attrs[f"w{n // 3}"] == column.asstr()[n // 3] == texts[n // 3]
    with stock(comm, folder) as file:
        assert [file.attrs[f"r+{n}"] for n in range(30)] == texts
    assert os.path.getsize(folder / "f.h5") < 8 * sum(map(len, texts))


@mpi(2)
@each("libver", LIBVERS)
@each("kept", ["g", "g/d"])
def test_one_rank_keeps_a_handle_to_what_is_deleted(comm, folder, libver, kept):
    with create(comm, folder, libver=libver) as file:
        file["g/d"] = np.arange(1000)
        handle = file[kept] if comm.rank == 0 else None
        del file["g"]
        for step in range(3):
            file.attrs["text"] = "empties the cache"
            file.flush()
            file[f"new{step}"] = -np.arange(1000)
            if handle is not None:
                assert (handle["d"] if kept == "g" else handle)[-1] == 999
            handle = handle if step == 0 else None
    with stock(comm, folder) as file:
        assert [dataset[-1] for dataset in file.values()] == [-999] * 3


@mpi(2)
@each("libver", LIBVERS)
def test_a_nameless_dataset_gets_a_name_after_the_cache_was_emptied(comm, folder, libver):
    with create(comm, folder, libver=libver) as file:
        nameless = file.create_dataset(None, data=[1, 2])
        file.attrs["text"] = "empties the cache"
        file.flush()
        file["named"] = nameless
    with stock(comm, folder) as file:
        assert file["named"][:].tolist() == [1, 2]


@mpi(2)
@each("kind", [np.dtype([("a", "u1"), ("b", "f8")], align=True), np.dtype("g"), np.dtype("G")])
def test_padding_may_differ(comm, folder, kind):
    values = np.full(10 * kind.itemsize, comm.rank + 1, "u1").view(kind)
    for part in [values[name] for name in kind.names] if kind.names else [values]:
        np.add(np.zeros(10, part.dtype), 2, out=part)
    with create(comm, folder) as file:
        file["x"], file.attrs["x"] = values, values
        file.attrs.modify("x", values)
        file.create_dataset("filled", (4,), kind, fillvalue=values[0])
    with stock(comm, folder) as file:
        assert_array_equal(file["x"], values)


@mpi(2)
def test_a_region_reference_in_a_block(comm, folder):
    with create(comm, folder) as file:
        dataset = file.create_dataset("x", (2, 8), "i4", compression="gzip")
        regions = [dataset.regionref[rank : rank + 1, 2:6] for rank in range(2)]
        with dataset.collective:
            dataset[comm.rank] = 7
            assert (dataset[regions[comm.rank]] == 7).all()


DIFFERENCES = {
    "a value": lambda f, rank: f.attrs.create("a", rank),
    "an owner": lambda f, rank: f["/g"[: 1 + rank]].attrs.create("a", 1),
    "a name": lambda f, rank: f.create_group(f"h{rank}"),
    "a type": lambda f, rank: f.create_dataset("d", (1,), "if"[rank] + "4"),
    "a level": lambda f, rank: f.create_dataset("d", (1,), "i4", compression=1 + rank),
    "a link": lambda f, rank: f.__setitem__("link", h5py.SoftLink(f"/{rank}")),
    "a limit": lambda f, rank: f.create_dataset("d", (1,), "i4", maxshape=(5 + rank,), chunks=(1,)),
}


@mpi(2)
@each("difference", DIFFERENCES)
def test_a_difference_is_raised_at_the_next_step(comm, folder, difference):
    with create(comm, folder) as file:
        dataset = file.create_group("g").create_dataset("x", (2,), "i4")
        with pytest.raises(vfd.MismatchError):
            DIFFERENCES[difference](file, comm.rank)
            with dataset.collective:
                pass


@mpi(2)
def test_differing_first_keeps_rank_0s_values_with_one_warning(comm, folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with create(comm, folder, differing="first") as file:
            file.attrs["id"] = "x" * (1 + 5000 * comm.rank)
            file["time"] = [1.5 + comm.rank]
            file.create_dataset("packed", data=np.arange(9) + comm.rank, compression="gzip")
            file.create_dataset("date", (1,), h5py.string_dtype())[:] = [f"day {comm.rank}"]
    assert comm.allreduce(len(caught)) == 1
    with stock(comm, folder) as file:
        found = file.attrs["id"], file["time"][0], file["packed"][8], file["date"][0]
        assert found == ("x", 1.5, 8, b"day 0")
    comm.Barrier()
    for name, value in (f"a{comm.rank}", 1), ("a", [1] * (1 + comm.rank)):
        with pytest.raises(vfd.MismatchError), create(comm, folder, differing="first") as file:
            file.attrs[name] = value


@mpi(3)
def test_a_block_on_the_file_covers_datasets_that_are_made_in_it(comm, folder):
    with create(comm, folder) as file, file.collective:
        assert file.comm is comm
        packed = file.create_dataset("packed", (3,), "i4", maxshape=(None,), compression="gzip")
        text = file.create_dataset("text", (3,), h5py.string_dtype(), maxshape=(None,))
        packed[comm.rank], text[comm.rank] = comm.rank + 1, "t" * comm.rank
        assert (packed[comm.rank], text.asstr()[comm.rank]) == (comm.rank + 1, "t" * comm.rank)
        for dataset in (packed, text):
            dataset.resize((4,))
        file.flush()
        assert packed[:].tolist() == [1, 2, 3, 0]
        if comm.rank == 1:
            packed[3], text[3] = 9, "last"
    with stock(comm, folder) as file:
        assert file["packed"][:].tolist() == [1, 2, 3, 9]
        assert file["text"][:].tolist() == [b"", b"t", b"tt", b"last"]


@mpi(3)
@each("layout", [{}, {"compression": "gzip"}])
def test_append_in_rank_order(comm, folder, layout):
    with create(comm, folder) as file:
        grid = file.create_dataset("grid", (1, 2), "i4", maxshape=(None, 2), **layout)
        ragged = file.create_dataset("ragged", (0,), h5py.vlen_dtype("i4"), maxshape=(None,))
        where = grid.append(np.full((comm.rank, 2), comm.rank))
        assert where == [slice(1, 1), slice(1, 2), slice(2, 4)][comm.rank]
        with pytest.raises(ValueError, match="do not fit"):
            grid.append(np.ones((1, 2 + (comm.rank == 1))))
        ragged.append([range(comm.rank)] * 2)
    with stock(comm, folder) as file:
        assert file["grid"][:, 1].tolist() == [0, 1, 2, 2]
        assert [len(row) for row in file["ragged"]] == [0, 0, 1, 1, 2, 2]


@mpi(2)
def test_a_writer_reads_through_links_and_changes_nothing_there(comm, folder):
    def prepare():
        with h5py.File(folder / "source.h5", "w", libver="latest") as file:
            file["g/d"] = np.arange(6)

    by_rank_0(comm, prepare)
    before = (folder / "source.h5").read_bytes()
    layout = h5py.VirtualLayout((6,), "i8")
    layout[:] = h5py.VirtualSource("source.h5", "g/d", (6,))
    with create(comm, folder) as file:
        file["link"] = h5py.ExternalLink("source.h5", "g")
        file.create_virtual_dataset("virtual", layout)
        if comm.rank:
            assert dict(file.items())["link"]["d"][:].tolist() == file["virtual"][:].tolist()
        for change in (
            lambda: file["link/d"].__setitem__(0, 9),
            lambda: file["link"].attrs.create("a", 1),
            lambda: file.create_dataset("link/new", data=1),
            lambda: file.__delitem__("link/d"),
        ):
            with pytest.raises(NotImplementedError, match="another file"):
                change()
        with file["link/d"].parent.file, pytest.raises(NotImplementedError, match="another file"):
            file.create_group("link/while it is open")
        file.copy("link/d", "copy")
    assert (folder / "source.h5").read_bytes() == before
    with stock(comm, folder) as file:
        assert file["copy"][-1] == 5


@mpi(2)
def test_an_empty_filtered_dataset_takes_no_space(comm, folder):
    with create(comm, folder) as file:
        dataset = file.create_dataset("d", (10**6, 10**6), "u1", chunks=(99, 99), compression=1)
        with dataset.collective:
            dataset[comm.rank * 10**5, 0] = 1
        assert dataset.id.get_num_chunks() == 2


@mpi(3)
@each("readers", [3, 2])
def test_ranks_read_together_if_all_read_and_else_alone(comm, folder, readers):
    values = np.arange(1 << 20).reshape(-1, 256)
    with create(comm, folder) as file:
        file["d"] = values
    with (
        tuned(meeting_ms=30_000 if readers == 3 else 80),
        vfd.h5.File(folder / "f.h5", driver="log", comm=comm) as file,
        file["d"].collective,
    ):
        for _ in range(2):
            comm.Barrier()
            if comm.rank < readers:
                assert_array_equal(file["d"][:, comm.rank :: 3], values[:, comm.rank :: 3])
    together = (folder / "f.h5.log").read_text().count('"transfer": "collective"')
    assert together == (6 if readers == 3 else 0)


@mpi(2)
@pytest.mark.parametrize("width", [0, 1])
def test_a_write_of_no_field_changes_nothing(comm, folder, width):
    """For a nested field, h5py builds a memory type with no members."""
    kind = np.dtype([("a", "i4"), ("c", [("x", "u1"), ("y", "c8")])], align=True)

    def outcome(file, block):
        dataset = file.create_dataset("x", (4, width), kind, maxshape=(4, 1), compression="gzip")
        try:
            with block(dataset):
                dataset[[0, 1, 3], :, "c"] = np.ones((3, width), kind["c"])
        except ValueError as error:  # As older h5py does.
            return str(error)
        return dataset[...].tolist()

    with h5py.File(folder / f"stock{comm.rank}.h5", "w") as model, create(comm, folder) as file:
        assert outcome(file, lambda dataset: dataset.collective) == outcome(model, nullcontext)


@mpi(2)
@each("late", ["nobody", "by a barrier", "by a call"])
def test_ranks_write_together_if_all_come_and_else_at_the_end(comm, folder, late):
    values = np.arange(1 << 19).reshape(-1, 256)
    patience = tuned(meeting_ms=30_000 if late == "nobody" else 300)
    with patience, create(comm, folder) as file, file.collective:
        dataset = file.create_dataset("d", values.shape, "i8")
        between = {"nobody": int, "by a barrier": comm.Barrier}.get(
            late, partial(file.create_group, "g")
        )
        if comm.rank:
            between()
        dataset[:, comm.rank :: 2] = values[:, comm.rank :: 2]
        if not comm.rank:
            between()
        assert bool(file.vfd_session.store.queue.rounds) == (late != "nobody")
    with stock(comm, folder) as file:
        assert_array_equal(file["d"], values)


@mpi(2)
def test_strings_that_are_broadcast_in_a_block(comm, folder):
    with create(comm, folder) as file, file.collective:
        dataset = file.create_dataset("s", (4, 2), h5py.string_dtype())
        dataset[2 * comm.rank : 2 * comm.rank + 2] = [f"a{comm.rank}", f"b{comm.rank}"]
    with stock(comm, folder) as file:
        assert file["s"][:].tolist() == [[b"a0", b"b0"]] * 2 + [[b"a1", b"b1"]] * 2


@mpi(2)
def test_writes_to_a_deleted_dataset_never_reach_its_successor(comm, folder):
    with create(comm, folder, libver="latest") as file:
        old = file.create_dataset("old", (1000,), "i4")
        file.attrs["large"], file["end"] = np.arange(20_000), np.arange(5000)
        file.flush()
        with file.collective:
            old[comm.rank :: 2] = 7
            del old, file["old"], file.attrs["large"]
            file["new"] = np.ones(1000, "i4")
        assert (file["new"][:] == 1).all()


@mpi(2)
def test_strings_are_stored_during_a_visit(comm, folder):
    with create(comm, folder) as file:
        file["g/a"] = 1
        assert file.visititems(lambda name, thing: thing.attrs.create("units", name)) is None
        assert (file.visit(lambda name: name), file["g/a"].attrs["units"]) == ("g", "g/a")


@mpi(2)
def test_a_block_holds_back_no_other_datasets_writes(comm, folder):
    with create(comm, folder) as file:
        a, b = (file.create_dataset(name, (40,), "i4") for name in "ab")
        with a.collective:
            b[comm.rank :: 2] = comm.rank + 1
            comm.Barrier()
            assert b[:4].tolist() == [1, 2, 1, 2]


@mpi(2)
def test_one_rank_reads_a_copy_of_a_compact_dataset(comm, folder):
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    with create(comm, folder) as file:
        file.create_dataset("x", data=["a", "b"], dtype=h5py.string_dtype(), dcpl=compact)
        file.copy("x", "y")
        file.flush()
        if comm.rank:
            assert file["y"][1] == b"b"


@mpi(2)
@each("call", ["copy", "strings"])
def test_zeroing_reused_space_spares_the_metadata_of_a_paged_file(comm, folder, call):
    """Its metadata and raw data share the free space, and HDF5 allocates some as it flushes."""
    with create(comm, folder, libver="latest", fs_strategy="page") as file:
        file.update({f"g/{number}": number for number in range(12)})
        file.copy("g/0", "x") if call == "copy" else file.create_dataset("x", data=["text"])
    if comm.rank == 0:
        with h5py.File(folder / "f.h5", "r+") as file:
            file["g/more"] = 12
            assert sorted(member[()] for member in file["g"].values()) == list(range(13))


@mpi(2)
def test_space_that_creating_a_parent_frees_reads_as_zeros(comm, folder):
    """With its ninth link, a group moves its links out of its header."""
    with create(comm, folder, libver="latest", fs_strategy="page", fs_page_size=512) as file:
        for number in range(12):
            assert not file.create_dataset(f"{'n' * 600}{number}/x", (128,), "f4")[:].any()
            file.flush()
