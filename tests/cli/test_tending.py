"""`vfd mv`, `vfd rm` and `vfd clean`."""

import errno
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from crashes import in_a_child, kill
from helpers import DATA, ROOT, get, names, noise, put, script, striped, succeeds

import vfd
from vfd._cli import main
from vfd._cli.common import configured
from vfd._file.lending.folder import Folder

BYTES, OTHER = noise(5000), noise(7000, 1)
HDF5_SET = DATA / "hdf5_sets" / "three_subfiles"
CHECKSUM = f"{ROOT}/examples/checksum_wrapper/vfd_checksum.py:ChecksumDriver"


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("vfd._cli.tending.is_on_local_disk", lambda folder: True)
    for folder in "run", "to":
        os.mkdir(folder)


@pytest.fixture
def cli(capsys):
    def call(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        return capsys.readouterr()

    return call


def tree():
    return {str(p): p.read_bytes() for p in Path().rglob("*") if p.is_file()}


def crash(path, **keywords):
    """Leave the files as a killed writer would."""
    if not (child := os.fork()):
        try:
            file = vfd.open(path, "w" if "staged" in keywords else "r+", **keywords)
            file.set_eoa(6000)
            file.write(0, bytes(6000))
        finally:
            os._exit(0)
    os.waitpid(child, 0)


@dataclass(frozen=True)
class Kind:
    """A way to store a file."""

    driver: str | None = None
    options: tuple[str, ...] = ()
    suffix: str = ""
    crashed: bool = False

    def flags(self):
        return ["--driver", self.driver] if self.driver in (CHECKSUM, "splitter") else []

    def configured(self, options=()):
        return configured(self.driver, [tuple(option.split("=")) for option in options])

    def make(self, path, data=BYTES):
        if self.driver == "hdf5":
            for file in HDF5_SET.iterdir():
                name = file.name.replace("ref.h5", os.path.basename(path))
                shutil.copyfile(file, os.path.join(os.path.dirname(path), name))
            return get(path)
        put(path + self.suffix, data, self.configured(self.options))
        if self.crashed:
            crash(path, journal=True)
            assert os.path.exists(f"{path}.vfd-journal")
        return data

    def read(self, path):
        named = self.flags() or self.driver == "family"
        return get(path + self.suffix, self.configured() if named else None)

    def move(self, source, target, *flags):
        return ["mv", source + self.suffix, target + self.suffix, *flags, *self.flags()]


SET = ("stripe_size=512", "subfile_count=2")
KINDS = {
    "plain": Kind("posix"),
    "crashed": Kind("posix", crashed=True),
    "set": Kind("subfiling", SET),
    "crashed set": Kind("subfiling", SET, crashed=True),
    "subfiles apart": Kind("subfiling", (*SET, "subfile_dir=scratch")),
    "subfiles below": Kind("subfiling", (*SET, "subfile_dir=run/data")),
    "config apart": Kind("subfiling", (*SET, "config_dir=conf")),
    "HDF5's set": Kind("hdf5"),
    "family": Kind("family", ("member_size=2000",), "%d"),
    "checksum": Kind(CHECKSUM),
    "checksum on a set": Kind(CHECKSUM, ("inner=subfiling",)),
    "splitter": Kind("splitter"),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@each_kind
def test_mv_and_rm_take_all_of_a_file(cli, kind):
    data, count = kind.make("run/s"), len(tree())
    for source, target in ("run/s", "run/second"), ("run/second", "to/third"):
        cli(*kind.move(source, target))
        assert kind.read(target) == data
        assert len(tree()) == count
        assert all(os.path.basename(target) in os.path.basename(file) for file in tree())
    for folder in "run", "to":
        assert cli("clean", folder) == ("", "vfd: nothing to remove\n")
    cli("mv", f"to/third{kind.suffix}", "run", *kind.flags())
    if kind.crashed:
        assert vfd.recover("run/third")
    assert kind.read("run/third") == data
    cli("rm", f"run/third{kind.suffix}", *kind.flags())
    assert tree() == {}


@pytest.mark.parametrize("kind", ["set", "HDF5's set"])
def test_a_moved_set_has_the_names_that_hdf5_looks_for(cli, tmp_path, kind):
    KINDS[kind].make("run/a")
    os.chmod("run/a", 0o440)
    before = os.stat("run/a")
    cli("mv", "run/a", "to/b")
    after = os.stat("to/b")
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    lines = Path(f"to/b.subfile_{after.st_ino}.config").read_text().splitlines()
    listed = lines[lines.index(f"subfile_dir={tmp_path}/to") + 1 :]
    assert f"hdf5_file={tmp_path}/to/b" in lines and listed == names("to")[2:]
    if kind != "set":
        theirs = next(HDF5_SET.glob("*.config")).read_text().splitlines()
        assert lines[:3] == theirs[:3] and len(lines) == len(theirs)
        assert Path("to/b").read_bytes() == (HDF5_SET / "ref.h5").read_bytes()


@pytest.mark.parametrize("stub", ["format_1/set.bin", "format_2/run/set.bin"])
def test_a_stored_set_of_each_format_moves(cli, stub):
    shutil.copytree(DATA / stub.partition("/")[0], stub.partition("/")[0])
    cli("mv", stub, "to/b")
    assert get("to/b") == get(DATA / stub)
    cli("rm", "to/b")
    assert tree() == {}


@pytest.mark.parametrize("old", ["plain", "crashed set", "subfiles apart", "HDF5's set"])
@pytest.mark.parametrize("new", ["plain", "crashed", "set"])
def test_mv_replaces_only_with_force_and_then_all(cli, old, new):
    KINDS[new].make("run/a")
    count = len(tree())
    KINDS[old].make("to/b", OTHER)
    before = tree()
    assert "--force" in cli("mv", "run/a", "to/b", status=1).err
    assert tree() == before
    cli("mv", "run/a", "to/b", "--force")
    assert (get("to/b"), len(tree())) == (BYTES, count)


@pytest.mark.parametrize("name", ["family", "checksum"])
def test_no_member_or_side_file_is_replaced_unasked_or_left(cli, name):
    kind = KINDS[name]
    kind.make("run/a", BYTES[:100])
    count = len(tree())
    kind.make("to/b", OTHER)
    os.unlink("to/b0" if kind.suffix else "to/b")
    assert "--force" in cli(*kind.move("run/a", "to/b"), status=1).err
    cli(*kind.move("run/a", "to/b", "--force"))
    assert (kind.read("to/b"), len(tree())) == (BYTES[:100], count)


def test_a_set_replaces_its_own_backup(cli):
    put("run/a", OTHER, striped())
    shutil.copytree("run", "to", dirs_exist_ok=True)
    with vfd.open("run/a", "r+") as file:
        file.write(0, b"new")
    cli("mv", "run/a", "to", "--force")
    assert (get("to/a"), len(tree())) == (b"new" + OTHER[3:], 5)


@pytest.mark.parametrize(
    "how", [{}, {"journal": True}, {"journal": True, "locking": False}, {"staged": True}]
)
@pytest.mark.parametrize("driver", ["posix", striped()])
def test_a_live_writers_files_are_left_alone(cli, driver, how):
    put("run/other", OTHER)
    put("run/a", OTHER[:100], driver)
    with vfd.open("run/a", "w" if "staged" in how else "r+", driver=driver, **how) as file:
        file.set_eoa(len(BYTES))
        file.write(0, BYTES)
        before = tree()
        for words in ["mv", "run/a", "to"], ["mv", "-f", "run/other", "run/a"], ["rm", "run/a"]:
            assert "another writer" in cli(*words, status=1).err
        assert cli("clean", "run", "--force").out == ""
        assert tree() == before
    assert get("run/a") == BYTES


def test_what_mv_cannot_do_is_refused_before_any_harm(cli):
    put("run/a", BYTES, striped())
    put("run/plain", OTHER)
    put("run/m%d", BYTES, vfd.get_driver("family", member_size=2000))
    crash("run/plain", journal=True)
    os.symlink("a", "run/link")
    subfile = next(Path("run").glob("*_1_of_3"))

    def refused(words, *arguments):
        before = tree()
        assert words in cli("mv", "--force", *arguments, status=1).err
        assert tree() == before

    refused("same file", "run/a", "run/../run/a")
    refused("part of the source", "run/a", subfile)
    refused("part of the source", "run/plain", "run/plain.vfd-journal")
    refused("only part", subfile, "to")
    refused("only the journal", "run/plain.vfd-journal", "to")
    refused("m%d", "run/m1", "to")
    refused("symbolic link", "run/link", "to")
    refused("symbolic link", "run/plain", "run/link")
    refused("No such file", "run/a", "missing/b")
    refused("No such file", "run/missing", "run/plain")
    refused("folder", "run", "elsewhere")
    refused("line break", "run/a", "to/b\nc")
    refused("belongs to the subfiling", "run/a", "to", "--driver", "posix")
    shutil.copy("run/a", "run/copy")
    refused("only the stub was copied", "run/copy", "run/plain")
    os.link("run/a", "to/linked")
    refused("hard link", "run/a", "run/plain")
    os.unlink("to/linked")
    for name in "a", "b":
        os.mkdir(share := f"run/.{name}.vfd-share")
        refused("shared", "run/a", "run/b")
        os.rmdir(share)
    subfile.unlink()
    refused("missing", "run/a", "run/plain")


def test_mv_to_another_file_system_is_refused_before_any_harm(cli):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == os.stat(".").st_dev:
        pytest.skip("there is no second file system")
    KINDS["crashed set"].make("run/a")
    before = tree()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        put(f"{far}/a", OTHER)
        assert "vfd copy" in cli("mv", "--force", "run/a", far, status=1).err
        assert (names(far), get(f"{far}/a"), tree()) == (["a"], OTHER, before)


@pytest.mark.parametrize("name", ["crashed set", "HDF5's set", "family", "checksum on a set"])
@pytest.mark.parametrize("call", ["link", "replace"])
def test_a_failed_mv_puts_all_back(cli, monkeypatch, name, call):
    kind, real = KINDS[name], getattr(os, call)
    data, before = kind.make("run/a"), tree()

    def failing(old, new, **keywords):
        if new.endswith(("/b", "/b0", "/b1", "_2_of_2", "_2_of_3", "_1_of_1")):
            raise OSError(errno.EDQUOT, "over the quota", new)
        real(old, new, **keywords)

    monkeypatch.setattr(os, call, failing)
    assert "quota" in cli(*kind.move("run/a", "to/b"), status=1).err
    assert tree() == before and kind.read("run/a") == data


@pytest.mark.parametrize("name", ["set", "family"])
def test_without_hard_links_mv_is_refused_before_any_harm(cli, monkeypatch, name):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EPERM, "as on FAT")

    KINDS[name].make("run/a"), KINDS[name].make("to/b", OTHER)
    before = tree()
    monkeypatch.setattr(os, "link", refuse)
    assert "no hard links" in cli(*KINDS[name].move("run/a", "to/b", "--force"), status=1).err
    assert tree() == before


def test_a_driver_with_unknown_files_is_not_half_moved(cli):
    Path("indexed.py").write_text(
        "import vfd_drivers.posix\n"
        "class Indexed(vfd_drivers.posix.PosixDriver):\n"
        "    def files(self, path): return [path, path + '.index']\n"
    )
    put("run/a", BYTES)
    assert "vfd copy" in cli("mv", "run/a", "to", "--driver", "indexed:Indexed", status=1).err


def test_rm_looks_at_all_its_files_first(cli):
    put("run/a", BYTES, striped())
    put("run/b", BYTES)
    before = tree()
    assert "stub" in cli("rm", "run/b", *Path("run").glob("*.config"), status=1).err
    assert "No such file" in cli("rm", "run/b", "run/c", status=1).err
    assert tree() == before


def test_a_set_stays_until_its_stubs_last_name_goes(cli):
    put("run/a", BYTES, striped())
    os.link("run/a", "run/b")
    cli("rm", "run/a")
    assert get("run/b") == BYTES
    cli("rm", "run/b")
    assert tree() == {}


@pytest.mark.parametrize("driver", ["posix", striped()])
def test_a_pattern_is_no_wildcard(cli, driver):
    for number in range(3):
        vfd.npy.save(f"run/step{number}", [number], driver=driver)
    KINDS["family"].make("run/m")
    before = tree()
    for words in ["rm"], ["mv", "-f", "run/m%d"]:
        assert "a file of its own" in cli(*words, "run/step%d", status=1).err
    assert "a file of its own" in cli("mv", "run/step%d", "to", status=1).err
    assert "needs a %d" in cli("mv", "run/m%d", "to/m", status=1).err
    assert tree() == before


def test_moving_a_crashed_file_back_does_not_cost_it_its_journal(cli):
    KINDS["crashed"].make("run/a")
    os.rename("run/a", "run/b")
    assert "plain `mv`" in cli("mv", "--force", "run/b", "run/a", status=1).err
    os.rename("run/b", "run/a")
    assert vfd.recover("run/a") and get("run/a") == BYTES


@pytest.mark.parametrize(("size", "emptied"), [(3000, 0), (5000, 0), (3000, 2), (5000, 1)])
def test_a_killed_rm_leaves_no_shorter_family(cli, size, emptied):
    """HDF5 keeps the members that it has emptied."""
    for number in itertools.count():
        KINDS["family"].make("run/m", BYTES[:size])
        for index in range(len(names("run")), len(names("run")) + emptied):
            Path(f"run/m{index}").touch()
        if not in_a_child(lambda: main(["rm", "run/m%d"]), kill, number, {"unlink"}):
            break
        with suppress(vfd.DamagedError):
            assert get("run/m%d", "family") == BYTES[:size]
        cli("rm", "run/m%d")
        assert tree() == {}
    assert number > 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_clean_keeps_the_temporary_of_a_writer_without_a_lock(cli):
    with vfd.open("run/a", "w", staged=True, locking=False) as file:
        file.write(file.allocate(len(BYTES)), BYTES)
        assert cli("clean", "run", "--force").out == ""
    assert get("run/a") == BYTES


def killed_at_each_call(name, target, replacing):
    """For a process of its own. It forks, and kills `vfd mv` at its nth change to the files."""
    kind = KINDS[name]
    changes = {"write", "flush", "truncate"}
    os.fsync = lambda fd: None  # A kill loses nothing that was written, so only time is saved.
    warnings.simplefilter("ignore")

    def die_at(n):
        calls = itertools.count()

        def count(event, arguments):
            opens = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (opens or event[3:] in ("link", "rename", "remove", "utime")) and next(calls) == n:
                os.kill(os.getpid(), 9)

        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in changes and next(calls) == n:
                os.kill(os.getpid(), 9)

        sys.addaudithook(count)
        sys.setprofile(watch)

    def seen():
        found = {}
        for path in "run/a", target:
            with suppress(FileNotFoundError, vfd.DamagedError):
                found[path] = kind.read(path)
        return found

    for n in itertools.count():
        for folder in names("."):
            shutil.rmtree(folder)
        os.mkdir("run"), os.mkdir("to")
        data = kind.make("run/a")
        old = kind.make(target, OTHER) if replacing else None
        command = kind.move("run/a", target, *["--force"] * replacing)
        if not (child := os.fork()):
            die_at(n)
            os._exit(main(command))
        status = os.waitpid(child, 0)[1]
        assert status in (0, 9), n
        found = seen()
        assert found in ({target: data}, {"run/a": data}, {"run/a": data, target: old}), n
        if replacing and name in ("plain", "set"):
            assert target in found, n
        if n % 2:
            assert main(["clean", "-f", "run"]) == main(["clean", "-f", "to"]) == 0
            assert seen() == found, n
        if "run/a" in found:
            assert main(command) == 0, n
        assert main(["clean", "-f", "run"]) == main(["clean", "-f", "to"]) == 0
        if kind.crashed:
            assert vfd.recover(target), n
        assert seen() == {target: data}, n
        assert main(["rm", target + kind.suffix, *kind.flags()]) == 0
        if name in ("plain", "set"):
            assert not tree(), (n, list(tree()))
        if not status:
            break
    assert n > 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, target, replacing",
    [
        ("plain", "to/b", True),
        ("crashed", "to/b", True),
        ("set", "run/b", False),
        ("set", "to/b", True),
        ("crashed set", "to/b", False),
        ("subfiles apart", "to/b", False),
        ("config apart", "to/b", False),
        ("HDF5's set", "run/b", False),
        ("family", "to/b", True),
        ("checksum", "to/b", True),
    ],
)
def test_a_killed_mv_leaves_one_whole_file(name, target, replacing):
    code = f"""
        import sys
        sys.path.append({os.path.dirname(__file__)!r})
        from test_tending import killed_at_each_call
        killed_at_each_call({name!r}, {target!r}, {replacing})
    """
    succeeds(script(code, limit=300))


