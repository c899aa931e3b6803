"""What is particular to memory, family and the wrappers."""

import errno
import json
import os

import numpy as np
import pytest
from helpers import get, names, noise, put, striped

import vfd


def test_memory_touches_no_disk_without_a_backing_store(tmp_path):
    put(tmp_path / "f", b"on disk", striped())
    put(tmp_path / "f", b"in memory", "memory")
    assert (get(tmp_path / "f"), get(tmp_path / "f", "memory")) == (b"on disk", b"in memory")


def test_a_backing_store_is_written_at_flush_and_close(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"old bytes")
    with vfd.open(path, "r+", driver=vfd.get_driver("memory", backing_store=True)) as file:
        file.write(0, b"new")
        assert path.read_bytes() == b"old bytes"
        file.flush()
        assert path.read_bytes() == b"new bytes"
        file.write(4, b"B")
    assert path.read_bytes() == b"new Bytes"


@pytest.mark.parametrize(
    "name, members",
    [("f.h5", ["f-000000.h5", "f-000001.h5"]), ("50%%-%02d", ["50%-00", "50%-01"])],
)
def test_family_names(tmp_path, name, members):
    put(tmp_path / name, b"abc", vfd.get_driver("family", member_size=2))
    assert names(tmp_path) == members


def test_a_damaged_family_names_the_member(tmp_path):
    path = tmp_path / "m%d"
    put(path, noise(1000), vfd.get_driver("family", member_size=300))
    with pytest.raises(vfd.OptionError, match="300 bytes"):
        vfd.open(path, driver=vfd.get_driver("family", member_size=200))
    for harm in (lambda: os.truncate(tmp_path / "m1", 299), (tmp_path / "m1").unlink):
        harm()
        with pytest.raises(vfd.DamagedError, match="m1"):
            vfd.open(path, driver="family")
    with pytest.raises(vfd.OptionError, match="one %d"):
        vfd.open(tmp_path / "%d-%d", "w", driver="family")


@pytest.mark.parametrize(
    "name, option",
    [
        ("log", "log_path"),
        ("splitter", "mirror_path"),
        ("subfiling", "subfile_dir"),
        ("subfiling", "config_dir"),
        ("subfiling", "H5FD_SUBFILING_SUBFILE_PREFIX"),
        ("subfiling", "H5FD_SUBFILING_CONFIG_FILE_PREFIX"),
    ],
)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, name, option):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    if option.isupper():
        monkeypatch.setenv(option, "~/x")
    driver = vfd.get_driver(name, **({} if option.isupper() else {option: "~/x"}))
    put("f", b"data", driver)
    assert get("f", driver) == b"data"
    assert names("home") == ["x"] and "~" not in names(".")


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("old", [b"", b"old"])
def test_only_a_file_that_may_hold_data_is_truncated(tmp_path, monkeypatch, local, old):
    """After a truncation, closing a file on ext4 takes about as long as writing it."""
    truncated, real_open = [], os.open

    def watched(path, flags, *more):
        truncated.append(bool(flags & os.O_TRUNC))
        return real_open(path, flags, *more)

    put(tmp_path / "f", old)
    monkeypatch.setattr(os, "open", watched)
    monkeypatch.setattr(vfd.kit, "is_on_local_disk", lambda path: local)
    vfd.open(tmp_path / "f", "w").close()
    assert get(tmp_path / "f") == b""
    assert any(truncated) == (bool(old) or not local)


@pytest.mark.parametrize("name", ["posix", "family", "subfiling"])
def test_no_system_call_moves_more_than_macos_allows(tmp_path, monkeypatch, name):
    """The calls only count, so the buffer is never touched and takes no memory."""
    moved, size = [], 2**31 + 8
    options = {"family": {"member_size": "8G"}, "subfiling": {"stripe_size": "8G"}}.get(name, {})
    with vfd.open(tmp_path / "f", "w", driver=vfd.get_driver(name, **options)) as file:
        file.allocate(2 * size + 1)
        file.truncate()
        buffer = np.empty(size + 1, "u1")
        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", lambda fd, data, at: moved.append(len(data)) or len(data))
            patch.setattr(os, "preadv", lambda fd, rooms, at: os.pwrite(fd, rooms[0], at))
            for vector in (
                vfd.Vector([0, 2 * size], [size, 1], buffer),
                vfd.Vector([1], size + 1, buffer),
            ):
                file.write_vector(vector)
                file.read_vector(vector)
            file.write(0, buffer)
            file.read_into(0, buffer)
    assert sum(moved) == 6 * (size + 1) and max(moved) < 2**31


