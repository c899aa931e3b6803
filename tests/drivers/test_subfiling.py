"""Subfiling sets that are moved, copied, damaged, fused and written by HDF5."""

import hashlib
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import DATA, contents, fill, get, names, noise, put, script, stock_contents, striped

import vfd

EXPECTED = json.loads((DATA / "hdf5_sets" / "expected.json").read_text())
BYTES = noise(10_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "run").mkdir()
    put(tmp_path / "run" / "f.bin", BYTES, striped())
    return tmp_path / "run" / "f.bin"


@pytest.fixture
def theirs(tmp_path):
    return shutil.copytree(DATA / "hdf5_sets" / "three_subfiles", tmp_path / "set") / "ref.h5"


def subfile(path, number):
    (found,) = path.parent.glob(f"*_{number}_of_*")
    return found


def config(path):
    (found,) = path.parent.glob("*.config")
    return found


def digest(data):
    return hashlib.sha256(data).hexdigest()


def refused(path, words, mode="r", **keywords):
    with pytest.raises(vfd.DamagedError) as caught:
        vfd.open(path, mode, **keywords)
    assert str(words) in str(caught.value)


@pytest.mark.parametrize("name", EXPECTED)
def test_hdf5s_sets_open_and_extend(tmp_path, name):
    folder, driver = shutil.copytree(DATA / "hdf5_sets" / name, tmp_path / name), None
    if name == "separate_folders":
        refused(folder / "ref.h5", "config_dir")
        driver = vfd.get_driver(
            "subfiling", subfile_dir=folder / "subfiles", config_dir=folder / "config"
        )
    assert digest(get(folder / "ref.h5", driver)) == EXPECTED[name]["sha256"]
    with vfd.h5.File(folder / "ref.h5", "a", driver=driver) as file:
        file["more"] = np.arange(9000)
    with vfd.h5.File(folder / "ref.h5") as file:
        np.testing.assert_array_equal(file["grid"], np.arange(6000).reshape(60, 100))
        assert (file["chunked"][39, 32], file["more"][-1]) == (39.5, 8999)


def test_a_set_of_format_1_opens_for_good():
    assert get(DATA / "format_1" / "set.bin") == bytes(range(256)) * 5


def test_the_format_is_hdf5s(path):
    stem = f"f.bin.subfile_{path.stat().st_ino}"
    subfiles = [f"{stem}_{number}_of_3" for number in (1, 2, 3)]
    assert names(path.parent) == ["f.bin", f"{stem}.config", *subfiles]
    lines = [line for line in config(path).read_text().splitlines() if not line.startswith("vfd_")]
    assert lines == [
        *("stripe_size=512", "aggregator_count=1", "subfile_count=3"),
        *(f"hdf5_file={path}", f"subfile_dir={path.parent}", *subfiles),
    ]
    assert subfile(path, 2).read_bytes()[512:1024] == BYTES[4 * 512 : 5 * 512]


def test_more_subfiles_than_descriptors_are_kept_for(tmp_path):
    put(tmp_path / "f", BYTES, striped(stripe_size=7, subfile_count=300))
    assert get(tmp_path / "f") == BYTES
    assert subfile(tmp_path / "f", "007")


@pytest.mark.parametrize("which", ["path", "theirs"])
@pytest.mark.parametrize("change", ["move", "copy", "rename", "copy and rename", "rename all"])
def test_a_set_opens_wherever_it_is(request, tmp_path, which, change):
    old = request.getfixturevalue(which)
    data, new = get(old), old
    if change == "move":
        new = old.parent.rename(tmp_path / "moved") / old.name
    if "copy" in change:
        new = shutil.copytree(old.parent, tmp_path / "copy") / old.name
    if "rename" in change:
        for file in list(new.parent.iterdir()) if "all" in change else [new]:
            file.rename(file.with_name(file.name.replace(old.name, "other")))
        new = new.with_name("other")
    with vfd.open(new, "r+") as file:
        assert file.read(0, file.eoa) == data
        file.write(9000, b"changed")
    assert get(new)[9000:9007] == b"changed"
    vfd.delete(new)
    assert names(new.parent) == []
    if "copy" in change:
        assert get(old) == data


