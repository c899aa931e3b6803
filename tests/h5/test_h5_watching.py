"""Reading beside a writer: `refresh`, and SWMR with a journal and without."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import descriptors_in, names, striped
from installed import installed

import vfd

each = pytest.mark.parametrize
File = vfd.h5.File


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def growing(group, name="d", **keywords):
    return group.create_dataset(name, (0,), "i4", maxshape=(None,), chunks=(3,), **keywords)


def grow(dataset, *values):
    dataset.resize((len(dataset) + len(values),))
    dataset[-len(values) :] = values


class TestRefresh:
    @pytest.fixture
    def writer(self):
        with File("f.h5", "w", journal=True) as writer:
            growing(writer.create_group("g"), compression="gzip")
            writer["g"].attrs["step"], writer["type"], writer["plain"] = 0, np.dtype("i2"), [1, 2]
            writer.flush()
            yield writer

    @each("is_shared", [False, True])
    @each("by", ["file", "dataset", "copy"])
    def test_objects_stay_usable(self, writer, by, is_shared):
        with File("f.h5") as reader, ExitStack() as others:
            twin = is_shared and others.enter_context(pickle.loads(pickle.dumps(reader)))
            group, kind, plain = reader["g"], reader["type"], reader["plain"]
            dataset, attributes = reader[group["d"].ref], group.attrs
            as_floats, axis, copy = dataset.astype("f8"), dataset.dims[0], dataset.parent.file
            for step in 1, 2, 3:
                assert plain[0] == step and dataset.shape == (step - 1,)
                grow(writer["g/d"], step)
                writer["g"].attrs["step"], writer[f"g/new{step}"] = step, "text"
                writer["g/d"].dims[0].label = f"axis {step}"
                del writer["plain"]
                writer.create_dataset("plain", data=[step + 1.0] * step, chunks=step > 1 or None)
                writer.flush()
                {"file": reader, "dataset": dataset, "copy": copy}[by].refresh()
                assert dataset[:].tolist() == as_floats[:].tolist() == [*range(1, step + 1)]
                assert (attributes["step"], axis.label) == (step, f"axis {step}")
                assert group[f"new{step}"][()] == b"text" and kind.dtype == "i2"
                assert (plain.dtype, plain.shape, bool(plain.chunks)) == ("f8", (step,), step > 1)
                assert dataset == reader["g/d"]
            assert not reader.refresh() and (not twin or twin["g/d"].shape == (0,))
        assert not (dataset or group or kind)

    def test_what_is_gone_says_so_until_it_is_back(self, writer):
        with File("f.h5") as reader:
            dataset, attributes, group = reader["plain"], reader["plain"].attrs, reader["g"]
            assert dataset[0] == 1
            del writer["plain"], writer["g"]
            writer["g"] = 1
            writer.flush()
            for use in (
                dataset.refresh,
                lambda: dataset[0],
                attributes.keys().__len__,
                group.__len__,
            ):
                with pytest.raises(ValueError, match=r"'/(plain|g)' is gone"):
                    use()
            assert not dataset and "Closed" in repr(dataset)
            writer["plain"] = [5]
            writer.flush()
            dataset.refresh()
            assert dataset[0] == 5

    def test_a_dataset_alone_keeps_its_file_and_then_lets_go(self, writer):
        gc.collect()
        descriptors = descriptors_in(".")
        dataset = File("f.h5")["g/d"]
        for step in 1, 2:
            grow(writer["g/d"], step)
            writer.flush()
            dataset.refresh()
            assert dataset[-1] == step
        del dataset
        assert descriptors_in(".") == descriptors

    def test_an_object_in_a_linked_file(self, writer):
        with File("top.h5", "w") as top:
            top["link"] = h5py.ExternalLink("f.h5", "g")
        with File("top.h5") as top:
            dataset = top["link/d"]
            grow(writer["g/d"], 4)
            writer.flush()
            assert dataset.shape == (0,)
            dataset.refresh()
            assert dataset[:].tolist() == [4]


# It runs each line that it is given, and answers with the value or the error.
PEER = """
import sys, h5py
for line in sys.stdin:
    try:
        exec(line)
        print(ascii(globals().pop("answer", None)), flush=True)
    except Exception as error:
        print(ascii(type(error).__name__), flush=True)