def test_a_family_tells_its_member_size_from_the_start(tmp_path):
    path, driver = str(tmp_path / "m%d"), vfd.get_driver("family", member_size=300)
    with vfd.open(path, "w", driver=driver) as file:
        for size in 0, 10, 290, 1, 999:
            file.write(file.allocate(size), bytes(size))
            assert driver.describe(path)["member_size"] == 300
    with vfd.open(path, "r+", driver="family") as file:
        assert file.driver.describe(path)["member_size"] == 300
    with vfd.open(path, "w", driver="family") as file:
        assert file.driver.describe(path) == {"member_size": 2**31 - 1, "members": 1}


@pytest.mark.parametrize("name, option", [("log", "log_path"), ("splitter", "mirror_path")])
def test_a_wrappers_path_may_not_be_part_of_the_file(tmp_path, name, option):
    put(tmp_path / "f", noise(5000), striped())
    os.link(tmp_path / "f", tmp_path / "link")
    for part in tmp_path.iterdir():
        with pytest.raises(vfd.OptionError, match="part of it"):
            vfd.open(tmp_path / "f", "r+", driver=vfd.get_driver(name, **{option: part}))
    assert get(tmp_path / "f") == noise(5000)


def test_the_log_has_a_line_for_each_call(tmp_path):
    with vfd.open(tmp_path / "f", "w", driver="log") as file:
        file.allocate(100)
        file.write_vector(vfd.Vector([10, 50], 4, b"12345678"), mem_type=vfd.MemType.BTREE)
    lines = [json.loads(line) for line in (tmp_path / "f.log").read_text().splitlines()]
    expected = {"rank": 0, "type": "BTREE", "pieces": 2, "bytes": 8, "start": 10, "stop": 54}
    (line,) = [line for line in lines if line["operation"] == "write_vector"]
    assert line.items() >= expected.items() and line["time"] > 0
    assert lines[-1]["operation"] == "close"


@pytest.mark.parametrize("name, option", [("log", "log_path"), ("splitter", "mirror_path")])
def test_a_wrappers_bad_path_loses_nothing(tmp_path, name, option):
    put(tmp_path / "f", b"old")
    for path, kind in (tmp_path / "f", vfd.OptionError), (tmp_path / "no" / "x", FileNotFoundError):
        with pytest.raises(kind):
            vfd.open(tmp_path / "f", "w", driver=vfd.get_driver(name, **{option: path}))
    assert get(tmp_path / "f") == b"old"


def test_faults_are_the_same_for_a_seed():
    def failures(**plan):
        found = []
        driver = vfd.get_driver(
            "faults", inner="memory", operations="write", errno="EDQUOT", **plan
        )
        with vfd.open("faulty", "w", driver=driver) as file:
            for number in range(1, 51):
                try:
                    file.write(file.allocate(1), b"x")
                except OSError as error:
                    assert error.errno == errno.EDQUOT
                    found.append(number)
        return found

    assert failures(fail_at=7) == [7]
    assert (
        failures(probability=0.3) == failures(probability=0.3) != failures(probability=0.3, seed=1)
    )


def test_the_mirror_is_the_file_even_if_it_began_later(tmp_path):
    put(tmp_path / "f", noise(5000), striped())
    (tmp_path / "f.mirror").write_bytes(noise(9000, 1))
    with vfd.open(tmp_path / "f", "r+", driver="splitter") as file:
        file.write_selection(vfd.Part(0, vfd.Selection(5000)[::7], np.zeros(715, "u1")))
        file.write(file.allocate(10), b"more")
    assert (tmp_path / "f.mirror").read_bytes() == get(tmp_path / "f")


def test_x_and_a_spare_a_mirror_and_stray_members(tmp_path):
    for survivor, name, driver in ("f.mirror", "f", "splitter"), ("m7", "m%d", "family"):
        (tmp_path / survivor).write_text("keep")
        for mode in "xa":
            with pytest.raises(OSError, match=r"exists|missing"):
                vfd.open(tmp_path / name, mode, driver=driver)
        assert (tmp_path / survivor).read_text() == "keep"


def test_a_family_reader_follows_a_writer(tmp_path):
    driver = vfd.get_driver("family", member_size=4)
    put(tmp_path / "f", b"ab", driver)
    with vfd.open(tmp_path / "f", driver="family") as reader:
        with vfd.open(tmp_path / "f", "r+", driver=driver) as writer:
            writer.write(writer.allocate(8), b"cdefghij")
        reader.set_eoa(10)
        assert reader.read(0, 10) == b"abcdefghij"