# clean


def rotate(steps, **options):
    for step in range(steps):
        put("run/a.tmp", bytes([step]), striped(**options))
        os.replace("run/a.tmp", "run/a")
        Path(f"run/log{step}").touch()  # It takes the inode that has just become free.


def test_rotated_sets_are_warned_of_listed_and_removed(cli):
    with pytest.warns(RuntimeWarning, match="vfd clean"):
        rotate(4)
    before, listed = tree(), cli("clean", "run").out.splitlines()
    assert tree() == before and len(listed) == 3 * 4
    assert cli("clean", "run", "--force").out.splitlines() == listed
    assert sorted(before.keys() - tree().keys()) == sorted(listed)
    assert get("run/a") == bytes([3])


def test_sets_that_all_have_their_stubs_give_no_warning(cli):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for step in range(3):
            put("run/a.tmp", BYTES, striped())
            os.rename("run/a.tmp", f"run/step{step}")
            put("run/staged", BYTES, striped(), staged=True)
            put("run/plain", BYTES, striped())
    assert cli("clean", "run").out == ""


def test_a_folder_that_was_moved_is_cleaned_too(cli):
    put("run/a", BYTES, striped())
    KINDS["HDF5's set"].make("run/theirs")
    put("run/b", OTHER, striped())
    os.unlink("run/a"), os.unlink("run/theirs")
    os.rename("run", "moved")
    cli("clean", "moved", "--force")
    assert (get("moved/b"), len(tree())) == (OTHER, 5)


