"""A forked child never acts for its parent, and its write lands or raises."""

import io
import os
import threading
from unittest import mock

import h5py
import numpy as np
import pytest
from crashes import files_of
from forks import LIMIT, Child, in_child
from helpers import get, put, script, striped, succeeds

import vfd
import vfd.h5

FAMILY = vfd.get_driver("family", member_size=1000)
BACKED = vfd.get_driver("memory", backing_store=True)
SERVING = {
    "posix": "posix",
    "subfiling": striped(),
    "family": FAMILY,
    "log": vfd.get_driver("log"),
    "log on family": vfd.get_driver("log", inner=FAMILY),
    "faults on family": vfd.get_driver("faults", inner=FAMILY, short=700),
    "splitter": vfd.get_driver("splitter"),
    "splitter on family": vfd.get_driver("splitter", inner=FAMILY),
}
KINDS = {
    "journal": {"journal": True},
    "journalled set": {"journal": True, "driver": striped()},
    "staged": {"staged": True},
    "staged set": {"staged": True, "driver": striped()},
    "memory": {"driver": BACKED},
    "log on memory": {"driver": vfd.get_driver("log", inner=BACKED, log_path=os.devnull)},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def every_other(parity, count, value):
    where = vfd.Selection((count, 2))[:, parity]
    return vfd.Part(0, where, np.full(count, value, "i8"))


@pytest.mark.parametrize("driver", SERVING)
def test_a_childs_write_to_allocated_space_lands(driver):
    with vfd.open("f", "w", driver=SERVING[driver]) as file:
        file.write(file.allocate(5000), b"parent")

        def work():
            assert file.inherited and file.read(0, 6) == b"parent"
            file.write(2000, b"c" * 2500)
            file.flush()
            file.close()

        in_child(work)
        assert not file.inherited and file.read(2000, 2500) == b"c" * 2500
        file.write(4500, b"end")
    expected = (b"parent".ljust(2000, b"\0") + b"c" * 2500 + b"end").ljust(5000, b"\0")
    assert get("f", FAMILY if "family" in driver else None) == expected
    assert "splitter" not in driver or get("f.mirror") == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_child_reads_but_can_neither_change_nor_end_the_file(kind):
    put("f", b"old", KINDS[kind].get("driver"))
    with vfd.open("f", "w", **KINDS[kind]) as file:
        file.write(file.allocate(4000), b"1" * 4000)
        file.flush()
        file.write(0, b"2")
        before = files_of(".")

        def work(end):
            assert file.read(0, 2) == b"21"
            for change in (
                lambda: file.write(0, b"3"),
                lambda: file.write_same(0, b"3"),
                lambda: file.write_selection(every_other(0, 100, 3)),
                lambda: file.write_vector(vfd.Vector([0], 1, b"3"), transfer="collective"),
                lambda: file.as_io().write(b"3"),
                lambda: file.allocate(1),
                lambda: file.set_eoa(5000),
                file.truncate,
                file.commit,
            ):
                with pytest.raises(io.UnsupportedOperation):
                    change()
            end()
            assert file.closed

        for end in (
            file.close,
            file.abort,
            file.close_dropped,
            lambda: file.__exit__(None, None, None),
            lambda: file.__exit__(KeyError, KeyError(), None),
        ):
            in_child(work, end)
            assert files_of(".") == before
    assert get("f") == b"2" + b"1" * 3999


@pytest.mark.parametrize("kind", ["journal", "staged"])
def test_a_child_cannot_commit_by_flushing(kind):
    with vfd.open("f", "w", **KINDS[kind]) as file, pytest.raises(io.UnsupportedOperation):
        in_child(file.flush)


@pytest.mark.slow
def test_a_child_that_runs_pythons_exit_changes_nothing():
    code = """
        import os, sys, vfd, vfd.h5
        kinds = [{"journal": True}, {"staged": True}, {}]
        kinds += [kind | {"driver": "subfiling"} for kind in kinds]
        kinds += [{"driver": vfd.get_driver("memory", backing_store=True)}]
        raw = [vfd.open(f"{i}.raw", "w", **kind) for i, kind in enumerate(kinds)]
        h5 = [vfd.h5.File(f"{i}.h5", "w", **kind) for i, kind in enumerate(kinds)]
        for file in raw:
            file.write(file.allocate(9), b"1"), file.flush(sync=False), file.write(0, b"2")
        for file in h5:
            file["a"] = [1]
            file.flush()
            file["a"][0], file["b"] = 2, [2]
        stored = lambda: {n: (open(n, "rb").read(), os.stat(n).st_mtime_ns) for n in os.listdir()}
        before = stored()
        for ending in sys.exit, {}.popitem:
            if not os.fork():
                ending()
            os.wait()
            assert stored() == before
        for file in raw + h5:
            file.__exit__(None, None, None)
    """
    assert "Warning" not in succeeds(script(code))
    for i in range(7):
        assert get(f"{i}.raw") == b"2".ljust(9, b"\0")
        with vfd.h5.File(f"{i}.h5") as file:
            assert file["a"][0] == file["b"][0] == 2


@pytest.mark.parametrize("journal", [False, True])
def test_a_surviving_child_keeps_no_lock(journal):
    def parent():
        file = vfd.open("f", "r+", journal=journal)
        file.write(0, b"new")
        child = Child(lambda: iter([None]))
        child.step()
        yield child.pid

    put("f", b"old")
    with Child(parent) as owner:
        orphan = owner.step()
        with pytest.raises(BlockingIOError):
            vfd.open("f", "r+")
    try:
        with vfd.open("f", "r+") as file:
            assert file.read(0, 3) == (b"old" if journal else b"new")
    finally:
        os.kill(orphan, 9)


@pytest.mark.parametrize("driver", ["posix", "subfiling", "family"])
def test_neither_a_writing_child_nor_its_parent_rewrites_the_others_gaps(driver):
    count = 2000

    def reads_of_gaps(parity):
        with mock.patch("os.preadv", wraps=os.preadv) as preadv:
            file.write_selection(every_other(parity, count, parity + 1))
        return preadv.call_count

    def steps():
        yield reads_of_gaps(1)

    with vfd.open("f", "w", driver=SERVING[driver]) as file:
        file.write(file.allocate(16 * count), bytes(16 * count))
        with Child(steps) as child:
            assert reads_of_gaps(0)
            assert child.step() == reads_of_gaps(0) == 0
        assert reads_of_gaps(0)
        assert np.frombuffer(file.read(0, file.eoa), "i8").tolist() == [1, 2] * count


def test_a_childs_first_write_waits_for_a_sieve_that_is_under_way(monkeypatch):
    count, preadv, children = 2000, os.preadv, []

    def steps():
        yield file.write(8, np.int64(2))

    def read_and_let_a_child_write(*arguments):
        result = preadv(*arguments)
        if not children:
            children.append(Child(steps))
            children[0].begin_step()
            children[0]._pipe.poll(0.1)  # Time enough for a write that does not wait to be lost.
        return result

    with vfd.open("f", "w") as file:
        file.write(file.allocate(16 * count), bytes(16 * count))
        with monkeypatch.context() as patch:
            patch.setattr(os, "preadv", read_and_let_a_child_write)
            file.write_selection(every_other(0, count, 1))
        with children[0] as child:
            child.end_step()
        assert np.frombuffer(file.read(0, 24), "i8").tolist() == [1, 2, 1]


def test_a_childs_write_after_its_parent_has_closed_a_set_lands_or_raises():
    def steps():
        yield file.write(0, b"2" * 4000)

    file = vfd.open("f", "w", driver=striped())
    file.write(file.allocate(4000), b"1" * 4000)
    with Child(steps) as child:
        file.close()
        try:
            child.step()
            expected = b"2"
        except io.UnsupportedOperation:
            expected = b"1"
    assert get("f") == expected * 4000


@pytest.mark.parametrize("journal", [False, True])
def test_a_child_has_a_reader_to_itself(journal):
    put("f", b"one")
    with vfd.open("f", journal=journal) as reader:

        def work():
            put("f", b"two", staged=True)
            with reader:
                return reader.refresh(), reader.read(0, 3)

        assert in_child(work) == (True, b"two")
        assert reader.read(0, 3) == b"one"


def make_datasets(**keywords):
    ones = np.ones((4, 500))
    with vfd.h5.File("f", "w", **keywords) as file:
        file["plain"] = ones
        file.create_dataset("chunked", data=ones, chunks=(1, 500))
        file.create_dataset("gzip", data=ones, compression="gzip")
        file.create_dataset("no chunks yet", ones.shape, "f8", chunks=(1, 500), fillvalue=1)
        file.create_dataset("no space yet", ones.shape, "f8", fillvalue=1)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=ones, dcpl=compact)
        file.create_dataset("growing", (1,), "f8", maxshape=(None,))
        file["text"] = ["a"]
        file.attrs["a"] = 1


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["posix", "subfiling"])
@pytest.mark.parametrize("name", ["plain", "chunked"])
def test_workers_fill_the_rows_of_a_dataset(driver, name):
    make_datasets(driver=SERVING[driver])
    expected = np.ones((4, 500))
    with vfd.h5.File("f", "r+") as file:
        dataset = file[name]
        assert (dataset[...] == 1).all()
        for key, value in (1, 9), ((2, slice(0, None, 2)), np.int16(8)), (([0, 3], 5), [6, 7]):
            in_child(dataset.__setitem__, key, value)
            expected[key] = value
        dataset[1, 0] = expected[1, 0] = 5
        file.attrs["b"] = 2
        assert (dataset[...] == expected).all()
    with vfd.h5.File("f") as file:
        assert (file[name][...] == expected).all()