def test_a_copy_without_its_subfiles_never_turns_to_the_original(path, tmp_path):
    copy = shutil.copytree(path.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*_of_*"))
    refused(copy / "f.bin", "missing")
    vfd.delete(copy / "f.bin")
    assert get(path) == BYTES


@pytest.mark.parametrize("apart", [False, True])
def test_a_copy_of_the_stub_cannot_harm_the_original(tmp_path, apart):
    path = tmp_path / "run" / "f.bin"
    path.parent.mkdir()
    put(path, BYTES, striped(subfile_dir=tmp_path / "scratch"))
    copy = path.with_name("copy.bin")
    if apart:
        copy = shutil.copytree(path.parent, tmp_path / "backup") / "f.bin"
    else:
        shutil.copy(path, copy)
    assert get(copy) == BYTES
    refused(copy, "only the stub was copied", "r+")
    put(copy, b"other", striped())
    vfd.delete(copy)
    assert get(path) == BYTES


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize("how", ["beside", "config apart", "with its config", "original gone"])
def test_a_copy_of_the_stub_never_shows_what_was_written_later(tmp_path, how, journal):
    path, copy = tmp_path / "run" / "f", tmp_path / "run" / "copy"
    path.parent.mkdir()
    options = {
        "config apart": {"config_dir": tmp_path / "conf", "subfile_dir": tmp_path / "conf"},
        "with its config": {"subfile_dir": tmp_path / "run" / "data"},
    }
    put(path, noise(50_000), striped(**options.get(how, {})))
    if how in options:
        ignore = shutil.ignore_patterns("data")
        copy = shutil.copytree(path.parent, tmp_path / "backup", ignore=ignore) / "f"
    else:
        shutil.copy(path, copy)
    if how not in options:  # Tags change with each writer, whatever it does.
        vfd.open(path, "r+", journal=journal).close()
    assert get(copy) == noise(50_000)
    with vfd.open(path, "r+", journal=journal) as file:
        file.write(25_000, b"changed")
        refused(copy, "vfd copy")
    if how == "original gone":
        path.unlink()
    refused(copy, "vfd copy")


def test_a_stub_that_was_copied_while_its_set_was_written_is_no_backup(path):
    with vfd.open(path, "w", driver=striped()) as file:
        file.write(file.allocate(3), b"old")
        file.flush()
        copy = shutil.copy(path, path.with_name("copy"))
        file.write(0, b"new")
    refused(copy, "vfd copy")


def test_an_old_stub_in_its_own_place_warns_and_opens(path):
    """A loss of power can leave that too."""
    old = path.read_bytes()
    with vfd.open(path, "r+") as file:
        file.write(0, b"new")
    path.write_bytes(old)
    with pytest.warns(RuntimeWarning, match="vfd copy"):
        vfd.open(path, "r+").close()
    assert get(path)[:3] == b"new"


def test_checkpoints_can_be_rotated_and_synced_over(path, tmp_path):
    backup = shutil.copytree(path.parent, tmp_path / "backup")
    path.rename(path.with_name("previous"))
    put(path, b"newer", striped())
    assert (get(path), get(path.with_name("previous"))) == (b"newer", BYTES)
    shutil.copytree(path.parent, backup, dirs_exist_ok=True)
    assert get(backup / "f.bin") == b"newer"


def test_two_sets_that_could_match_are_an_error_unless_the_inode_decides(theirs):
    for file in list(theirs.parent.glob("*.subfile_*")):
        text = file.read_bytes().replace(b"2156079", b"77") if file.suffix == ".config" else b""
        file.with_name(file.name.replace("2156079", "77")).write_bytes(text)
    refused(theirs, "several sets")
    inode = str(theirs.stat().st_ino)
    for file in list(theirs.parent.glob("*2156079*")):
        content = file.read_bytes().replace(b"subfile_2156079", f"subfile_{inode}".encode())
        file.with_name(file.name.replace("2156079", inode)).write_bytes(content)
    assert digest(get(theirs)) == EXPECTED["three_subfiles"]["sha256"]


def test_an_empty_stub_is_enough_for_hdf5s_sets(theirs):
    theirs.write_bytes(b"")
    assert digest(get(theirs)) == EXPECTED["three_subfiles"]["sha256"]
    os.truncate(subfile(theirs, 2), 9000)
    refused(theirs, subfile(theirs, 2))


@pytest.mark.parametrize("which", ["path", "theirs"])
@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("harm", ["missing", "short", "empty", "long"])
def test_damage_names_the_subfile(request, which, number, harm):
    path = request.getfixturevalue(which)
    victim = subfile(path, number)
    size = victim.stat().st_size
    if harm == "missing":
        victim.unlink()
    else:
        os.truncate(victim, {"short": size - 1, "empty": 0, "long": size + 9000}[harm])
    for mode in ("r", "r+", "a"):
        refused(path, victim, mode)
    put(path, b"anew", striped(subfile_count=1))
    assert len(names(path.parent)) == 3


def test_a_foreign_subfile_of_the_same_size(path, tmp_path):
    put(tmp_path / "other", noise(len(BYTES), 1), striped())
    shutil.copy(subfile(tmp_path / "other", 2), subfile(path, 2))
    refused(path, subfile(path, 2))


def test_a_subfile_that_is_cut_while_open(path):
    with vfd.open(path) as file, pytest.raises(vfd.DamagedError, match="_3_of_3"):
        os.truncate(subfile(path, 3), 100)
        file.read(0, len(BYTES))


def test_a_missing_config_is_not_an_empty_file(path):
    config(path).unlink()
    refused(path, "config")


def test_a_set_that_hdf5_extended(path):
    with open(subfile(path, 2), "ab") as file:
        file.write(b"more")
    assert get(path) == BYTES + b"more"


def test_a_killed_writer_gives_up_what_it_flushed(path):
    code = """
        import os, sys, vfd, helpers
        file = vfd.open(sys.argv[1], "w", driver=helpers.striped())
        file.allocate(90_000)
        file.write(5000, b"flushed")
        file.flush()
        file.write(80_000, b"later")
        os.kill(os.getpid(), 9)
    """
    assert script(code, path).status == -9
    assert get(path)[:5007] == bytes(5000) + b"flushed"
    os.truncate(subfile(path, 2), 10)
    refused(path, subfile(path, 2))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: "\ufeff" + text.replace("\n", "  \n").replace("=", " = ").strip(),
    ],
)
def test_a_config_as_editors_save_it(path, edit):
    config(path).write_bytes(edit(config(path).read_text()).encode())
    assert get(path) == BYTES


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("stripe_size=512", "stripe_size=0", "stripe_size=0"),
        ("stripe_size=512", "", "no stripe_size"),
        ("stripe_size=512", "stripe_size=512\nstripe_size=4", "twice"),
        ("subfile_count=3", "subfile_count=1000000000", "subfile_count"),
        ("subfile_count=3", "subfile_count=2", "lists 3"),
        ("\nf.bin.sub", "\n../f.bin.sub", "../f.bin"),
        ("_2_of_3", "_2_of_3/../../victim", "victim"),
        ("vfd_format=1", "vfd_format=2", "newer vfd"),
    ],
)
def test_an_absurd_config_is_refused_and_delete_stays_in_the_set(path, tmp_path, old, new, words):
    victims = [tmp_path / "victim", tmp_path / subfile(path, 1).name, path.with_name("victim")]
    for victim in victims:
        victim.write_text("keep")
    config(path).write_text(config(path).read_text().replace(old, new))
    refused(path, words)
    vfd.delete(path)
    assert names(path.parent) == ["victim"]
    assert all(victim.exists() for victim in victims)


