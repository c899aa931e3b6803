"""A wrapper that says `above_journal`: the journal holds only what the wrapper stores."""

import errno
import os
import pickle
import shutil
from pathlib import Path

import crashes
import planted
import pytest
from helpers import DATA, driver_named, get, names, put
from test_strangers import isolated  # noqa: F401

import vfd
from vfd._cli import main
from vfd._driver import aligning
from vfd._file.moving import move

OLD, NEW = b"a committed secret. " * 50, b"an unfinished one!! " * 60
FRAMER = planted.Framer()


class Old(planted.Negated):
    """A wrapper before it came to say so."""


class New(planted.Negated):
    above_journal = True


def crash(driver, mode="r+", **how):
    def work():
        file = vfd.open("f", mode, driver=driver, journal=True, **how)
        file.set_eoa(len(NEW))
        file.write(0, NEW)
        crashes.kill()

    assert crashes.in_a_child(work, None, -1)


def has_plain_text():
    stored = b"".join(crashes.files_of(".").values())
    return OLD[:12] in stored or NEW[:12] in stored


@pytest.mark.parametrize("inner", ["posix", "subfiling", "direct"])
@pytest.mark.parametrize("with_the_wrapper", [False, True])
def test_no_plain_text_is_stored_and_recovery_needs_no_key(inner, with_the_wrapper):
    driver = planted.Framer(driver_named(inner))
    put("f", OLD, driver)
    crash(driver)
    assert not has_plain_text() and get("f", driver) == OLD
    assert vfd.recover("f", driver=driver if with_the_wrapper else None)
    assert get("f", driver) == OLD


def test_a_journal_from_before_the_wrapper_said_so():
    put("f", OLD, Old())
    crash(Old())
    assert has_plain_text() and get("f", New()) == OLD
    with vfd.open("f", "r+", driver=New(), journal=True) as file:
        assert file.read(0, file.eoa) == OLD


def test_a_reader_never_takes_a_journal_from_the_other_side():
    put("f", OLD, Old())
    with (
        vfd.open("f", driver=New(), journal=True) as reader,
        vfd.open("f", "r+", driver=Old(), journal=True) as writer,
    ):
        writer.write(0, NEW[:99])
        with pytest.raises(vfd.DamagedError, match="other side"):
            reader.read(0, 99)
        assert reader.refresh() and reader.read(0, 99) == OLD[:99]


def test_the_stored_sample_of_version_2():
    shutil.copytree(DATA / "journal_2", ".", dirs_exist_ok=True)
    assert get("f", FRAMER) == OLD and Path("f").stat().st_size == 8 + len(NEW)
    assert vfd.recover("f", driver=FRAMER) and get("f", FRAMER) == OLD


@pytest.mark.parametrize("mode", ["w", "x"])
def test_a_crash_before_the_first_commit(mode):
    if mode == "w":
        put("f", OLD, FRAMER)
    crash(FRAMER, mode)
    assert get("f", FRAMER) == (OLD if mode == "w" else b"")


@pytest.mark.parametrize("mode", ["w", "r+"])
@pytest.mark.parametrize("ending", ["close", "abort", "drop", "failure"])
def test_each_ending(mode, ending):
    failing = vfd.get_driver("faults", operations="truncate", fail_at=2 if mode == "r+" else 1)
    driver = planted.Framer(failing if ending == "failure" else None)
    put("f", b"first", FRAMER)
    file = vfd.open("f", mode, driver=driver, journal=True)
    if mode == "r+":
        assert file.eoa == 5
        file.truncate()
    file.set_eoa(len(OLD))
    file.write(0, OLD)
    file.flush(sync=False)
    file.set_eoa(len(NEW))
    file.write(0, NEW)
    if ending == "drop":
        with pytest.warns(RuntimeWarning, match="rolled back"):
            del file
    elif ending == "failure":
        for call in file.truncate, file.flush, file.close:
            with pytest.raises(OSError, match="injected"):
                call()
    else:
        getattr(file, ending)()
    assert names(".") == ["f"] and get("f", FRAMER) == (NEW if ending == "close" else OLD)


def test_versions_and_refreshes():
    put("f", OLD, FRAMER)
    with (
        vfd.open("f", driver=FRAMER) as plain,
        vfd.open("f", driver=FRAMER, journal=True) as reader,
    ):
        assert get("f", FRAMER, version=reader.version) == OLD
        assert get("f", FRAMER, version=plain.version, journal=True) == OLD
        with vfd.open("f", "r+", driver=FRAMER, journal=True) as writer:
            assert not reader.refresh() and reader.journal and reader.eoa == len(OLD)
            writer.write(writer.allocate(3), b"new")
            writer.flush(sync=False)
            assert get("f", FRAMER, version=reader.version) == OLD
            assert reader.refresh() and not reader.refresh()
            assert reader.read(0, reader.eoa) == OLD + b"new"


