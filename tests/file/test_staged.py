"""`staged=True`: the path shows the old file or the new one, whole, whenever the writer dies."""

import errno
import os
import shutil
import stat
import warnings

import pytest
from helpers import DATA, driver_named, get, names, put, script, stock_contents, succeeds

import vfd
from vfd_drivers import subfiling

DRIVERS = ["posix", "subfiling"]

# Forks a writer for each n, and kills it at its nth call into the operating system.
KILLER = """
    import itertools, os, shutil, sys, helpers, vfd
    from pathlib import Path
    old, new = sys.argv[1:]
    vfd.available_drivers()
    NEW = helpers.noise(3000, 1)

    def die_at(n):
        calls = itertools.count()
        def watch(frame, event, function):
            ours = getattr(function, "__module__", None) in ("posix", "fcntl")
            ours |= "File" in getattr(function, "__qualname__", "")
            changes = not any(word in str(function) for word in ("stat", "fspath", "fileno"))
            if event == "c_call" and ours and changes and next(calls) == n:
                os.kill(os.getpid(), 9)
        sys.setprofile(watch)

    seen = set()
    for n in itertools.count():
        shutil.rmtree("run", ignore_errors=True)
        if old == "HDF5's":
            shutil.copytree(helpers.DATA / "hdf5_sets" / "three_subfiles", "run")
        else:
            os.mkdir("run")
            helpers.put("run/ref.h5", helpers.noise(5000), helpers.driver_named(old))
        before = helpers.get("run/ref.h5")
        if not (child := os.fork()):
            die_at(n)
            helpers.put("run/ref.h5", NEW, helpers.driver_named(new), staged=True)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        assert status in (0, 9)
        found = helpers.get("run/ref.h5")
        assert found in (before, NEW), n
        seen.add((found == NEW, status))
        helpers.put("run/ref.h5", b"next", staged=n % 2)
        assert helpers.names("run") == ["ref.h5"], (n, helpers.names("run"))
        if not status:
            break
    assert seen == {(False, 9), (True, 9), (True, 0)}, seen
"""


@pytest.mark.parametrize("old", [*DRIVERS, pytest.param("HDF5's", marks=pytest.mark.slow)])
@pytest.mark.parametrize("new", ["posix", pytest.param("subfiling", marks=pytest.mark.slow)])
def test_killing_the_writer_at_every_system_call(tmp_path, old, new):
    succeeds(script(KILLER, old, new, cwd=tmp_path))


@pytest.mark.parametrize("driver", DRIVERS)
def test_permissions_are_kept_and_a_link_stays_a_link(tmp_path, driver):
    put(tmp_path / "real", b"old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    put(tmp_path / "link", b"new", driver_named(driver), staged=True)
    assert (tmp_path / "link").is_symlink() and get(tmp_path / "real") == b"new"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o640}


@pytest.mark.parametrize("driver", DRIVERS)
def test_data_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch, driver):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(os, "replace", lambda a, b: events.append(str(b)) or replace(a, b))
    put(tmp_path / "f", b"new", driver_named(driver), staged=True)
    renamed = events.index(str(tmp_path / "f"))
    assert set(events[:renamed]) >= {path.stat().st_ino for path in tmp_path.iterdir()}
    assert tmp_path.stat().st_ino in events[renamed:]


def test_x_never_replaces_what_appeared_meanwhile(tmp_path):
    with pytest.raises(FileExistsError), vfd.open(tmp_path / "f", "x", staged=True):
        (tmp_path / "f").write_text("theirs")
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"theirs")


@pytest.mark.parametrize("driver", DRIVERS[:1])
@pytest.mark.parametrize("code", [errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_links_modes_or_folder_syncs(tmp_path, monkeypatch, driver, code):
    def refuse(*arguments):
        raise OSError(code, "not here")

    def sync_only_files(fd):
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, "not here")

    for name, function in ("link", refuse), ("chmod", refuse), ("fsync", sync_only_files):
        monkeypatch.setattr(os, name, function)
    for mode in "xw":
        with vfd.open(tmp_path / "f", mode, driver=driver_named(driver), staged=True) as file:
            file.write(file.allocate(1), mode.encode())
        assert get(tmp_path / "f") == mode.encode()
    vfd.delete(tmp_path / "f")
    test_x_never_replaces_what_appeared_meanwhile(tmp_path)


def test_close_warns_that_it_discards_and_abort_does_not(tmp_path):
    put(tmp_path / "f", b"old")
    with pytest.warns(RuntimeWarning, match="without commit"):
        vfd.open(tmp_path / "f", "w", staged=True).close()
    with warnings.catch_warnings(action="error"):
        with vfd.open(tmp_path / "f", "w", staged=True) as file:
            file.abort()
        file.close()
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"old")


