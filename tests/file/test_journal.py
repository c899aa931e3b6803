"""Commits, rolling back, live readers, and journals that are damaged or beside the wrong file."""

import hashlib
import os
import shutil
import stat
import struct
import tempfile
from pathlib import Path
from zlib import crc32

import h5py
import live
import numpy as np
import pytest
from crashes import files_of, restore
from helpers import DATA, driver_named, get, names, noise, put, script, succeeds
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import vfd
from vfd._cli import main
from vfd._file.journal import view, writer

OLD = noise(9000)
LOG = "f.vfd-journal"
both_drivers = pytest.mark.parametrize("driver", ["posix", "subfiling"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")


def journalled(mode="r+", **how):
    return vfd.open("f", mode, journal=True, **how)


def die(file):
    """Leave the folder as a kill at this moment would."""
    wreck = files_of(".")
    file.abort()
    for name in names("."):
        os.unlink(name)
    for name, data in wreck.items():
        Path(name).write_bytes(data)


def crashed(driver=None):
    """Returns the last commit, which is not OLD, of a file with an unfinished transaction."""
    put("f", OLD, driver)
    file = journalled()
    file.write(4000, b"committed")
    file.write(file.allocate(500), noise(500, 1))
    file.flush(sync=False)
    committed = file.read(0, file.eoa)
    file.write(1000, noise(2000, 2))
    file.write(file.allocate(700), noise(700, 3))
    die(file)
    return committed


def whole(reader):
    return reader.read(0, reader.eoa)


# Writers


@both_drivers
@pytest.mark.parametrize("ending", ["close", "abort", "exception", "caught failure", "drop"])
def test_only_flush_and_close_commit(driver, ending):
    put("f", OLD, driver_named(driver))
    before, file = names("."), journalled()
    file.write(0, b"one")
    file.flush()
    file.write(0, b"two")
    file.allocate(5)
    if ending == "exception":
        with pytest.raises(KeyError), file:
            raise KeyError
    elif ending == "caught failure":
        for call in (lambda: file.write(file.eoa, b"x"), file.flush, file.close):
            with pytest.raises(vfd.AddressError):
                call()
    elif ending == "drop":
        with pytest.warns(RuntimeWarning, match="never closed"):
            file = None
    else:
        getattr(file, ending)()
    assert get("f") == (b"two" + OLD[3:] + bytes(5) if ending == "close" else b"one" + OLD[3:])
    assert names(".") == before


@pytest.mark.parametrize("ending, kept", [("", b"new"), ("raise KeyError", b"old")])
def test_a_file_that_is_left_open_at_exit(ending, kept):
    put("f", b"old")
    script(f"import vfd; f = vfd.open('f', 'r+', journal=True); f.write(0, b'new'); {ending}")
    assert files_of(".") == {"f": kept}


@both_drivers
def test_w_keeps_the_old_file_until_the_first_commit(driver):
    put("f", OLD, driver_named("subfiling"))
    os.chmod("f", 0o640)
    before = files_of(".")
    journalled("w", driver=driver_named(driver)).abort()
    assert files_of(".") == before
    with journalled("w", driver=driver_named(driver)) as file:
        file.write(file.allocate(3), b"new")
        assert get("f") == OLD and not file.staged
        file.flush()
        file.write(0, b"end")
        assert get("f") == b"new" and stat.S_IMODE(os.stat(LOG).st_mode) == 0o640
        with pytest.raises(BlockingIOError):
            vfd.open("f", "r+")
    put("f", get("f") + b"!", driver_named(driver), journal=True)
    assert get("f") == b"end!" and len(names(".")) == (1 if driver == "posix" else 5)


def test_what_the_keyword_takes():
    for given_as, staged, seen_as in (
        (" Sync", False, "sync"),
        (1, False, True),
        (True, True, False),
    ):
        with vfd.open("f", "w", journal=given_as, staged=staged) as file:
            assert file.journal == seen_as and not file.refresh()
    for how, words in ({"journal": "yes"}, "must be"), ({"driver": "family"}, "cannot keep"):
        with pytest.raises(vfd.OptionError, match=words):
            vfd.open("f", "w", **{"journal": True} | how)
    assert (vfd.open("f").journal, journalled("r").journal, names(".")) == (False, True, ["f"])


def test_a_live_writer_is_never_rolled_back():
    put("f", OLD)
    with journalled(locking=False) as file:
        file.write(0, b"new")
        for intrude in (
            lambda: vfd.recover("f"),
            lambda: vfd.open("f", "r+", locking=False),
            lambda: vfd.open("f", "w", locking=False),
            lambda: vfd.delete("f"),
        ):
            with pytest.raises(BlockingIOError):
                intrude()
    assert get("f") == b"new" + OLD[3:]


def test_a_full_disk_rolls_back():
    put("f", noise(40_000))
    code = """
        import resource, pytest, vfd
        for limit, addr in (40_001, 39_000), (41_111, 0):  # The file is too large, then the log.
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, 10**6))
            with pytest.raises(OSError, match="too large"), vfd.open("f", "r+", journal=True) as f:
                f.write(5, b"first")
                f.allocate(40_000)
                f.write(addr, bytes(40_000))
    """
    succeeds(script(code))
    assert files_of(".") == {"f": noise(40_000)}


@both_drivers
def test_writes_that_need_many_records(driver):
    old, new = noise(3 << 20), np.frombuffer(noise(4 << 20, 1), np.uint8)
    put("f", old, vfd.get_driver(driver))
    with journalled() as file, vfd.open("f") as reader:
        file.set_eoa(len(new))
        file.write_vector(vfd.Vector([5, 2 << 20], [700_000, 1_500_000], new))
        for index in np.s_[::101], np.s_[1::2]:
            file.write_selection(vfd.Part(0, vfd.Selection(len(new))[index], new[index]))
            assert whole(reader) == old
        file.write(0, new)
        assert (whole(file), whole(reader)) == (new.tobytes(), old)
        die(file)
    assert vfd.recover("f") and get("f") == old


def test_the_log_stays_small(monkeypatch):
    put("f", noise(1 << 20) + bytes(8 << 20))
    with journalled() as file:
        file.write(1 << 20, noise(8 << 20))
        file.write(file.allocate(1 << 20), noise(1 << 20))
        assert os.path.getsize(LOG) < 30_000  # Zeros and new bytes need no room.
        for _ in range(5000):
            file.write(100, noise(8))
        assert os.path.getsize(LOG) < 200_000
        monkeypatch.setattr(writer, "FULL_BYTES", 1 << 20)
        for _ in range(30):
            file.write(0, noise(300_000))
            file.flush(sync=False)
            assert os.path.getsize(LOG) < 1 << 20


actions = st.one_of(
    st.tuples(st.sampled_from(["write", "vector", "strided"]), *[st.integers(0, 999)] * 3),
    st.tuples(st.sampled_from(["resize", "flush", "refresh", "reopen"]), st.integers(0, 1500)),
)


@both_drivers
@settings(
    max_examples=int(os.environ.get("VFD_JOURNAL_PROGRAMS", 15)),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@example(program=[("resize", 0), ("flush", 0), ("resize", 900)])
@given(program=st.lists(actions, min_size=5, max_size=25))
def test_any_program_against_a_model(driver, program):
    """After each call, a reader of an older commit, a new reader and a recovery are all right."""
    os.chdir("..")
    restore("run", {})
    os.chdir("run")
    model = np.frombuffer(noise(700) + bytes(300), np.uint8).copy()
    put("f", model, driver_named(driver))
    committed = held = model.tobytes()
    reader, file = journalled("r"), journalled()
    for seed, (action, first, *rest) in enumerate(program):
        if rest and first < len(model):
            step, length = rest[0] + 1, rest[1] % 3 and rest[1] % (rest[0] + 1) + 1
            addrs = np.arange(first, len(model) - length + 1, step)[
                : 1 if action == "write" else 50
            ]
            data = np.frombuffer(noise(len(addrs) * length, seed), np.uint8) * (seed % 4 > 0)
            places = (addrs[:, None] + np.arange(length)).ravel()
            model[places] = data
            if action == "strided":
                slab = vfd.Selection(len(model)).hyperslab(first, len(addrs), step, length)
                file.write_selection(vfd.Part(0, slab, data))
            elif action == "vector":
                file.write_vector(vfd.Vector(addrs, length, data))
            else:
                file.write(first, data)
        elif action == "resize":
            model = np.append(model, np.zeros(first, np.uint8))[:first]
            file.set_eoa(first)
            file.truncate()
        elif action == "flush":
            file.flush(sync=False)
            committed = model.tobytes()
        elif action == "reopen":
            file.abort()
            model, file = np.frombuffer(committed, np.uint8).copy(), journalled()
        elif action == "refresh":
            assert reader.refresh() or held == committed
            held = committed
        odd = np.empty(len(held) // 2, np.uint8)
        reader.read_selection(vfd.Part(0, vfd.Selection(len(held))[1::2], odd))
        assert (whole(reader), odd.tobytes()) == (held, held[1::2])
        assert (get("f"), whole(file)) == (committed, model.tobytes())
    die(file)
    assert vfd.recover("f") and get("f") == committed


# Readers


@both_drivers
def test_a_reader_holds_its_commit_through_new_logs_and_new_writers(monkeypatch, driver):
    monkeypatch.setattr(writer, "FULL_RECORDS", 1)
    put("f", OLD, driver_named(driver))
    with journalled("r") as reader:
        for number in range(3):
            with journalled() as file:
                for size in (9000, 100, 12_000):
                    file.set_eoa(size)
                    file.truncate()
                    file.write(0, noise(size, number + 1))
                    assert whole(reader) == OLD
                    file.flush(sync=False)
                    assert whole(reader) == OLD
            assert whole(reader) == OLD
        assert reader.refresh() and whole(reader) == noise(12_000, 3)
        with journalled() as file:
            file.write(0, b"never committed")
            assert not reader.refresh()
            file.abort()
        journalled().close()
        assert not reader.refresh() and whole(reader) == noise(12_000, 3)


@both_drivers
@pytest.mark.parametrize("missed", ["a writer", "a log", "too much", "mode w"])
def test_a_reader_that_has_fallen_behind_raises_until_it_refreshes(monkeypatch, driver, missed):
    put("f", OLD, driver_named(driver))
    reader = journalled("r")
    monkeypatch.setattr(writer, "FULL_RECORDS", 1 if missed == "a log" else 1000)
    monkeypatch.setattr(view, "MOST_RECORDS", 2)
    file = journalled()
    if missed != "a writer":
        assert whole(reader) == OLD
    for addr in range(3 if missed == "too much" else 2):
        file.write(100 * addr, b"new")
        file.flush(sync=False)
    if missed in ("a writer", "mode w"):
        file.close()
    if missed == "mode w":
        put("f", noise(9000, 1), driver_named(driver))
    for _ in range(2):
        with pytest.raises(vfd.DamagedError, match="too far behind"):
            reader.read(0, 3)
    assert reader.refresh() and whole(reader) == get("f") != OLD
    file.close()


@both_drivers
@pytest.mark.parametrize("journal", [False, True])
def test_refresh_moves_to_a_file_that_replaced_the_old_one(driver, journal):
    put("f", OLD)
    with vfd.open("f", journal=journal) as reader, journalled("w", driver=driver) as file:
        os.chdir("..")
        file.write(file.allocate(3), b"new")
        assert not reader.refresh()
        file.flush()
        file.write(0, b"end")
        assert whole(reader) == OLD
        assert reader.refresh() and (whole(reader), reader.journal) == (b"new", True)


@both_drivers
def test_a_reader_beside_a_writer_sees_exactly_one_commit(driver):
    put("f", bytes(4000), driver_named(driver))
    live.watch_a_writer("f", ranks=None)


# What a dead writer leaves


@both_drivers
@pytest.mark.parametrize("how", ["r+", "a", "recover", "command", "moved", "link"])
def test_ways_to_recover(driver, how, capsys):
    committed, path = crashed(driver_named(driver)), "f"
    if how == "moved":
        os.chdir(shutil.copytree(".", "../elsewhere", copy_function=shutil.copy))
    if how == "link":
        os.symlink("run/f", path := "../link")
    assert get(path) == committed and vfd.open(path).journal
    if how == "command":
        assert (
            main(["verify", "f"]) == main(["copy", "f", "../copy"]) == main(["recover", LOG]) == 0
        )
        assert hashlib.sha256(committed).hexdigest() in capsys.readouterr().out
        assert Path("../copy").read_bytes() == committed
    elif how in ("r+", "a"):
        vfd.open("f", how).close()
    else:
        assert vfd.recover(path)
    assert LOG not in names(".") and get("f") == committed and not vfd.recover("f")
    with pytest.raises(FileNotFoundError):
        vfd.recover("missing")


def test_a_reader_needs_no_right_to_write():
    committed = crashed()
    code = """
        import os, vfd
        vfd.available_drivers()
        os.chmod(".", 0o555), os.chmod("f", 0o444), os.chmod("f.vfd-journal", 0o444)
        os.geteuid() or os.seteuid(65534)
        file = vfd.open("f")
        print(file.read(0, file.eoa).hex())
    """
    with tempfile.TemporaryDirectory() as folder:  # No other user may enter pytest's folders.
        shutil.copytree(".", folder, dirs_exist_ok=True)
        assert bytes.fromhex(succeeds(script(code, cwd=folder))) == committed


@pytest.mark.parametrize("log", ["whole", "damaged"])
@pytest.mark.parametrize("how", ["w", "staged", "journal", "delete", "rm and x"])
def test_replacing_a_file_removes_its_log(log, how):
    committed = crashed()
    if log == "damaged":
        Path(LOG).write_bytes(b"junk")
    elif how in ("staged", "journal"):
        vfd.open("f", "w", **{how: True}).abort()
        assert get("f") == committed
    if how == "delete":
        vfd.delete("f")
    elif how == "rm and x":
        os.unlink("f")
        vfd.open("f", "x").close()
    else:
        put("f", b"", **({} if how == "w" else {how: True}))
    assert files_of(".") == ({} if how == "delete" else {"f": b""})


def refused(words):
    before = files_of(".")
    for use in (lambda: get("f"), lambda: vfd.open("f", "r+"), lambda: vfd.recover("f")):
        with pytest.raises(vfd.DamagedError, match=words) as caught:
            use()
        assert caught.value.filename.endswith(LOG) and files_of(".") == before


@pytest.mark.parametrize(
    "change",
    [
        lambda now, committed: OLD,
        lambda now, committed: OLD + committed[9000:],
        lambda now, committed: noise(len(now), 9),
        lambda now, committed: now + b"appended",
        lambda now, committed: b"edited" + now[6:],
        lambda now, committed: now[:1000] + b"edited" + now[1006:],
    ],
    ids=["backup", "backup of that size", "another", "appended", "edited", "edited in the change"],
)
def test_a_log_beside_the_wrong_file(change):
    committed = crashed()
    Path("f").write_bytes(wrong := change(Path("f").read_bytes(), committed))
    refused(r"does not match.*remove the journal")
    os.unlink(LOG)
    assert get("f") == wrong


@pytest.mark.parametrize("userblock", [0, 1 << 16])
@pytest.mark.parametrize("rewritten", [False, True])
def test_a_crashed_file_that_stock_h5py_went_on_with(userblock, rewritten):
    with h5py.File("f", "w", userblock_size=userblock) as stock:
        stock["a"] = np.arange(100)
    file = journalled()
    file.write(file.allocate(100_000), noise(100_000))
    if rewritten:
        file.write(userblock, file.read(userblock, 2000))
    die(file)
    with h5py.File("f", "r+") as stock:
        stock["b"] = np.arange(100)
    refused("does not match")


def test_a_damaged_log_is_refused_or_harmless(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    committed, wreck = crashed(), files_of(".")
    sound, refusals = wreck[LOG], 0
    flips = [*range(0, 72, 5), 515, 1030, *range(4096, len(sound), 97)]
    damaged = [sound[:at] + bytes([sound[at] ^ 16]) + sound[at + 1 :] for at in flips]
    for log in [*damaged, b"", sound[:40], sound[:600], sound[:-1], noise(5000)]:
        for name, data in (wreck | {LOG: log}).items():
            Path(name).write_bytes(data)
        try:
            vfd.recover("f")
        except vfd.DamagedError as error:
            assert "journal" in str(error) and files_of(".") == wreck | {LOG: log}
            refusals += 1
        else:
            assert files_of(".") == {"f": committed}
    assert refusals > len(flips) // 2


def test_a_log_of_a_later_version_or_with_absurd_numbers():
    crashed()
    sound = Path(LOG).read_bytes()
    Path(LOG).write_bytes(sound[:16] + b"\3" + sound[17:])
    refused("version 3")
    (identity,) = struct.unpack_from("<Q", sound, 32)
    fields = sound[4096:4144] + b"\xff" * 4 + sound[4148:4156]  # A body of 4 GiB.
    cell = fields + crc32(fields, identity % 2**32).to_bytes(4, "little")
    Path(LOG).write_bytes(sound[:4096] + cell + sound[4160:])
    refused("makes no sense")


def test_the_stored_sample_of_version_1():
    shutil.copytree(DATA / "journal_1", ".", dirs_exist_ok=True)
    committed = Path("committed").read_bytes()
    assert Path("f").read_bytes() != committed == get("f")
    assert vfd.recover("f") and Path("f").read_bytes() == committed
