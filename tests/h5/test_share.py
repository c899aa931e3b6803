"""One file from independent writers, against stock h5py writing it alone."""

import ctypes
import gc
import io
import multiprocessing
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import patch

import h5py
import numpy as np
import pytest
from forks import in_child
from helpers import contents, descriptors_in, names, noise, stock_contents, striped
from writers import require_alike, share_out, write_alone

import vfd
from vfd._file.lending import reports

each, slow = pytest.mark.parametrize, pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "f.h5"


def compare(path, seed, mapping=map, ours=None, **keywords):
    with vfd.h5.File(path, "w", **keywords, **ours or {}) as file:
        share_out(file, seed, mapping)
    write_alone(alone := path.parent.with_name("alone.h5"), seed, **keywords)
    assert not [name for name in names(path.parent) if "vfd-" in name]
    require_alike(path, alone, seed)
    return alone


def add(shared, name, value=1):
    with shared.create_group(name) as group:
        group["x"] = value


@each("libver", [*(pytest.param(v, marks=slow) for v in ("earliest", "v108", "v110")), "latest"])
def test_forked_workers_give_the_serial_file(path, libver):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        compare(path, len(libver), pool.map, libver=libver)


@slow
def test_spawned_workers_need_no_mpi(path, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "/no/such/library")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        compare(path, 1, pool.map)


SETTINGS = [
    ({}, {"userblock_size": 1024}),
    ({"journal": True}, {"track_order": True, "libver": ("v112", "latest")}),
    ({"staged": True}, {"fs_strategy": "fsm", "fs_persist": True}),
    ({"journal": "sync"}, {"alignment_interval": 512, "alignment_threshold": 100}),
    ({"driver": striped(), "journal": True}, {"libver": "v114"}),
    ({"driver": striped(), "staged": True}, {"fs_strategy": "none"}),
]


@each("number", [0, *(pytest.param(n, marks=slow) for n in range(1, len(SETTINGS)))])
def test_threads_give_the_serial_file(path, number):
    path.write_text("An old file, so that a journal's first commit replaces it.")
    with ThreadPoolExecutor(3) as pool:
        compare(path, 20 + number, pool.map, SETTINGS[number][0], **SETTINGS[number][1])


@slow
def test_a_file_with_shared_messages_and_other_trees(path):
    hdf5, alone = ctypes.CDLL(h5py.defs.__file__), path.parent.with_name("alone.h5")
    created = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    for name, *arguments in [
        ("shared_mesg_nindexes", 1),
        ("shared_mesg_index", 0, 0x182A, 1),
        ("sym_k", 3, 2),
        ("istore_k", 5),
    ]:
        assert getattr(hdf5, f"H5Pset_{name}")(ctypes.c_int64(created.id), *arguments) >= 0
    h5py.h5f.create(bytes(path), fcpl=created).close()
    with vfd.h5.File(path, "r+") as file:
        share_out(file, 3, map)
    write_alone(alone, 3)
    require_alike(path, alone, 3)


@pytest.mark.hdf5_tools
@each("libver", ["earliest", "v114"])
def test_h5diff_agrees(path, libver):
    alone = compare(path, 4, libver=(libver, "v114"))
    with h5py.File(path, "r") as file:  # HDF5's tools lack this filter of h5py's.
        file.visit((found := []).append)
        lzf = [name for name in found if getattr(file[name], "compression", None) == "lzf"]
    command = ["h5diff", *(f"--exclude-path=/{name}" for name in lzf), path, alone]
    assert subprocess.run(command, timeout=60).returncode == 0
    with h5py.File(path, "r+") as file:
        file["deep/gzip"][0, 0] += 1
    assert subprocess.run(command, timeout=60).returncode == 1


def test_scales_and_region_references_work_in_a_group(path):
    with vfd.h5.File(path, "w") as file, file.share() as shared, shared.create_group("g") as group:
        group["x"], group["u"] = np.arange(3.0), np.arange(3)
        group["x"].make_scale("x")
        group["u"].dims[0].attach_scale(group["x"])
        group.attrs["part"] = group["u"].regionref[1:]
    with h5py.File(path) as file:
        assert file["g/u"].dims[0][0].name == "/g/x"
        assert file["g/u"][file["g"].attrs["part"]].tolist() == [1, 2]


