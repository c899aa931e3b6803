"""Sets whose subfiles lie away from the stub: format 2, with a tag beside each subfile."""

import os
import shutil
import subprocess

import pytest
from helpers import DATA, get, names, noise, put, script, striped, succeeds

import vfd
from vfd_drivers.subfiling.sets.locating import locate

BYTES = noise(10_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run").mkdir()
    put(tmp_path / "run" / "f", BYTES, striped(subfile_dir=tmp_path / "scratch"))
    return tmp_path / "run" / "f"


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "scratch"


def change_the_middle(file):
    """Neither the subfiles' sizes nor their ends tell this from the old data."""
    file.write(20_000, b"changed" * 300)
    return file.read(0, file.eoa)


def test_a_set_of_format_2_opens_for_good():
    assert get(DATA / "format_2" / "run" / "set.bin") == bytes(range(256)) * 5


@pytest.mark.parametrize("when", ["before", "during"])
def test_an_old_copy_never_wins(path, scratch, when):
    put(path, noise(50_000), striped(subfile_dir=scratch))

    def copy_beside(now):
        if when == now:
            shutil.copytree(scratch, path.parent, dirs_exist_ok=True)

    copy_beside("before")
    with vfd.open(path, "r+") as file:
        copy_beside("during")
        data = change_the_middle(file)
    assert get(path) == get(path, striped(subfile_dir=path.parent)) == data
    assert get(shutil.copytree(path.parent, scratch.with_name("copy")) / "f") == data
    next(scratch.glob("*_2_of_3")).unlink()
    with pytest.raises(vfd.DamagedError, match=r"_2_of_3.* another writing"):
        vfd.open(path)


def test_a_subfile_without_its_tag_is_refused(path, scratch):
    next(scratch.glob("*_2_of_3.tag")).unlink()
    with pytest.raises(vfd.DamagedError, match=r"lacks its \.tag"):
        vfd.open(path)
    vfd.delete(path)
    assert names(scratch) == names(path.parent) == []


def test_the_whole_tree_can_be_copied_and_moved(tmp_path_factory, tmp_path, path):
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("other") / "copy")
    copy = copy.rename(copy.with_name("moved"))
    with vfd.open(copy / "run" / "f", "r+") as file:
        file.write(0, b"changed")
    assert get(copy / "run" / "f") == b"changed" + BYTES[7:]
    vfd.delete(copy / "run" / "f")
    assert (names(copy / "scratch"), names(copy / "run"), get(path)) == ([], [], BYTES)


def test_a_copy_that_lacks_a_subfile_does_not_write_to_the_originals(tmp_path_factory, path):
    copy = shutil.copytree(path.parent.parent, tmp_path_factory.mktemp("other") / "copy")
    next(copy.glob("scratch/*_2_of_3")).unlink()
    with pytest.raises(vfd.DamagedError, match="writing would change"):
        vfd.open(copy / "run" / "f", "r+")
    vfd.delete(copy / "run" / "f")
    assert get(path) == BYTES


@pytest.mark.parametrize("source", ["format_1/set.bin", "hdf5_sets/three_subfiles/ref.h5"])
def test_an_older_set_that_lies_apart_is_tagged_when_written(tmp_path, scratch, source):
    stub = shutil.copytree((DATA / source).parent, tmp_path / "run") / os.path.basename(source)
    scratch.mkdir()
    for subfile in stub.parent.glob("*_of_*"):
        subfile.rename(scratch / subfile.name)
    vfd.open(stub, "r+", driver=striped(subfile_dir=scratch)).close()
    assert len(list(scratch.glob("*.tag"))) == 3 and get(stub) == get(DATA / source)


@pytest.mark.parametrize("apart", [False, True])
def test_every_lost_character_of_a_config_is_harmless_or_caught(tmp_path, scratch, apart):
    data, path = noise(50_000), tmp_path / "run" / "f"
    path.parent.mkdir()
    put(
        path,
        data,
        striped(stripe_size=1000, subfile_count=2, subfile_dir=scratch if apart else None),
    )
    (config,) = path.parent.glob("*.config")
    text, caught = config.read_text(), set()
    for lost in range(text.index("hdf5_file")):
        config.write_text(text[:lost] + text[lost + 1 :])
        try:
            assert get(path) == data, lost
        except vfd.DamagedError:
            caught.add(lost)
    assert caught >= set(range(len("stripe_size=1000")))


def test_a_lost_digit_in_an_older_config(tmp_path):
    for source, old, new in (
        ("format_1/set.bin", "stripe_size=100", "stripe_size=10"),
        ("hdf5_sets/one_subfile/ref.h5", "stripe_size=8192", "stripe_size=819"),
    ):
        folder = shutil.copytree((DATA / source).parent, tmp_path / old)
        (config,) = folder.glob("*.config")
        config.write_text(config.read_text().replace(old, new))
        with pytest.raises(vfd.DamagedError, match="config"):
            vfd.open(folder / os.path.basename(source))