def test_a_living_writers_temporary_is_left_alone(tmp_path):
    with vfd.open(tmp_path / "f", "w", staged=True) as file:
        for staged in (False, True):
            with pytest.raises(BlockingIOError):
                vfd.open(tmp_path / "f", "w", staged=staged)
            assert not (tmp_path / "f").exists()
        file.write(file.allocate(3), b"new")
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"new")


def test_a_failed_write_discards_the_new_file_even_if_it_was_caught(tmp_path):
    put(tmp_path / "f", b"old")
    faults = vfd.get_driver("faults", fail_at=1, operations="write")
    with (
        pytest.raises(OSError, match="injected"),
        vfd.open(tmp_path / "f", "w", driver=faults, staged=True) as file,
        pytest.raises(OSError),
    ):
        file.write(file.allocate(1), b"x")
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"old")


@pytest.mark.parametrize("driver", DRIVERS)
def test_hdf5(tmp_path, driver):
    path = shutil.copytree(DATA / "hdf5_sets" / "three_subfiles", tmp_path / "run") / "ref.h5"

    def staged(name):
        file = vfd.h5.File(path, "w", driver=driver_named(driver), staged=True)
        file[name] = 1
        return file

    with pytest.warns(RuntimeWarning, match="without commit"):
        staged("closed").close()
    with pytest.raises(KeyError), staged("raised"):
        raise KeyError
    with staged("left") as file, vfd.h5.File(path) as old:
        assert "grid" in old
    assert "left" in stock_contents(path)
    file = staged("committed")
    file.commit()
    assert list(stock_contents(path)) == ["/", "committed"]
    assert len(names(path.parent)) == (1 if driver == "posix" else 5)


def test_a_read_only_folder_and_a_size_limit(tmp_path):
    code = """
        import os, resource, numpy as np, pytest, helpers, vfd, vfd.h5, vfd.npy
        drivers = [helpers.driver_named(name) for name in ("posix", "subfiling")]
        def jobs(driver):
            yield lambda: vfd.npy.save("f", np.ones(99_999), driver=driver, staged=True)
            def hdf5():
                with vfd.h5.File("f", "w", driver=driver, staged=True) as file:
                    file["x"] = np.ones(99_999)
            yield hdf5
        def all_fail(words):
            for job in (job for driver in drivers for job in jobs(driver)):
                with pytest.raises(OSError, match=words):
                    job()
                assert (os.listdir(), open("f").read()) == (["f"], "old")
        open("f", "w").write("old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        all_fail("too large")
        os.chmod("f", 0o666), os.chmod(".", 0o555)
        if os.geteuid() == 0:
            os.seteuid(65534)
        all_fail("Permission denied")
    """
    succeeds(script(code, cwd=tmp_path))


@pytest.mark.parametrize("old", DRIVERS)
def test_a_reader_that_opens_during_the_commit_gets_the_new_file(tmp_path, monkeypatch, old):
    put(tmp_path / "f", b"old", driver_named(old))
    writer = vfd.open(tmp_path / "f", "w", driver=driver_named("subfiling"), staged=True)
    writer.write(writer.allocate(3), b"new")
    kind = type(vfd.get_driver(old))
    # Subfiling has found the old set by the time that it makes its handle.
    owner, name = (kind, "open") if old == "posix" else (subfiling, "SubfilingHandle")
    original = getattr(owner, name)

    def commit_first(*arguments):
        monkeypatch.undo()
        writer.commit()
        return original(*arguments)

    monkeypatch.setattr(owner, name, commit_first)
    assert get(tmp_path / "f") == b"new"


def test_a_bad_path_or_keyword_replaces_nothing(tmp_path):
    put(tmp_path / "f", b"old")
    for path in (f"{tmp_path}/f/", f"{tmp_path}/missing/../f"):
        with pytest.raises(OSError):
            put(path, b"new", staged=True)
    file = vfd.open(tmp_path / "f", "w", staged=True)
    for call in (lambda: file.write(file.allocate(1), b"x", transfer="colective"), file.commit):
        with pytest.raises(ValueError, match="colective"):
            call()
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"old")