def test_whole_chunks_are_not_copied_and_little_space_is_lost(path):
    rows = np.frombuffer(noise(40 << 17), "u1").reshape(40, -1)
    with vfd.h5.File(path, "w") as file:
        file.create_dataset("x", rows.shape, "u1", chunks=(1, 1 << 15), compression=1)
        with file.share("x") as shared:
            for number, row in enumerate(rows):
                shared["x"][number] = row
                add(shared, f"g{number}", "text")
            written = path.read_bytes()
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], rows)
        chunk = file["x"].id.get_chunk_info(159)
        assert written[chunk.byte_offset :].startswith(
            file["x"].id.read_direct_chunk((39, 3 << 15))[1]
        )
    assert path.stat().st_size < 1.1 * rows.nbytes + 40 * 4096


def test_a_share_that_needs_no_new_metadata_still_leaves_a_whole_file(path):
    with vfd.h5.File(path, "w") as file:
        file["first"] = 1
    with vfd.h5.File(path, "r+") as file, file.share() as shared:
        add(shared, "g")
    with h5py.File(path, "r+") as file:
        file["large"] = np.full(100_000, 9)
        assert file["g/x"][()] == 1


def test_a_task_that_raises_leaves_nothing_and_may_be_retried(path):
    with vfd.h5.File(path, "w") as file, file.share() as shared:
        for name in ("again", "never/ever"):
            with pytest.raises(KeyError), shared.create_group(name) as group:
                group["junk"] = np.ones(100_000)
                raise KeyError
            assert not group
        add(shared, "again")
    assert list(stock_contents(path)) == ["/", "again", "again/x"]


@each("taken", ["twice", "old", "old/data/below"])
def test_the_first_of_a_path_stays_and_the_end_raises(path, taken):
    with vfd.h5.File(path, "w") as file:
        file["old/data"] = 0
        with pytest.raises(ValueError, match=f"/{taken}' was left out"), file.share() as shared:
            for value, name in enumerate(["twice/inner", "twice", taken, "z"]):
                add(shared, name, value)
        file["afterwards"] = 1
    with h5py.File(path) as file:
        assert [file[f"{name}/x"][()] for name in ("twice/inner", "twice", "z")] == [0, 1, 3]
        assert list(file["old"]) == ["data"]


@each(
    "trespass",
    [
        lambda group: group.create_group("/elsewhere"),
        lambda group: group.parent.attrs.create("a", 1),
        lambda group: group.file.attrs.create("a", 1),
        lambda group: group.__setitem__("up", group.parent),
        lambda group: group.parent.move("b", "c"),
    ],
)
def test_a_change_outside_the_group_is_refused(path, trespass):
    with vfd.h5.File(path, "w") as file, file.share() as shared:
        with pytest.raises(io.UnsupportedOperation, match="outside"):  # noqa: SIM117
            with shared.create_group("a/b") as group:
                trespass(group)
        add(shared, "a/d")
    assert list(stock_contents(path)) == ["/", "a", "a/d", "a/d/x"]


def test_a_group_is_not_given_what_an_earlier_one_has_deleted(path):
    with vfd.h5.File(path, "w") as file, file.share() as shared:
        with shared.create_group("a") as group:
            group["gone"], group["last"] = np.ones(50), 1
            del group["gone"]
        with shared.create_group("b") as group:
            group.create_dataset("x", (50,), "f8")[0] = 2
    with h5py.File(path) as file:
        assert file["b/x"][:].tolist() == [2] + [0] * 49


def test_the_owner_can_only_read_during_a_share(path):
    with vfd.h5.File(path, "w") as file:
        file["plain"] = [1, 2]
        zipped = file.create_dataset("zipped", data=np.arange(99), compression=1, maxshape=(None,))
        before = contents(file)
        with file.share():
            assert zipped[3] == zipped[3] == 3
            for change in (
                lambda: file.create_group("g"),
                lambda: file.__setitem__("d", 1),
                lambda: file.__delitem__("plain"),
                lambda: file.attrs.create("a", 1),
                lambda: file["plain"].__setitem__(0, 5),
                lambda: zipped.__setitem__(3, np.int64(5)),
                lambda: zipped.resize((100,)),
                lambda: file.share().__enter__(),
                file.flush,
            ):
                with pytest.raises(io.UnsupportedOperation, match="shared now"):
                    change()
        assert contents(file) == before
        zipped[3] = 5


