"""Serial h5py programs under `--all-files` and `--journal`, and `vfd run` itself."""

import fcntl
import gc
import io
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
import warnings
from contextlib import chdir, nullcontext
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import h5py
import pytest
from h5py import h5f, h5p
from helpers import contents, fill, names, run, stock_contents, succeeds
from installed import installed

import vfd
from vfd._cli import main
from vfd.h5._dropin import changes
from vfd.h5._dropin.settings import settings
from vfd.h5._store import watching

each = pytest.mark.parametrize
either_flag = each("flags", [{"all_files": True}, {"journal": True}], ids=["all", "journal"])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_ours(file):
    return isinstance(file, vfd.h5.File)


def make(path="f.h5", value=1):
    with h5py.File(path, "w") as file:
        file["x"] = [value]


def committed(path="f.h5"):
    """What a kill would leave. A copy's journal has no writer."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for name in Path().glob(f"{path}*"):
            shutil.copy(name, folder)
        with vfd.h5.File(f"{folder}/{path}") as file:
            return {name: file[name][...].tolist() for name in file}


@either_flag
def test_a_serial_file_goes_through_vfd_and_is_ordinary(flags):
    with h5py.File("stock.h5", "w") as file:
        fill(file)
        expected = contents(file)
    with installed(**flags):
        with h5py.File("f.h5", "w") as file:
            fill(file)
            assert is_ours(file) and file.driver == "sec2"
            assert os.path.exists("f.h5.vfd-journal") == ("journal" in flags)
        with h5py.File(b"f.h5") as file:
            assert is_ours(file) and contents(file) == expected
            with pytest.raises(TypeError, match="cannot be pickled"):
                pickle.dumps(file["gzip"])
    assert stock_contents("f.h5") == expected and names(".") == ["f.h5", "stock.h5"]


def twice(first, second, **keywords):
    def program():
        with h5py.File("f.h5", first) as one:
            if first != "r":
                one["new"] = [2]
            try:
                with h5py.File("f.h5", second, **keywords) as other:
                    seen = list(other), other.mode, other == one
            except OSError as error:
                seen = type(error)
            return seen, list(one)

    return program


def closing_the_first_of_two():
    one, other = h5py.File("f.h5", "a"), h5py.File("f.h5", "a")
    one.close()
    with other:
        other["later"] = [3]
    return list(stock_contents("f.h5"))


def a_missing_source():
    layout = h5py.VirtualLayout((2,), "i4")
    layout[:] = h5py.VirtualSource("absent.h5", "x", (2,))
    with h5py.File("f.h5", "a") as file:
        return file.create_virtual_dataset("v", layout, fillvalue=7)[:].tolist()


def a_temporary():
    with tempfile.NamedTemporaryFile(dir=".") as temporary:
        make(temporary.name)
        return temporary.read(4)


def removed_while_open():
    with h5py.File("f.h5", "a") as file:
        file["y"] = 1
        os.remove("f.h5")
    return names(".")


def beside_a_lock(kind, mode):
    def program():
        with open("f.h5") as other:
            fcntl.flock(other, kind)
            h5py.File("f.h5", mode).close()

    return program


def keeping_a_writer_out():
    with h5py.File("f.h5"), open("f.h5") as other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def a_subclass():
    class Mine(h5py.File):
        def __init__(self):
            super().__init__("f.h5", "a")
            self.comm, self._store, self._close = 1, 2, 3

    with Mine() as file:
        return file.comm, file._store, file.driver, file.swmr_mode, isinstance(file, Mine)


class Portable(h5py.File):
    def __getnewargs__(self):
        return ()

    def __getstate__(self):
        return self.filename

    def __setstate__(self, path):
        self.__init__(path)

    def close(self):
        h5py.File.close(self)


def a_subclass_that_pickles():
    file = Portable("f.h5", "a")
    file["y"], pickled = [2], pickle.dumps(file)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        file.close()
    with pickle.loads(pickled) as again:
        return isinstance(again, Portable), list(again), warned


def at_the_low_level():
    file_id = h5f.create(b"low.h5", h5f.ACC_TRUNC, fapl=h5p.create(h5p.FILE_ACCESS))
    group = h5py.Group(h5py.h5g.create(file_id, b"g"))
    same = os.path.samestat(os.fstat(file_id.get_vfd_handle()), os.stat("low.h5"))
    file_id.close()
    group["x"] = [5]
    group.file.close()
    return same, stock_contents("low.h5")


def a_temporary_again():
    with tempfile.NamedTemporaryFile(dir=".") as temporary:
        make(temporary.name)
        make(temporary.name, 2)
        with h5py.File(io.BytesIO(temporary.read())) as file:
            return file["x"][0]


def a_second_name():
    os.link("f.h5", "g.h5")
    make(value=2)
    seen = stock_contents("g.h5")
    os.remove("g.h5")
    return seen


def removed_and_made_again():
    with h5py.File("f.h5", "a") as old:
        old["y"] = 1
        os.remove("f.h5")
        make(value=2)
    return stock_contents("f.h5"), names(".")


def its_folder_removed():
    os.mkdir("scratch")
    make("scratch/f.h5")
    with h5py.File("scratch/f.h5", "w"):
        shutil.rmtree("scratch")
    return names(".")


def no_working_directory():
    path = os.path.abspath("f.h5")
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder, chdir(folder):
        os.rmdir(folder)
        make(path, 2)
    return stock_contents(path)


def known_before_its_first_flush():
    with h5py.File("f.h5", "w"):
        return h5py.is_hdf5("f.h5"), h5py.is_hdf5(__file__)


def reopened():
    with h5py.File("f.h5", "a") as first:
        second = h5py.File(first.id.reopen())
    with second:
        second["y"] = 2
    return stock_contents("f.h5")


def top(mode):
    with h5py.File("top.h5", "w") as file:
        file["link"] = h5py.ExternalLink("f.h5", "x")
    return h5py.File("top.h5", mode)


def by_name_and_then_by_a_link():
    with h5py.File("f.h5") as file, top("r") as linking:
        return file["x"] == linking["link"]


def by_a_link_and_then_by_name():
    with top("r") as linking:
        dataset = linking["link"]
        with h5py.File("f.h5") as file:
            return file["x"] == dataset


def written_between_two_looks():
    with top("r") as linking:
        before = linking["link"][0]
        make(value=2)
        return before, linking["link"][0]


def written_by_a_link_and_read_by_name():
    with top("a") as linking:
        linking["link"][0] = 2
        with h5py.File("f.h5") as file:
            return file["x"][0]


PROGRAMS = {
    "absent": lambda: h5py.File("absent.h5"),
    "no folder": lambda: h5py.File("absent/f.h5", "w"),
    "exists": lambda: h5py.File("f.h5", "x"),
    "a folder": lambda: h5py.File(".", "a"),
    "no HDF5": lambda: h5py.File(__file__),
    "bad mode": lambda: h5py.File("f.h5", "rw"),
    "bad keyword": lambda: h5py.File("f.h5", "w", colour=1),
    "bad name": lambda: h5py.File(None),
    "a URL": lambda: h5py.File("memory://f.h5"),
    **{
        f"{first} then {second}": twice(first, second)
        for first, second in [("w", "r"), ("a", "r+"), ("w", "w"), ("r", "r"), ("a", "x")]
    },
    **{x.__name__: x for x in (closing_the_first_of_two, a_missing_source, a_temporary)},
    **{x.__name__: x for x in (removed_while_open, a_subclass, at_the_low_level)},
    **{x.__name__: x for x in (a_temporary_again, a_second_name, removed_and_made_again)},
    **{x.__name__: x for x in (its_folder_removed, no_working_directory, reopened)},
    **{x.__name__: x for x in (by_name_and_then_by_a_link, by_a_link_and_then_by_name)},
    **{x.__name__: x for x in (written_between_two_looks, written_by_a_link_and_read_by_name)},
    "a subclass that pickles": a_subclass_that_pickles,
    "known before its first flush": known_before_its_first_flush,
    "beside a writer": beside_a_lock(fcntl.LOCK_EX, "r+"),
}
# With a journal, a reader keeps nobody out, and nobody keeps it out.
WITH_LOCKS = {
    "r then a": twice("r", "a"),
    "other locking": twice("r", "r", locking=False),
    "locked out": beside_a_lock(fcntl.LOCK_EX, "r"),
    "beside a reader": beside_a_lock(fcntl.LOCK_SH, "a"),
    "keeping a writer out": keeping_a_writer_out,
}


def outcome(program):
    make()
    try:
        return program()
    except Exception as error:
        return type(error), getattr(error, "errno", None)


@each(
    "flag, name",
    [("all_files", name) for name in PROGRAMS | WITH_LOCKS] + [("journal", x) for x in PROGRAMS],
)
def test_it_is_as_in_stock_h5py(flag, name):
    program = (PROGRAMS | WITH_LOCKS)[name]
    expected = outcome(program)
    with installed(**{flag: True}):
        assert outcome(program) == expected


def test_a_refused_writer_does_not_empty_the_file():
    make()
    with installed(all_files=True), pytest.raises(BlockingIOError, match="unable to lock file"):
        beside_a_lock(fcntl.LOCK_EX, "w")()
    assert committed() == {"x": [1]}


@each(
    "opening, why",
    [
        (lambda: h5py.File(io.BytesIO(), "w"), "file object"),
        (lambda: h5py.File("f.h5", "w", "stdio"), "stdio"),
        (lambda: h5py.File("f.h5", "w", "core"), "core"),
        (lambda: h5py.File("f.h5", "w", "core", backing_store=False), None),
    ],
)
def test_what_stays_stock_is_warned_of_if_it_is_stored(opening, why):
    warns = pytest.warns(RuntimeWarning, match=f"no journal.*{why}") if why else nullcontext()
    with installed(journal=True), warns, opening() as file:
        assert not is_ours(file)


def test_a_file_that_stock_h5py_has_open_stays_with_it():
    with h5py.File("f.h5", "w") as first, installed(all_files=True), h5py.File("f.h5") as second:
        assert second == first
    with installed(all_files=True), h5py.File("f.h5") as later:
        assert is_ours(later)


def test_a_named_driver_takes_new_serial_files_only_with_all_files():
    make("old.h5")
    for all_files, expected in (False, "posix"), (True, "subfiling"):
        with installed("subfiling", all_files=all_files, journal=True):
            make()
            with h5py.File("old.h5", "a") as old, h5py.File("f.h5") as new:
                assert old["x"][0] == new["x"][0] == 1
        with vfd.open("f.h5") as file:
            assert file.driver.name == expected


def test_a_driver_for_one_process_needs_all_files():
    with pytest.raises(vfd.OptionError, match="needs --all-files"), installed("memory"):
        pytest.fail("it was taken")
    with installed("memory", all_files=True):
        make("in memory.h5")
    assert not os.path.exists("in memory.h5")
    vfd.delete("in memory.h5", driver="memory")


def test_a_late_locking_variable_counts(monkeypatch):
    make()
    with installed():
        monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
        beside_a_lock(fcntl.LOCK_EX, "r")()


def test_each_flush_and_each_close_is_a_commit():
    with installed(journal=True), h5py.File("f.h5", "w") as file:
        file["x"] = [1]
        file.flush()
        file["x"][0] = 2
        assert committed() == {"x": [1]}
        with h5py.File("f.h5") as reader:
            assert reader["x"][0] == 2
        assert committed() == {"x": [1]}
        with h5py.File("f.h5", "a") as second:
            second["y"] = [3]
        assert committed() == {"x": [2], "y": [3]}


@each(
    "error, kept",
    [
        (SystemExit(0), 2),
        (SystemExit(), 2),
        (GeneratorExit(), 2),
        (SystemExit(3), 1),
        (KeyError(), 1),
    ],
    ids=repr,
)
def test_only_a_failure_rolls_a_with_block_back(error, kept):
    make()
    warns = nullcontext() if kept == 2 else pytest.warns(RuntimeWarning, match="dropped")
    with installed(journal=True), warns, pytest.raises(type(error)), h5py.File("f.h5", "a") as file:
        file["x"][0] = 2
        raise error
    assert committed() == {"x": [kept]} and names(".") == ["f.h5"]


def test_a_file_that_is_moved_while_open_is_committed_as_it_closes():
    with installed(journal=True), h5py.File("f.h5", "w") as file:
        os.rename("f.h5", "moved.h5")
        file["x"] = [2]
        with pytest.warns(RuntimeWarning, match="only closing commits"):
            file.flush()
    assert committed("moved.h5") == {"x": [2]} and names(".") == ["moved.h5"]


def test_moving_the_file_that_is_still_to_be_replaced_is_warned_of():
    make()
    warns = pytest.warns(RuntimeWarning, match="is the new file")
    with installed(journal=True), warns, h5py.File("f.h5", "w") as file:
        file["x"] = [2]
        os.rename("f.h5", "moved.h5")
    assert (committed(), committed("moved.h5")) == ({"x": [2]}, {"x": [1]})


def test_a_file_that_is_emptied_in_place_can_still_go_back():
    make()
    with installed(journal=True), open("f.h5", "r+b"), h5py.File("f.h5", "w") as file:
        file["y"] = range(1000)
        assert committed() == {"x": [1]}
    assert list(committed()) == ["y"]


def test_a_refresh_moves_a_link_past_another_reader():
    make()
    with (
        installed(journal=True),
        vfd.h5.File("f.h5", "a", journal=True) as writer,
        h5py.File("f.h5") as other,
        top("r") as linking,
    ):
        dataset = linking["link"]
        writer["x"][0] = 2
        writer.flush()
        dataset.refresh()
        assert (dataset[0], other["x"][0]) == (2, 1)


def test_a_dropped_file_is_closed_at_once():
    def job():
        file = h5py.File("f.h5", "a")
        file["x"] = [1]

    gc.disable()
    try:
        with installed(all_files=True):
            job()
        assert watching.has_no_writer("f.h5")
    finally:
        gc.enable()


@each("flags", [{}, {"journal": True}], ids=["no flag", "journal"])
def test_a_second_reader_shows_the_commit_of_the_first(flags):
    make()
    with (
        installed(**flags),
        vfd.h5.File("f.h5", "a", journal=True) as writer,
        h5py.File("f.h5") as first,
    ):
        writer["x"][0] = 2
        writer.flush()
        with h5py.File("f.h5") as second:
            assert second["x"][0] == 1
            assert second.refresh() and (first["x"][0], second["x"][0]) == (1, 2)


def test_swmr_by_identifiers_with_a_journal():
    with installed(journal=True), vfd.h5.File("f.h5", "w", journal=True) as writer:
        dataset = writer.create_dataset("x", data=[0])
        writer.swmr_mode = True
        with h5py.File("f.h5", swmr=True) as reader:
            seen = reader["x"]
            for value in 1, 2:
                dataset[0] = value
                dataset.id.flush()
                seen.id.refresh()
                assert seen[0] == value


class TestAWatchedWriter:
    @staticmethod
    def step(value):
        with h5py.File("f.h5", "a") as file:
            file["x"][0] = value

    @staticmethod
    def settle():
        for thread in threading.enumerate():
            if thread.name == "vfd lingering":
                thread.join(30)

    @pytest.fixture
    def reader(self, monkeypatch):
        make()
        monkeypatch.setattr(watching, "LINGER_SECONDS", 30)
        if not vfd.kit.is_on_local_disk("f.h5"):
            pytest.skip("readers announce themselves only on a local disk")
        with installed(journal=True), h5py.File("f.h5") as reader:
            yield reader
        self.settle()
        assert not [name for name in names(".") if "vfd" in name]

    def test_may_reopen_the_file_any_number_of_times(self, reader):
        for value in range(2, 80):
            self.step(value)
        assert committed() == {"x": [79]}
        with h5py.File("f.h5") as later:
            assert later["x"][0] == 79
        dataset = reader["x"]
        assert dataset[0] == 1
        dataset.refresh()
        assert dataset[0] == 79

    @each("path", ["f.h5", "moved.h5"])
    def test_is_not_in_its_own_way(self, reader, path):
        self.step(2)
        os.rename("f.h5", path)
        with h5py.File(path, "a" if path != "f.h5" else "w") as file:
            file["y"] = [3]
        with vfd.h5.File(path, "r+") as file:
            assert file["y"][0] == 3

    def test_hands_the_file_to_another_program(self, reader):
        self.step(2)
        subprocess.run([sys.executable, "-SI", "-c", ""], check=True)
        assert watching.has_no_writer("f.h5") and names(".") == ["f.h5"]

    @each("is_unseen", [False, True])
    def test_may_have_it_overwritten(self, reader, is_unseen):
        make("other.h5", 9)
        with open("f.h5", "r+b", buffering=0) as held:
            with h5py.File("f.h5", "a") as file:
                file["y"] = range(1000)
            if is_unseen:  # As by another process.
                held.write(Path("other.h5").read_bytes())
                held.truncate()
            else:
                shutil.copy("other.h5", "f.h5")
        with h5py.File("f.h5") as later:
            assert list(later) == ["x"] and later["x"][0] == 9

    def test_may_set_its_time(self, reader):
        self.step(2)
        os.utime("f.h5", (5, 5))
        reader.close()
        self.settle()
        assert os.stat("f.h5").st_mtime == 5

    def test_waits_for_a_reader_that_holds_the_lock(self, reader):
        with open("f.h5") as other:
            fcntl.flock(other, fcntl.LOCK_SH)
            unlock = lambda path: fcntl.flock(other, fcntl.LOCK_UN)  # noqa: E731
            with patch.object(watching, "wait_as_the_next_writer", unlock):
                self.step(2)

    def test_makes_way_for_the_next_writer(self, reader):
        self.step(2)
        with patch.object(watching, "take", lambda path, mode: None):  # As in another process.
            self.step(3)
        assert committed() == {"x": [3]}


class TestTheSelfCheck:
    @pytest.fixture(autouse=True)
    def on_an_unknown_h5py(self):
        stock = [vars(change.owner).get(change.name) for change in changes.CHANGES]
        with patch.object(changes, "TESTED_H5PY", ((0, 0), (0, 0))), patch.dict(vars(settings)):
            yield
        assert [vars(change.owner).get(change.name) for change in changes.CHANGES] == stock

    def test_passes(self):
        from vfd.h5._dropin.install import _try_each_change

        with installed():
            _try_each_change()

    @each("name", ["File.__init__", "h5f.open", "FileID.get_vfd_handle", "PropDXID.set_dxpl_mpio"])
    def test_names_a_change_without_effect_and_takes_all_back(self, name):
        def broken(change):
            is_it = changes.label(change) == name
            return (
                change._replace(make=lambda stock: stock or (lambda *_: None)) if is_it else change
            )

        table = patch.object(changes, "CHANGES", tuple(map(broken, changes.CHANGES)))
        with table, pytest.raises(ImportError, match=name):
            vfd.h5.install()


class TestTheCommand:
    PROGRAM = "import sys\nopen('ran', 'w').write(' '.join([__name__, *sys.argv[1:]]))\n"

    @pytest.fixture(autouse=True)
    def with_a_command_on_path(self, monkeypatch):
        os.mkdir("bin")
        Path("job.py").write_text(self.PROGRAM)
        for name, first in ("job", "#!/usr/bin/env python3\n"), ("shell", "#!/bin/sh\n"):
            Path("bin", name).write_text(first + self.PROGRAM)
            os.chmod(f"bin/{name}", 0o755)
        monkeypatch.setenv("PATH", os.path.abspath("bin"))
        monkeypatch.setattr(sys, "argv", [])
        monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        monkeypatch.setattr(sys, "path", sys.path[:])
        with installed():
            yield

    @each("words", ["job", "python job.py", "/usr/bin/python3.11 -m job", "python3 -mjob"])
    def test_runs(self, words):
        assert main(["run", "--all-files", *words.split(), "--journal", "-m"]) == 0
        assert Path("ran").read_text() == "__main__ --journal -m"
        assert (settings.all_files, settings.journal) == (True, False)

    @each("words", ["job.py", "-m job", "folder"])
    def test_the_program_stays_main_for_its_threads_and_exit_handlers(self, words):
        os.mkdir("folder")
        for path in "job.py", "folder/__main__.py":
            Path(path).write_text("class Late: pass\nlate = Late()")
        assert main(["run", *words.split()]) == 0
        assert pickle.dumps(sys.modules["__main__"].late)

    def test_allows_for_its_own_descriptors(self):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = len(os.listdir("/dev/fd")) + 40
        Path("job.py").write_text(
            "import h5py\nfiles = [h5py.File(f'{i}.h5', 'w') for i in range(30)]\n"
            "for file in files: file.close()"
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, limits[1]))
        try:
            assert main(["run", "--journal", "job.py"]) == 0
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    def test_refuses_another_language(self, capsys):
        assert main(["run", "shell"]) == 1
        assert "not a Python script" in capsys.readouterr().err


HALF_A_STEP = """
import multiprocessing, os, sys, h5py, numpy as np