@pytest.mark.parametrize("driver", ["posix", striped(stripe_size=100, subfile_count=2), "log"])
def test_w_removes_all_of_the_old_set(path, theirs, driver):
    for old in (path, theirs):
        put(old, b"", driver)
        assert get(old) == b""
        assert not list(old.parent.glob("*_of_3"))


def test_a_stub_is_never_taken_for_the_data(path):
    for mode in ("r", "r+", "a"):
        with pytest.raises(vfd.OptionError, match="belongs to the subfiling driver"):
            vfd.open(path, mode, driver="posix")
    assert get(path, "log") == BYTES


@pytest.mark.parametrize("size", [300, 50_000])
def test_data_fused_over_the_stub_wins(path, size):
    with open(path, "r+b") as file:
        file.write(noise(size, 5))
    assert get(path) == noise(size, 5)
    refused(path, "two copies", driver="subfiling")
    put(path, b"")
    assert names(path.parent) == ["f.bin"]


def test_an_existing_sets_geometry_beats_options_which_beat_variables(tmp_path, monkeypatch):
    def stripe_size(mode, **options):
        driver = vfd.get_driver("subfiling", **options)
        vfd.open(tmp_path / "f", mode, driver=driver).close()
        return driver.describe(str(tmp_path / "f"))["stripe_size"]

    assert stripe_size("w") == 32 << 20
    monkeypatch.setenv("H5FD_SUBFILING_STRIPE_SIZE", "4M")
    assert stripe_size("w") == 4 << 20
    assert stripe_size("w", stripe_size=99) == 99
    assert stripe_size("r+", stripe_size=5) == 99