def _stub_elsewhere(**options):
    return lambda: put("to/a", BYTES, striped(**options))


def _without_its_stub(**options):
    return lambda: (put("run/a", BYTES, striped(**options)), os.unlink("run/a"))


def _then(kind, change):
    return lambda: (KINDS[kind].make("run/a"), change())


def _copied_back():
    shutil.copy("run/a", "to/b"), os.unlink("run/a"), shutil.move("to/b", "run/b")


def _all_copied_under_another_name():
    for file in list(Path("run").iterdir()):
        shutil.copy(file, f"run/b{file.name[1:]}")


def _parts_moved_by_hand():
    put("to/a", BYTES, striped())
    for file in Path("to").glob("a.*"):
        file.rename(f"run/{file.name}")


def _copies_of_two_of_hdf5s():
    KINDS["HDF5's set"].make("run/a"), KINDS["HDF5's set"].make("run/b")
    os.rename("run/a", "run/c"), os.rename("run/b", "run/d")


KEPT = {
    "subfiles of a stub elsewhere": _stub_elsewhere(subfile_dir="run"),
    "config of a stub elsewhere": _stub_elsewhere(config_dir="run"),
    "both of a stub elsewhere": _stub_elsewhere(config_dir="run", subfile_dir="run"),
    "parts moved by hand": _parts_moved_by_hand,
    "subfiles elsewhere": _without_its_stub(subfile_dir="scratch"),
    "renamed stub": _then("set", lambda: os.rename("run/a", "run/.hidden.subfile_1")),
    "hard link": _then("set", lambda: (os.link("run/a", "run/b"), os.unlink("run/a"))),
    "copied stub": _then("set", _copied_back),
    "stub moved below": _then("set", lambda: os.renames("run/a", "run/old/er/a")),
    "backup by another name": _then("set", _all_copied_under_another_name),
    "damaged stub": _then("set", lambda: os.truncate("run/a", 25)),
    "emptied stub": _then("set", lambda: os.truncate("run/a", 0)),
    "fused": _then("set", lambda: Path("run/a").write_bytes(OTHER)),
    "damaged config": _then("set", lambda: next(Path("run").glob("*.config")).write_text("?")),
    "crashed": _then("crashed set", lambda: None),
    "crashed and renamed": _then("crashed", lambda: os.rename("run/a", "to/a")),
    "HDF5's": _then("HDF5's set", lambda: None),
    "HDF5's, renamed": _then("HDF5's set", _copied_back),
    "HDF5's, with an empty stub": _then("HDF5's set", lambda: os.truncate("run/a", 0)),
    "two of HDF5's, renamed": _copies_of_two_of_hdf5s,
    "family": _then("family", lambda: os.unlink("run/a0")),
    "note of other hosts": lambda: Path("run/.a.vfd-left").write_text("[]"),
    "share": _then("plain", lambda: os.makedirs("run/.a.vfd-share")),
}