def half_a_step(path):
    file = h5py.File(path, "w")
    file["x"] = np.ones((2, 100_000), "i4")
    file.flush()
    file["x"][0] = 2
    return file

def die(path):
    file = half_a_step(path)
    os.kill(os.getpid(), 9)

if __name__ == "__main__":
"""


def vfd_run(code, *options):
    Path("job.py").write_text(HALF_A_STEP + textwrap.indent(textwrap.dedent(code), "    "))
    return run("-m", "vfd", "run", *options, "job.py")


def step_in(path):
    with vfd.h5.File(path) as file:
        return file["x"][0, 0]


@pytest.mark.slow
@each(
    "code, status, step",
    [
        ("die('f.h5')", -9, 1),
        ("file = half_a_step('f.h5')", 0, 2),
        ("file = half_a_step('f.h5'); sys.exit(2)", 2, 1),
        ("file = half_a_step('f.h5'); 1 / 0", 1, 1),
        ("with half_a_step('f.h5'): sys.exit(0)", 0, 2),
    ],
)
def test_the_exit_status_decides(code, status, step):
    result = vfd_run(code, "--journal")
    assert (result.status, step_in("f.h5")) == (status, step), result.output
    assert status or not result.output


@pytest.mark.slow
def test_mpi_is_not_claimed_to_a_serial_program_that_could_not_load_it(monkeypatch):
    if not find_spec("mpi4py._mpiabi") or "conda" in sys.version:
        pytest.skip("this mpi4py is bound to one library")
    monkeypatch.setenv("MPI4PY_LIBMPI", "/no/such/library")
    succeeds(vfd_run("assert not h5py.get_config().mpi; half_a_step('f.h5')", "--all-files"))


@pytest.mark.slow
def test_the_programs_own_children_have_journals_too():
    code = """
        for method in "fork", "spawn", "forkserver":
            child = multiprocessing.get_context(method).Process(target=die, args=(method,))
            child.start()
            child.join()
    """
    succeeds(vfd_run(code, "--journal"))
    assert [step_in(method) for method in ("fork", "spawn", "forkserver")] == [1, 1, 1]