@pytest.mark.parametrize(
    "name, value",
    [("STRIPE_SIZE", "huge"), ("IOC_PER_NODE", "0"), ("IOC_SELECTION_CRITERIA", "2:file")],
)
def test_a_bad_variable_never_stops_a_read(path, monkeypatch, name, value):
    monkeypatch.setenv(f"H5FD_SUBFILING_{name}", value)
    assert get(path) == BYTES


def test_a_bare_selection_number_is_accepted(path, monkeypatch):
    monkeypatch.setenv("H5FD_SUBFILING_IOC_SELECTION_CRITERIA", "4")
    put(path, b"new", "subfiling")
    assert get(path) == b"new"


def test_a_flush_does_not_replace_the_config(path):
    with vfd.open(path, "r+") as file:
        (config,) = path.parent.glob("*.config")
        with open(config) as held:
            for _ in range(3):
                file.write(file.allocate(999), bytes(999))
                file.flush(sync=False)
            assert f"{file.eoa}\n" in held.read()


def test_a_reader_that_opens_while_a_writer_changes_the_tags(path, monkeypatch):
    def write_first(*arguments):
        monkeypatch.undo()
        with vfd.open(path, "r+") as file:
            file.write(0, b"changed")
        return locate(*arguments)

    monkeypatch.setattr("vfd_drivers.subfiling.opening.locate", write_first)
    assert get(path) == b"changed" + BYTES[7:]


# Forks a process for each n, and kills it at its nth call into the operating system.
KILLER = """
    import itertools, os, shutil, sys, helpers, vfd
    work = sys.argv[1]
    OLD = helpers.noise(30_000)
    NEW = OLD[:15_000] + b"x" * 1500 + OLD[16_500:]
    driver = helpers.striped(subfile_count=2, subfile_dir="scratch")

    def write():
        with vfd.open("run/f", "r+") as file:
            file.write(15_000, b"x" * 1500)

    def drain():
        vfd.get_driver("subfiling").drain("run/f")

    def die_at(n):
        calls = itertools.count()
        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in CHANGES and next(calls) == n:
                os.kill(os.getpid(), 9)
        sys.setprofile(watch)

    CHANGES = {"open", "write", "pwrite", "truncate", "replace", "unlink", "fsync"}
    os.fsync = lambda fd: None  # A kill loses nothing that was written, so only time is saved.
    for n in itertools.count():
        for folder in "run", "scratch":
            shutil.rmtree(folder, ignore_errors=True)
        os.mkdir("run")
        helpers.put("run/f", OLD, driver)
        if work == "write":
            shutil.copytree("scratch", "run", dirs_exist_ok=True)
        if not (child := os.fork()):
            die_at(n)
            globals()[work]()
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        assert status in (0, 9)
        found = helpers.get("run/f")
        if work == "write":
            # The old copies beside the stub may be used only while they are the same.
            assert helpers.get("run/f", helpers.striped(subfile_dir="run")) == found, n
            write()
            assert helpers.get("run/f") == NEW, n
        else:
            drain()
            assert (found, helpers.get("run/f"), helpers.names("scratch")) == (OLD, OLD, []), n
            assert len(helpers.names("run")) == 6, (n, helpers.names("run"))
        vfd.delete("run/f")
        assert helpers.names("run") == helpers.names("scratch") == [], n
        if not status:
            break
    assert n > 20
"""


@pytest.mark.slow
@pytest.mark.parametrize("work", ["write", "drain"])
def test_a_kill_at_every_system_call_leaves_one_whole_set(tmp_path, work):
    succeeds(script(KILLER, work, cwd=tmp_path))


def test_a_failed_drain_leaves_the_set_where_it_was(path, scratch, monkeypatch):
    before, replace = names(path.parent), os.replace

    def full(old, new):
        if new.endswith("_2_of_3"):
            raise OSError(28, "No space left on device")
        replace(old, new)

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(OSError, match="No space"):
        vfd.get_driver("subfiling").drain(str(path))
    assert (names(path.parent), get(path)) == (before, BYTES)


@pytest.mark.hdf5_tools
@pytest.mark.parametrize("drained", [False, True])
def test_h5fuse_joins_a_set_of_format_2(path, drained):
    if drained:
        vfd.get_driver("subfiling").drain(str(path))
    subprocess.run(["h5fuse", "-q", "-f", *path.parent.glob("*.config")], check=True, timeout=60)
    assert path.read_bytes() == BYTES