def test_a_child_reads_a_chunk_that_is_still_in_its_parents_cache():
    with vfd.h5.File("f", "w") as file:
        dataset = file.create_dataset("x", (100,), "i4", chunks=(10,), compression="gzip")
        dataset[:2] = 3
        assert in_child(lambda: dataset[:10].tolist()) == [3, 3] + [0] * 8


H5_CHANGES = [
    *(f"f[{name!r}][1] = 9" for name in ("gzip", "no chunks yet", "no space yet", "compact")),
    "f['text'][0] = 'b'",
    "f['new'] = [1]",
    "f['link'] = f['plain']",
    "f['link'] = h5py.SoftLink('plain')",
    "f.create_group('new')",
    "f.require_group('new')",
    "f.require_dataset('new', (1,), 'f8')",
    "f.copy('plain', 'new')",
    "f.move('plain', 'new')",
    "del f['plain']",
    "f.attrs['a'] = 2",
    "f.attrs.modify('a', 2)",
    "del f.attrs['a']",
    "f['growing'].resize((2,))",
    "f['plain'].dims[0].label = 'x'",
    "f['growing'].make_scale()",
    "f['type'] = np.dtype('f8')",
]


def test_any_other_change_to_an_hdf5_file_raises_in_a_child():
    def accepted():
        found = []
        for change in H5_CHANGES:
            try:
                exec(change, {"f": file, "h5py": h5py, "np": np})
                found.append(change)
            except io.UnsupportedOperation:
                pass
        file.close()
        return found

    make_datasets()
    with vfd.h5.File("f", "r+") as file:
        before = files_of(".")
        assert in_child(accepted) == []
        assert files_of(".") == before