@pytest.mark.parametrize("name", ["STRIPE_SIZE", "IOC_PER_NODE", "IOC_SELECTION_CRITERIA"])
def test_a_bad_variable_is_named_before_anything_is_lost(path, monkeypatch, name):
    monkeypatch.setenv(f"H5FD_SUBFILING_{name}", "2:many")
    with pytest.raises(vfd.OptionError, match=name):
        vfd.open(path, "w", driver="subfiling")
    monkeypatch.undo()
    assert get(path) == BYTES


def test_other_folders_by_variable_are_found_again_without_it(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.setenv("H5FD_SUBFILING_SUBFILE_PREFIX", str(tmp_path / "run" / "data"))
    monkeypatch.setenv("H5FD_SUBFILING_CONFIG_FILE_PREFIX", str(tmp_path / "run" / "conf"))
    put(tmp_path / "run" / "f", BYTES, striped())
    monkeypatch.undo()
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert get(copy / "f") == BYTES
    vfd.delete(copy / "f")
    assert names(copy / "data") == names(copy / "conf") == []
    assert get(tmp_path / "run" / "f") == BYTES


def test_a_line_break_cannot_get_into_the_config(tmp_path):
    with pytest.raises(vfd.OptionError, match="line break"):
        vfd.open(tmp_path / "a\nsubfile_dir=b", "w", driver="subfiling")
    assert names(tmp_path) == []


def test_flush_syncs_every_subfile(path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.readlink(f"/proc/self/fd/{fd}")))
    with vfd.open(path, "r+") as file:
        file.flush()
    assert synced >= {str(found) for found in (path.parent, *path.parent.iterdir())}


@pytest.mark.hdf5_tools
def test_h5fuse_joins_a_set_of_ours(tmp_path):
    with vfd.h5.File(tmp_path / "f.h5", "w", driver=striped(stripe_size="8K")) as file:
        fill(file)
        expected = contents(file)
    joined = get(tmp_path / "f.h5")
    subprocess.run(["h5fuse", "-q", "-f", config(tmp_path / "f.h5")], check=True, timeout=60)
    assert (tmp_path / "f.h5").read_bytes() == joined
    assert stock_contents(tmp_path / "f.h5") == expected


def test_a_reused_inode_is_not_taken_for_a_renamed_stub(theirs):
    """After tar or a restore, any file may have the number that is in a set's names."""
    other = theirs.with_name("new.bin")
    other.touch()
    inode = str(other.stat().st_ino)
    for file in list(theirs.parent.glob("*2156079*")):
        content = file.read_bytes().replace(b"subfile_2156079", f"subfile_{inode}".encode())
        file.with_name(file.name.replace("2156079", inode)).write_bytes(content)
        file.unlink()
    assert get(other) == b""
    other.write_bytes(theirs.read_bytes())
    refused(other, "config")
    put(other, b"mine")
    assert digest(get(theirs)) == EXPECTED["three_subfiles"]["sha256"]


def test_an_old_copy_of_a_stub_does_not_show_or_remove_a_newer_set(path):
    copy = shutil.copy(path, path.with_name("copy"))
    put(path, b"newer", striped())
    refused(copy, "replaced")
    vfd.delete(copy)
    shutil.copy(path, copy)
    moved = path.rename(path.with_name("moved"))
    vfd.delete(copy)
    assert get(moved) == b"newer"


def test_a_new_set_spares_an_archived_one_in_the_same_scratch_folder(path, tmp_path):
    driver = striped(subfile_dir=tmp_path / "scratch")
    put(path, BYTES, driver)
    archive = shutil.copytree(path.parent, tmp_path / "archive")
    config(path).unlink()
    path.write_bytes(b"")  # As a new file that got the old inode.
    put(path, b"newer", driver)
    assert (get(archive / "f.bin"), get(path)) == (BYTES, b"newer")


def test_a_set_is_not_cleared_by_a_failed_open_or_under_its_writer(path):
    with pytest.raises(OSError):
        vfd.open(f"{path}/", "w", locking=False)
    with vfd.open(path, "r+"), pytest.raises(BlockingIOError):
        vfd.open(path, "w", driver=Unlocked("posix"))
    assert get(path) == BYTES


class Unlocked(vfd.Wrapper):
    name = "unlocked"

    def can_lock(self, path):
        return False


def test_delete_does_not_strand_a_set(tmp_path, path):
    folder = shutil.copytree(DATA / "hdf5_sets" / "separate_folders", tmp_path / "set")
    with pytest.raises(vfd.DamagedError, match="config_dir"):
        vfd.delete(folder / "ref.h5")
    with open(path, "r+b") as file:
        file.write(noise(300))
    vfd.delete(path)
    assert names(path.parent) == []
