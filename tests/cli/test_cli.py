"""The `vfd` command, as a user runs it."""

import hashlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import DATA, ROOT, get, names, noise, put, run, striped, succeeds

import vfd
from vfd._cli import main

BYTES = noise(10_000)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has the set `my set`. Returns what it printed."""
    monkeypatch.chdir(tmp_path)
    put("my set", BYTES, striped())

    def call(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == status
        return out + err

    return call


def test_drivers(cli):
    listing = cli("drivers")
    assert all(f"{name}:" in listing for name in ("posix", "mpio", "subfiling", "splitter"))
    assert "stripe_size" in listing and "thread-safe" in listing


def test_info_and_verify(cli, tmp_path):
    facts = json.loads(cli("info", "my set", "--json"))
    assert (facts["driver"], facts["size"]) == ("subfiling", 10_000)
    assert facts["geometry"] == {"stripe_size": 512, "subfile_count": 3}
    assert sorted(os.path.basename(file["path"]) for file in facts["files"]) == names(tmp_path)
    assert "stripe_size    512" in cli("info", "my set")
    digest = hashlib.sha256(BYTES).hexdigest()
    assert json.loads(cli("verify", "my set", "--json"))["sha256"] == digest
    os.truncate(victim := facts["files"][-1]["path"], 1)
    for command in (["verify"], ["info"], ["fuse", "my set"], ["copy", "my set"]):
        assert victim in cli(*command, "out" if command[1:] else "my set", status=1)
    assert '"ok": false' in cli("verify", "my set", "--json", status=1)
    assert not (tmp_path / "out").exists()


def test_info_tells_of_a_journal(cli):
    assert json.loads(cli("info", "my set", "--json"))["journal"] is False
    with vfd.open("my set", "r+", journal=True) as file:
        file.write(file.allocate(4), b"more")
        facts = json.loads(cli("info", "my set", "--json"))
        assert (facts["journal"], facts["size"]) == (True, len(BYTES))
        assert ["journal", "yes:"] in [
            line.split()[:2] for line in cli("info", "my set").splitlines()
        ]


def test_options_go_to_the_driver_that_recognises_the_file(cli):
    folder = DATA / "hdf5_sets" / "separate_folders"
    assert "config_dir" in cli("info", folder / "ref.h5", status=1)
    cli("fuse", folder / "ref.h5", "out", "-o", f"config_dir={folder / 'config'}")
    assert os.path.getsize("out") == 53240


def test_copying_between_drivers_and_geometries(cli):
    cli(
        "copy",
        "my set",
        "two",
        "--driver",
        "subfiling",
        "-o",
        "stripe_size=1K",
        "-o",
        "subfile_count=2",
    )
    cli("copy", "two", "m%d", "--driver", "family", "-o", "member_size=3000")
    cli(
        "copy",
        "m%d",
        "three",
        "--source-driver",
        "family",
        "--driver",
        "log",
        "-o",
        "inner=subfiling",
        "-o",
        "inner.stripe_size=77",
    )
    assert "stripe_size    77" in cli("info", "three")
    cli("fuse", "three", "plain")
    with open("plain", "rb") as file:
        assert file.read() == BYTES


def test_nothing_is_overwritten_without_force(cli, tmp_path):
    put("out", b"mine")
    assert "--force" in cli("fuse", "my set", "out", status=1)
    assert get("out") == b"mine"
    cli("fuse", "my set", "out", "--force")
    assert get("out") == BYTES
    assert "part of the source" in cli("fuse", "my set", *tmp_path.glob("*1_of_3"), "-f", status=1)
    cli("fuse", "my set", "my set", "--force")
    assert (names(tmp_path), (tmp_path / "my set").read_bytes()) == (["my set", "out"], BYTES)


@pytest.mark.parametrize("inner", ["posix", "subfiling", "family"])
def test_a_failed_copy_leaves_nothing(cli, tmp_path, inner):
    before = names(tmp_path)
    plan = [
        "-o",
        f"inner={inner}",
        "-o",
        "fail_at=1",
        "-o",
        "operations=write",
        "-o",
        "errno=ENOSPC",
    ]
    assert "No space left" in cli("copy", "my set", "out", "--driver", "faults", *plan, status=1)
    assert names(tmp_path) == before


def test_holes_stay_holes(cli):
    with vfd.open("sparse", "w", driver=striped(stripe_size="1M")) as file:
        file.write(file.allocate(64 << 20) + (33 << 20), b"x")
    cli("fuse", "sparse", "out")
    assert get("out") == get("sparse")
    assert os.stat("out").st_blocks * 512 < 1 << 20


def test_progress_shows_on_a_terminal(cli):
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "vfd", "verify", "my set"], stderr=theirs, check=True)
    assert b"100%" in os.read(ours, 999)
    os.close(ours), os.close(theirs)


def test_trace(cli, tmp_path):
    put("f", BYTES, "log")
    summary = cli("trace", "f.log")
    assert "9.8 KiB" in summary and f"rank 0 |{'@' * 64}|" in summary
    log = (tmp_path / "f.log").read_text()
    (tmp_path / "f.log").write_bytes(f"{log}\n{log[:20]}".replace("\n", "\r\n").encode())
    assert cli("trace", "f.log") == summary
    assert "line 1" in cli("trace", "my set", status=1)


@pytest.mark.parametrize("command", ["info", "verify", "fuse", "copy", "drain"])
def test_a_part_is_not_taken_for_the_whole(cli, tmp_path, command):
    put("m%d", BYTES, vfd.get_driver("family", member_size=3000))
    put("f.bin", BYTES[:6000], vfd.get_driver("family", member_size=3000))
    vfd.npy.save("a%02d.npy", range(999), driver=vfd.get_driver("family", member_size=5000))
    before, out = names(tmp_path), ["out"] * (command in ("fuse", "copy"))
    wholes = dict.fromkeys(tmp_path.glob("my set.*"), "my set'")
    wholes |= {"m0": "'m%d'", "m3": "'m%d'", "f-000001.bin": "f-%06d.bin", "a00.npy": "a%02d.npy"}
    for part, whole in wholes.items():
        assert whole in cli(command, part, *out, status=1)
    assert names(tmp_path) == before


def test_numbered_files_that_are_no_family(cli, capsys):
    for step in range(3):
        vfd.npy.save(f"step{step}.npy", range(99))
        put(f"raw{step}", noise(100, step))
    cli("fuse", "step1.npy", "a")
    assert "raw%d" in cli("fuse", "raw1", "b", status=1)
    cli("fuse", "raw1", "b", "--driver", "posix")
    assert main(["copy", "raw1", "c"]) == 0 and "note" in capsys.readouterr().err
    assert get("b") == get("c") == noise(100, 1)


@pytest.mark.parametrize(
    "side, options",
    [
        ("b.log", ["--driver", "log"]),
        ("mine", ["--driver", "log", "-o", "log_path=mine"]),
        ("b.log", ["--driver", "faults", "-o", "inner=log"]),
        ("b.mirror", ["--driver", "splitter"]),
        ("b-000003.mirror", ["--driver", "splitter", "-o", "mirror_driver=family"]),
        ("b-000003", ["--driver", "family"]),
    ],
)
def test_no_file_is_replaced_unasked_and_the_source_never(cli, tmp_path, side, options):
    put(side, b"mine")
    assert side in cli("copy", "my set", "b", *options, status=1)
    assert "part of the source" in cli("copy", side, "b", "-f", *options, status=1)
    assert get(side) == b"mine" and not os.path.exists("b")
    cli("copy", "my set", "b", "-f", *options)
    assert get("b", "family" if options[1] == "family" else None) == BYTES


def test_no_option_leads_into_the_source(cli, tmp_path):
    for left_over in ".b.vfd-new", "b.vfd-journal":
        put(left_over, b"rescue me")
        assert "part of the source" in cli("copy", left_over, "b", status=1)
    for part in tmp_path.glob("my set*"):
        for driver, option in ("log", "log_path"), ("splitter", "mirror_path"):
            cli("copy", "my set", "c", "-f", "--driver", driver, "-o", f"{option}={part}", status=1)
        cli("verify", "my set", "--driver", "log", "-o", f"log_path={part}", status=1)
    assert (get("my set"), get(".b.vfd-new")) == (BYTES, b"rescue me")


@pytest.mark.parametrize("driver", ["posix", "subfiling", "family", "splitter"])
def test_a_copy_has_the_permissions_of_its_source(cli, tmp_path, driver):
    (tmp_path / "to").mkdir()
    for mode in 0o600, 0o664, 0o440:
        os.chmod("my set", mode)
        cli("copy", "my set", "to/b", "--driver", driver, "--force")
        assert {path.stat().st_mode & 0o777 for path in (tmp_path / "to").iterdir()} == {mode}


def test_tuning_and_help(cli, capsys):
    cli("copy", "my set", "b", "-o", "tuning=window=4M,max_gap=1K")
    assert "mean 'window'" in cli("copy", "my set", "c", "-o", "tuning=windw=4M", status=1)
    for command in "info", "verify", "copy", "fuse", "drain", "trace", "mv", "rm", "clean":
        with pytest.raises(SystemExit):
            main([command, "--help"])
        assert f"vfd {command} " in capsys.readouterr().out.partition("example:")[2]


def test_drain(cli, tmp_path):
    (tmp_path / "run").mkdir()
    put("run/f", BYTES, striped(subfile_dir="scratch"))
    for _ in range(2):
        cli("drain", "run/f")
        assert (names("scratch"), get("run/f")) == ([], BYTES)
    before = names(tmp_path)
    cli("drain", "my set")
    assert (names(tmp_path), get("my set")) == (before, BYTES)
    put("plain", BYTES)
    assert "not a subfiling set" in cli("drain", "plain", status=1)
    assert "No such file" in cli("drain", "nothing", status=1)


def test_exit_statuses():
    assert run("-m", "vfd", "info").status == run("-m", "vfd", "info", "f", "-o", "x").status == 2
    for arguments in (["info", "/no/such/file"], ["conform", "posics"]):
        result = run("-m", "vfd", *arguments)
        assert (result.status, len(result.output.splitlines())) == (1, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_its_own_status_and_leaves_nothing(cli, tmp_path, monkeypatch, number):
    before = names(tmp_path)
    monkeypatch.setattr(vfd.File, "write_vector", lambda *_: signal.raise_signal(number))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    try:
        assert main(["copy", "my set", "out"]) == 128 + number
    finally:
        signal.signal(signal.SIGINT, handler)
    assert names(tmp_path) == before


def test_a_folder_stands_for_the_name_in_it_and_a_dash_for_nothing(cli, tmp_path):
    os.mkdir("to")
    cli("copy", "my set", "to/")
    assert "--force" in cli("fuse", "my set", "to", status=1)
    cli("fuse", "my set", "to", "--force")
    assert (tmp_path / "to" / "my set").read_bytes() == BYTES
    assert "No such file" in cli("copy", "my set", "missing/", status=1)
    for words in ["copy", "my set", "-"], ["mv", "my set", "-"], ["copy", "-", "b"], ["rm", "-"]:
        assert "./-" in cli(*words, status=1)
    cli("copy", "my set", "./-")
    assert get("-") == BYTES


def test_a_url_or_a_pattern_needs_no_driver(cli):
    cli("copy", "my set", "memory://cli/a")
    cli("copy", "memory://cli/a", "m%02d", "--driver", "family", "-o", "member_size=3000")
    assert hashlib.sha256(BYTES).hexdigest() in cli("verify", "m%02d")
    assert "vfd copy" in cli("mv", "memory://cli/a", "memory://cli/b", status=1)
    cli("rm", "memory://cli/a", "m%02d")
    assert not (vfd.access("memory://cli/a", driver="fsspec").exists or os.path.exists("m03"))


def test_every_command_takes_a_driver_by_its_class(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    blocks = f"{ROOT}/examples/blocks_driver/vfd_blocks.py:BlocksDriver"
    assert "block_size" in cli("drivers", blocks)
    cli("copy", "my set", "b", "--driver", blocks, "-o", "block_size=4K")
    assert len(list(Path("b").glob("*.block"))) == 3
    cli("mv", "b", "c", "--driver", blocks)
    digest = hashlib.sha256(BYTES).hexdigest()
    assert digest in cli("verify", "c", "--driver", blocks)
    assert digest in cli("verify", "c", "--driver", "faults", "-o", f"inner={blocks}")
    cli("rm", "c", "--driver", blocks)
    assert not os.path.exists("c")
    assert "not a subclass" in cli("info", "my set", "--driver", "os:getcwd", status=1)


def _hdf5(**keywords):
    def write(path):
        with h5py.File(path, "w", **keywords) as file:
            file["x"] = np.arange(2000)

    return write


def _npy(version, dtype):
    def write(path):
        with open(path, "wb") as file:
            np.lib.format.write_array(file, np.zeros((30, 7), dtype), version)

    return write


def _behind_a_new_user_block(path):
    _hdf5()(path)
    Path(path).write_bytes(bytes(1024) + Path(path).read_bytes())


@pytest.mark.parametrize(
    "write",
    [
        *(_hdf5(), _hdf5(libver="latest"), _hdf5(userblock_size=4096), _behind_a_new_user_block),
        *(_npy((1, 0), ">f4"), _npy((2, 0), "U3"), _npy((3, 0), [("α", "i2", 3), ("b", "f8")])),  # noqa: RUF001
    ],
)
def test_verify_knows_the_length_that_a_format_records(cli, write):
    write("f")
    cli("verify", "f")
    whole = Path("f").read_bytes()
    start = max(0, whole.find(b"\x89HDF"))
    for size in len(whole) - 1, len(whole) // 2, start + 20, start + 9:
        put("cut", whole[:size], striped())
        assert "cut short" in cli("verify", "cut", status=1)


def test_verify_misses_a_last_member_but_takes_a_part_that_was_asked_for(cli):
    vfd.npy.save("a%d.npy", range(999), driver=vfd.get_driver("family", member_size=3000))
    cli("verify", "a0.npy", "--driver", "posix")
    os.unlink("a2.npy")
    assert "cut short" in cli("verify", "a%d.npy", status=1)


def test_conform_ends_with_a_table():
    output = succeeds(run("-m", "vfd", "conform", "mpio", "-n", 2, "-k", "^A"))
    assert "18/18" in output
    assert ["A", "vector", "reads", "18", "0", "0"] in map(str.split, output.splitlines())
    failing = run("-m", "vfd", "conform", "faults", "-o", "fail_at=2", "-k", "^B1")
    assert failing.status == 1 and "FAILED B1" in failing.output