@each("ending", ["raise", "close"])
def test_a_share_that_is_cut_short_keeps_what_was_finished(path, ending):
    expected = pytest.raises(KeyError) if ending == "raise" else nullcontext()
    with vfd.h5.File(path, "w") as file, expected:  # noqa: SIM117
        with file.share(file.create_dataset("d", (2,), "i4")) as shared:
            add(shared, "g")
            array = pickle.loads(pickle.dumps(shared["/d"]))
            array[1] = 5
            file.close() if ending == "close" else {}["key"]
    assert (array.shape, array.dtype, array.chunks) == ((2,), "i4", None)
    for late in (lambda: add(shared, "h"), lambda: array.__setitem__(0, 1)):
        with pytest.raises(ValueError, match="has ended"):
            late()
    with h5py.File(path) as file:
        assert (list(file), file["d"][:].tolist()) == (["d", "g"], [0, 5])
    assert names(path.parent) == ["f.h5"]


@each("how", ["journal", "staged"])
def test_abort_takes_a_share_back(path, how):
    with vfd.h5.File(path, "w") as file:
        file["old"] = 1
    before = path.read_bytes()
    with vfd.h5.File(path, "r+" if how == "journal" else "w", **{how: True}) as file:
        with file.share() as shared:
            add(shared, "g")
        with vfd.h5.File(path, journal=True) as reader:
            assert "g" in file and list(reader) == ["old"]
        file.abort()
    assert (path.read_bytes(), names(path.parent)) == (before, ["f.h5"])


def test_wrong_assignments_raise_as_in_h5py(path):
    with (
        vfd.h5.File(path, "w") as file,
        file.share(file.create_dataset("d", (4, 3), "i1")) as shared,
    ):
        for key, value, error in [
            (4, 1, IndexError),
            (np.s_[::-1], 1, ValueError),
            ((0, 0, 0), 1, IndexError),
            ([0, 1], 1, TypeError),
            (True, 1, TypeError),
            (0, [1, 2], TypeError),
            (0, np.array(["a", "b", "c"]), TypeError),
        ]:
            with pytest.raises(error):
                shared["d"][key] = value
        with pytest.raises(KeyError, match="its datasets are: d"):
            shared["other"]
        with pytest.raises(TypeError, match="only from its file"):
            shared["d"][0]
        shared["d"][-1] = np.array([[1e9, -1e9, 2.7]])
        shared["d"][1:1] = 9
    with h5py.File(path) as file:
        assert file["d"][:].tolist() == [[0, 0, 0]] * 3 + [[127, -128, 2]]


@each(
    ("keywords", "dataset", "words"),
    [
        ({"driver": "family"}, {}, "family driver"),
        ({"driver": "log"}, {}, "no wrapper"),
        ({"fs_strategy": "page"}, {}, "page"),
        ({}, {"dtype": h5py.string_dtype()}, "variable length"),
        ({}, {"shape": ()}, "no axes"),
    ],
)
def test_what_cannot_be_shared_is_refused_at_the_start(path, keywords, dataset, words):
    with vfd.h5.File(path, "w", **keywords) as file:
        file.create_dataset("d", **{"shape": (2,), "dtype": "i4"} | dataset)
        with pytest.raises((vfd.OptionError, TypeError), match=words), file.share("d"):
            pytest.fail("it began")
        file["afterwards"] = 1


def test_a_reader_cannot_share(path):
    vfd.h5.File(path, "w").close()
    with vfd.h5.File(path) as file, pytest.raises(io.UnsupportedOperation, match="for writing"):
        file.share().__enter__()


def test_a_set_is_shared_only_with_its_own_processes(path):
    with vfd.h5.File(path, "w", driver="subfiling") as file, file.share() as shared:  # noqa: SIM117
        with pytest.raises(vfd.OptionError, match="only the processes that opened"):
            in_child(add, shared, "g")


def test_a_child_cannot_finish_its_parents_group(path):
    with vfd.h5.File(path, "w") as file, file.share() as shared:  # noqa: SIM117
        with (task := shared.create_group("g")) as group:
            group["x"] = 1
            for work in (lambda: group.create_group("y"), lambda: task.__exit__(None, None, None)):
                with pytest.raises(io.UnsupportedOperation):
                    in_child(work)
            in_child(add, shared, "h")
    assert list(stock_contents(path)) == ["/", "g", "g/x", "h", "h/x"]