"""


@pytest.fixture(scope="module")
def other_process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PEER], **pipes) as process:

        def tell(line):
            print(line, file=process.stdin, flush=True)
            return eval(process.stdout.readline())

        yield tell


@pytest.fixture
def stock(other_process, tmp_path):
    """Stock h5py in another process."""
    other_process(f"import os; os.chdir({str(tmp_path)!r})")
    yield other_process
    other_process("f.close()")


@contextmanager
def opener(kind):
    with installed(**{kind: True}) if kind != "vfd.h5" else ExitStack():
        yield File if kind == "vfd.h5" else h5py.File


class TestHdf5sOwnSwmr:
    @each("kind", ["vfd.h5", "all_files"])
    @each("keywords", [{}, {"compression": "gzip"}], ids=["plain", "gzip"])
    def test_our_writer_and_either_reader(self, stock, kind, keywords):
        with opener(kind) as open_, open_("f.h5", "w", libver="latest") as writer:
            dataset = growing(writer, **keywords)
            grow(dataset, 1)
            writer.flush()
            assert stock("f = h5py.File('f.h5', swmr=True)") == "BlockingIOError"
            writer.swmr_mode = True
            assert (
                writer.swmr_mode and stock("f = h5py.File('f.h5', swmr=True); d = f['d']") is None
            )
            assert stock("h5py.File('f.h5', 'r+')") == "OSError"
            for step in range(2, 40):
                grow(dataset, step)
                dataset.flush()
                assert stock("d.refresh(); answer = d[:].tolist()") == [*range(1, step + 1)]
            stock("f.close()")
        with h5py.File("f.h5", "r+") as file:  # The mark has gone.
            assert len(file["d"]) == 39

    @each(
        "kind, swmr", [("vfd.h5", True), ("vfd.h5", False), ("all_files", True), ("journal", True)]
    )
    def test_a_stock_writer(self, stock, kind, swmr):
        stock("f = h5py.File('f.h5', 'w', libver='latest')")
        stock("d = f.create_dataset('d', (0,), 'i4', maxshape=(None,)); f.swmr_mode = True")
        with opener(kind) as open_, open_("f.h5", swmr=swmr) as reader:
            dataset = reader["d"]
            for step in 1, 2, 3:
                stock(f"d.resize(({step},)); d[-1] = {step}; d.flush()")
                reader.refresh() if step == 2 and kind == "vfd.h5" else dataset.refresh()
                assert reader.swmr_mode and dataset[:].tolist() == [*range(1, step + 1)]
            if kind == "vfd.h5":
                assert pickle.loads(pickle.dumps(dataset))[-1] == 3

    def test_values_are_written_before_the_index_that_leads_to_them(self, monkeypatch):
        """After each of the writer's system calls, a new reader sees only true values."""
        looks, pwrite = [], os.pwrite

        def keeping_each_state(*arguments):
            count = pwrite(*arguments)
            looks.append(Path("f.h5").read_bytes())
            return count

        with File("f.h5", "w", libver="latest") as writer:
            datasets = growing(writer), growing(writer, "z", compression="gzip")
            for dataset in datasets:
                grow(dataset, 1)
            writer.swmr_mode = True
            monkeypatch.setattr(os, "pwrite", keeping_each_state)
            for step in range(2, 30, 4):
                for dataset in datasets:
                    grow(dataset, *range(step, step + 4))
                    dataset.flush()
        assert len(looks) > 30
        for state in looks:
            Path("state.h5").write_bytes(state)
            with h5py.File("state.h5", swmr=True) as file:
                for dataset in file.values():
                    assert dataset[:].tolist() == [*range(1, len(dataset) + 1)]

    def test_a_forked_reader_follows_its_parent(self):
        with File("f.h5", "w", libver="latest") as writer:
            dataset, (ours, theirs) = growing(writer), multiprocessing.Pipe()
            writer.swmr_mode = True

            def watch():
                seen = File("f.h5", swmr=True)["d"]
                theirs.send(theirs.recv() and (seen.refresh() or seen[:].tolist()))

            child = multiprocessing.get_context("fork").Process(target=watch)
            child.start()
            grow(dataset, 4)
            dataset.flush()
            ours.send(True)
            assert ours.poll(30) and ours.recv() == [4]
            child.join()

    def test_a_link_leads_to_a_stock_writer(self, stock):
        stock("f = h5py.File('f.h5', 'w', libver='latest')")
        stock("d = f.create_dataset('d', (0,), 'i4', maxshape=(None,)); f.swmr_mode = True")
        with File("top.h5", "w") as top:
            top["link"] = h5py.ExternalLink("f.h5", "d")
        if h5py.version.version_tuple < (3, 15):
            pytest.skip("this h5py has no elink_swmr")
        with File("top.h5") as top:
            dataset = top.get("link", elink_swmr=True)
            stock("d.resize((5000,)); d[:] = 7; d.flush()")
            dataset.refresh()
            assert dataset[:].tolist() == [7] * 5000

    @each("how", [{"driver": striped()}, {"driver": "memory"}, {"staged": True}], ids=str)
    def test_anything_but_an_ordinary_file_is_refused(self, how):
        with File("f.h5", "w", libver="latest", **how) as file:
            with pytest.raises(vfd.OptionError, match=r"SWMR.*journal=True"):
                file.swmr_mode = True
            file["x"] = 1
        if "driver" in how:
            with pytest.raises(vfd.OptionError, match=r"SWMR.*journal=True"):
                File("f.h5", swmr=True, **how)