@pytest.mark.parametrize("name", ["plain", "chunked"])
def test_a_worker_cannot_write_a_journalled_hdf5_file(name):
    make_datasets()
    before = files_of(".")
    file = vfd.h5.File("f", "r+", journal=True)
    for change in lambda: file[name].__setitem__(1, 9), file.flush:
        with pytest.raises(io.UnsupportedOperation):
            in_child(change)
    file.abort()
    assert files_of(".") == before


@pytest.mark.parametrize("kind", ["journal", "memory"])
def test_a_child_finds_the_file_free_while_its_parents_thread_is_inside_a_write(kind):
    inside, go_on = threading.Event(), threading.Event()

    class Held(vfd.WrapperHandle):
        def forward(self, call):
            if call.is_write:
                inside.set()
                go_on.wait(LIMIT)
            return super().forward(call)

    class Holding(vfd.Wrapper):
        name = "holding"

        def wrap(self, inner, request):
            return Held(inner)

    keywords = KINDS[kind] | {"driver": Holding(KINDS[kind].get("driver"))}
    with vfd.open("f", "w", **keywords) as file:
        thread = threading.Thread(target=file.write, args=(file.allocate(1), b"1"))
        thread.start()
        try:
            assert inside.wait(LIMIT)
            assert in_child(lambda: (file.read(0, 1), file.close())) == (b"\0", None)
        finally:
            go_on.set()
            thread.join(LIMIT)


@pytest.mark.slow
def test_forking_beside_a_thread_that_unpacks_chunks():
    with h5py.File("f", "w") as file:
        file.create_dataset("x", data=np.arange(360_000.0), chunks=(9000,), compression="gzip")
    code = """
        import os, threading, vfd.h5
        dataset, stop, begun = vfd.h5.File("f")["x"], threading.Event(), threading.Event()
        def read():
            while not stop.is_set():
                dataset[...]
                begun.set()
        (thread := threading.Thread(target=read)).start()
        begun.wait()
        for _ in range(8):
            if not os.fork():
                os._exit(int(dataset[...][-1] != 359_999))
            assert not os.wait()[1]
        stop.set()
        thread.join()
    """
    succeeds(script(code, limit=LIMIT))


def test_a_child_of_a_journalled_writer_is_refused_before_its_values_are_judged(tmp_path):
    with vfd.h5.File(tmp_path / "f.h5", "w", journal=True) as file:
        file["x"] = [1, 2]
        with pytest.raises(io.UnsupportedOperation):
            in_child(file["x"].__setitem__, slice(5, 9), [1, 2, 3])