def test_reports_that_make_no_sense_are_left_out(path):
    with vfd.h5.File(path, "w") as file:
        file.create_dataset("d", (4,), "i4", chunks=(2,))
        with pytest.raises(vfd.DamagedError, match="no sense"), file.share("d") as shared:
            add(shared, "g")
            shared["d"][:] = 1
            with shared._loan.borrow() as space:
                head, free = b"P\0\0\0\0\x08\0\0\0", space.allocate(64)
                for note in (b"", b"G" + bytes(9) + b"/root", b"P\1" + head[2:]):
                    space.report(note)
                space.report(b"G" + free.to_bytes(8, "little") + b"\0/zeros")
                for row in (
                    [0, 0, 96, 8, 0, 0, 2, 1],
                    [2, 0, 0, 8, 4, 0, 2, 1],
                    [1, 0, 5, 8, 0, 0, 2, 1],
                ):
                    space.report(head + np.array(row, "<i8").tobytes(), bytes(8))
    with h5py.File(path) as file:
        assert (list(file), file["d"][:].tolist()) == (["d", "g"], [1] * 4)


def test_a_share_leaves_no_descriptor_and_no_identifier(path):
    def held():
        return descriptors_in(path.parent), h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)

    with vfd.h5.File(path, "w") as file:
        gc.collect()
        before = held()
        with file.share() as shared:
            add(shared, "g")
        assert held() == before


def test_a_writer_cannot_reach_for_what_is_the_owners(path):
    with vfd.h5.File(path, "w") as file:
        file["x"], file["records"] = [1], np.ones(1, [("a", "i2"), ("b", "i2")])
        file["x"].make_scale()
        file["records"].dims[0].attach_scale(file["x"])
        with file.share("records") as shared, shared.create_group("a/b") as group:
            group["u"], group.attrs["own"] = [1], group.ref
            for reach in (
                lambda: group["u"].dims[0].attach_scale(file["x"]),
                lambda: group.parent.ref,
                lambda: group.file.ref,
            ):
                with pytest.raises(io.UnsupportedOperation, match="a writer can"):
                    reach()
            with pytest.raises(TypeError, match="all of its fields"):
                shared["records"][:] = np.ones(1, [("a", "i2")])
        assert "REFERENCE_LIST" in file["x"].attrs


@each("how", [{}, {"staged": True}, {"journal": True}])
def test_another_file_at_the_path_is_left_alone(path, how):
    with vfd.h5.File(path, "w", **how) as file:
        (stored,) = [each for each in path.parent.iterdir() if "journal" not in each.name]
        stored.rename(path.with_name("moved"))
        stored.write_text("another")
        with pytest.raises(OSError, match="moved or replaced"), file.share():
            pytest.fail("it began")
        assert stored.read_text() == "another"
        file.abort()


def test_a_path_through_an_external_link_changes_no_other_file(path):
    h5py.File(other := path.with_name("other.h5"), "w").close()
    with vfd.h5.File(path, "w") as file:
        file["link"] = h5py.ExternalLink(other, "/")
        with pytest.raises(ValueError, match="left out"), file.share() as shared:
            add(shared, "link/a/b")
    assert list(stock_contents(other)) == ["/"]


def test_a_second_opening_does_not_end_the_share(path):
    with vfd.h5.File(path, "w", track_order=True) as file, file.share() as shared:
        add(shared, "z")
        vfd.h5.File(path).close()
        add(shared, "a")
    with h5py.File(path) as file:
        assert list(file["/"]) == ["z", "a"]


def test_an_interrupt_as_the_share_ends_loses_nothing(path):
    def interrupted(folder):
        signal.raise_signal(signal.SIGINT)
        return read_all(folder)

    read_all = reports.read_all
    with pytest.raises(KeyboardInterrupt), patch.object(reports, "read_all", interrupted):  # noqa: SIM117
        with vfd.h5.File(path, "w") as file, file.share() as shared:
            add(shared, "g")
    assert "g/x" in stock_contents(path)


def test_a_damaged_chunk_does_not_cost_the_groups(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("d", (9,), "i4", compression=1).id.write_direct_chunk((0,), b"junk")
    with pytest.raises(vfd.DamagedError), vfd.h5.File(path, "r+") as file:  # noqa: SIM117
        with file.share("d") as shared:
            add(shared, "g")
            shared["d"][0] = 1
    with h5py.File(path) as file:
        assert file["g/x"][()] == 1


def test_a_share_with_no_claims_after_hdf5_has_given_addresses_back(path):
    with vfd.h5.File(path, "w", meta_block_size=1 << 16) as file:
        with file.share() as shared:
            add(shared, "g")
        for _ in range(2):
            with file.share():
                pass
        file.flush()
        assert "g/x" in stock_contents(path)