@each("driver", ["posix", striped()], ids=["posix", "subfiling"])
def test_with_a_journal_a_datasets_flush_commits_in_swmr_mode(driver):
    with File("f.h5", "w", driver=driver, journal=True) as writer:
        dataset = growing(writer)
        writer.swmr_mode = True
        with File("f.h5", swmr=True) as reader:
            seen = reader["d"]
            assert writer.swmr_mode and reader.swmr_mode
            grow(dataset, 1)
            writer.create_group("new")["text"] = "a string"
            seen.refresh()
            assert seen.shape == (0,)
            dataset.flush()
            seen.refresh()
            assert (seen[0], reader["new/text"][()]) == (1, b"a string")


class TestWritesThroughALink:
    @pytest.fixture(autouse=True)
    def two_files(self):
        with h5py.File("source.h5", "w") as source:
            source.create_dataset("x", data=[1, 1], chunks=(1,))

    @staticmethod
    def top(**how):
        top, layout = File("top.h5", "w", **how), h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("source.h5", "x", (2,))
        top.create_virtual_dataset("virtual", layout)
        top["external"] = h5py.ExternalLink("source.h5", "x")
        return top

    @staticmethod
    def stored():
        assert not [name for name in names(".") if "vfd" in name]
        with h5py.File("source.h5") as source:
            return source["x"][:].tolist()

    @each("name", ["virtual", "external"])
    @each("keeps_it", [False, True])
    @each("end, last", [(File.abort, 1), (File.close, 3)])
    def test_end_as_the_journalled_writer_does(self, name, keeps_it, end, last):
        top = self.top(journal=True)
        held = top[name] if keeps_it else None
        top[name][0] = 2
        top.flush()
        top[name][1] = 3
        end(top)
        del held
        assert self.stored() == [2, last]

    @each("name", ["virtual", "external"])
    def test_a_file_that_was_only_read_is_let_go(self, name):
        with self.top(journal=True) as top:
            assert top[name][0] == 1
            top.flush()
            h5py.File("source.h5", "r+").close()

    @each("end, last", [(File.abort, 1), (File.close, 3)])
    def test_a_look_by_name_changes_nothing(self, end, last):
        top = self.top(journal=True)
        held = top["external"]
        held[0] = 2
        with File("source.h5") as source:
            assert source["x"][0] == 2
        held[0] = 3
        end(top)
        del held
        assert self.stored() == [last, 1]

    @each("end, expected", [(File.abort, [1, 1]), (File.commit, [2, 2])])
    def test_end_as_the_staged_writer_does(self, end, expected):
        top = self.top(staged=True)
        top["virtual"][:] = 2
        end(top)
        assert self.stored() == expected