@pytest.mark.parametrize("prepare", KEPT.values(), ids=KEPT)
def test_clean_keeps_whatever_may_be_needed(cli, prepare):
    prepare()
    before = tree()
    assert cli("clean", "run", "--force").out == ""
    assert tree() == before


def test_clean_keeps_the_set_of_a_writer_whose_stub_was_moved_away(cli):
    with vfd.open("run/a", "w", driver=striped()) as file:
        os.rename("run/a", "to/a")
        assert "never closed" in cli("clean", "run", "--force").err
        file.write(file.allocate(len(BYTES)), BYTES)
    os.rename("to/a", "run/a")
    assert get("run/a") == BYTES


def test_clean_keeps_the_folder_of_a_live_share(cli):
    put("run/a", BYTES)
    lent = Folder(os.path.abspath("run/a"), "run/a")
    os.rename("run/a", "to/a")
    assert cli("clean", "run", "--force").out == "" and os.path.exists(lent.path)
    lent.remove()


def test_clean_keeps_what_is_another_users(cli, monkeypatch):
    _without_its_stub()()
    before, user = tree(), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    assert "another user's" in cli("clean", "run", "--force").err
    assert tree() == before


@pytest.mark.parametrize("name", ["a", "long" * 52])
@pytest.mark.parametrize("driver", ["posix", striped(), striped(subfile_dir="scratch")])
def test_clean_removes_what_dead_writers_left(cli, driver, name):
    put(path := f"run/{name}", BYTES, driver)
    before = tree()
    crash(path, driver=driver, staged=True)
    (new,) = Path("run").glob(".*.vfd-new")
    os.link(path, new.with_suffix(".vfd-old"))
    new.with_suffix(".vfd-newlog").touch()
    new.with_suffix(".vfd-lock").touch()
    os.makedirs("run/.gone.vfd-share/claims")
    cli("clean", "run", "--force")
    assert tree() == before and not os.path.exists("run/.gone.vfd-share")


def test_where_a_lock_may_not_show_a_recent_temporary_is_kept(cli, monkeypatch):
    monkeypatch.setattr("vfd._cli.tending.is_on_local_disk", lambda folder: False)
    crash("run/a", staged=True)
    assert "another host" in cli("clean", "run", "--force").err
    os.utime("run/.a.vfd-new", (0, 0))
    cli("clean", "run", "--force")
    assert tree() == {}