def test_hdf5_with_a_live_reader():
    with vfd.h5.File("f", "w", driver=FRAMER, journal=True) as writer:
        writer["x"] = [1, 2]
        writer.flush()
        with vfd.h5.File("f", driver=FRAMER, journal=True) as reader:
            writer["x"][:] = 3
            writer.flush()
            assert pickle.loads(pickle.dumps(reader["x"]))[:].tolist() == [1, 2]
            assert reader.refresh() and reader["x"][:].tolist() == [3, 3]


class Unable(vfd.Wrapper):
    name = "unable"
    capabilities = vfd.Capabilities(locking=True, staged=True, journal=False)


class Forgetful(vfd.Wrapper):
    name = "forgetful"
    capabilities = vfd.Capabilities(locking=True, staged=True)


@pytest.mark.parametrize(
    "driver, why",
    [
        (Unable(), "unable driver says that it cannot have a journal"),
        (Forgetful(Unable()), "unable driver says"),
        (Forgetful(FRAMER), "make it the inner driver of framed"),
    ],
)
def test_what_cannot_have_a_journal_is_refused_before_any_harm(driver, why):
    put("f", OLD, driver)
    for mode in "w", "r+", "a":
        with pytest.raises(vfd.OptionError, match=why):
            vfd.open("f", mode, driver=driver, journal=True)
    assert names(".") == ["f"] and get("f", driver, journal=True) == OLD


class Keyed(planted.Framer):
    """Its side file is another for each file."""

    def wrap(self, inner, request):
        if request.mode in ("w", "x"):
            Path(f"{request.path}.key").write_text(str(os.stat(request.path).st_ino))
        assert Path(f"{request.path}.key").read_text() == str(os.stat(request.path).st_ino)
        return super().wrap(inner, request)

    def recognises(self, path):
        return os.path.exists(f"{path}.key")

    def files(self, path):
        return [*super().files(path), f"{path}.key"]


@pytest.mark.parametrize("flushes", [True, False])
def test_a_kill_between_renaming_the_file_and_its_side_file(flushes):
    def work():
        with vfd.open("f", "w", driver=Keyed(), journal=True) as file:
            file.write(file.allocate(len(NEW)), NEW)
            if flushes:
                file.flush(sync=False)

    put("f", OLD, Keyed())
    assert crashes.in_a_child(work, crashes.kill, 2, {"replace"})
    with pytest.raises(vfd.DamagedError, match="run vfd recover") as caught:
        get("f", Keyed())
    assert caught.value.errno == errno.ESTALE
    with pytest.raises(OSError, match="run `vfd recover`"):
        move("f", "g", Keyed("posix"), replace=False)
    assert vfd.recover("f", driver=Keyed())
    assert (names("."), get("f", Keyed())) == (["f", "f.key"], NEW)


def test_such_a_kill_while_a_plain_file_is_replaced(isolated):  # noqa: F811
    vfd.register(Keyed)
    put("f", OLD)
    assert crashes.in_a_child(
        lambda: put("f", NEW, Keyed(), journal=True), crashes.kill, 2, {"replace"}
    )
    with pytest.raises(vfd.DamagedError, match="run vfd recover"):
        get("f")
    with vfd.open("f", "r+") as file:
        assert file.read(0, file.eoa) == NEW


@pytest.mark.parametrize(("inner", "journal"), [("posix", True), ("direct", False)])
def test_a_wrapper_encodes_a_large_overwrite_once(inner, journal, monkeypatch):
    monkeypatch.setattr(aligning, "WINDOW", 1 << 19)
    sizes, data = [], b"x" * (3 << 20)

    class Counting(vfd.WrapperHandle):
        def write(self, addr, data, context):
            sizes.append(len(data))
            return super().write(addr, data, context)

    class Counter(New):
        def wrap(self, inner, request):
            return Counting(inner)

    put("f", b"o" * len(data))
    with vfd.open("f", "r+", driver=Counter(inner), journal=journal) as file:
        file.write(0, data)
    assert sizes == [len(data)] and get("f") == data


def test_mv_parts_no_file_from_its_side_file(isolated, capsys):  # noqa: F811
    @vfd.register
    class Apart(vfd.Wrapper):
        name = "apart"

        def recognises(self, path):
            return os.path.exists(self.files(path)[-1])

        def files(self, path):
            return [*super().files(path), f"to/{os.path.basename(path)}.key"]

    os.mkdir("to")
    put("a", OLD)
    put("to/m%d", OLD, vfd.get_driver("family", member_size=600))
    for name in "a", "m%d":
        Path(f"to/{name}.key").touch()
    for source, target, why in ("a", "b", "another folder"), ("to/m%d", "n%d", "inner=family"):
        assert main(["mv", source, target]) == 1 and why in capsys.readouterr().err
    assert main(["mv", "to/m%d", "to/n%d", "--driver", "apart", "-o", "inner=family"]) == 0
    assert (names("."), names("to")) == (["a", "to"], ["a.key", "n%d.key", "n0", "n1"])
