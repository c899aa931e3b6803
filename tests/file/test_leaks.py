"""A closed file holds nothing, and nothing that vfd shows holds a URL's credentials."""

import gc
import traceback
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from helpers import get, names, put, striped
from web import Web

import vfd
import vfd.h5
from vfd._cli import main

SECRET = "DUMMY-" + "SECRET"
KINDS = {
    "posix": {},
    "journal": {"journal": True},
    "staged": {"staged": True},
    "subfiling": {"driver": striped(stripe_size=1 << 16)},
    "journalled set": {"driver": striped(stripe_size=1 << 16), "journal": True},
    "family": {"driver": vfd.get_driver("family", member_size=1 << 18)},
    "backed": {"driver": vfd.get_driver("memory", backing_store=True)},
    "splitter": {"driver": "splitter"},
    "log": {"driver": "log"},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def use(kept, **keywords):
    """Write a file of 1 MiB and read it, and keep the closed objects."""
    reading = keywords | {"staged": False}
    with vfd.h5.File("f", "w", **keywords) as writer:
        for name in "abcd":
            writer.create_group(name)["x"] = np.ones(1 << 15)
    with vfd.h5.File("f", **reading) as reader, vfd.open("f", **reading) as raw:
        datasets = [reader[name]["x"] for name in reader]
        raw.read(0, raw.eoa), raw.refresh()
    with suppress(KeyError), vfd.open("g", "w", **keywords) as other:
        other.write(other.allocate(1 << 20), bytes(1 << 20))
        raise KeyError
    kept += writer, reader, raw, other, datasets


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_closed_files_hold_no_descriptors_and_little_memory(kind):
    use(kept := [], **KINDS[kind])
    descriptors = names("/dev/fd")
    tracemalloc.start()
    try:
        use(kept, **KINDS[kind])
        assert set(names("/dev/fd")) <= set(descriptors)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 200_000


@pytest.mark.slow
def test_closed_files_that_the_program_has_dropped_are_freed():
    def alive():
        gc.collect()
        return sum(type(thing) is vfd.File for thing in gc.get_objects())

    before = alive()
    for kind in "posix", "journal":
        use([], **KINDS[kind])
    assert alive() <= before


def test_a_file_whose_write_failed_does_not_keep_the_data_once_it_is_closed():
    failing = vfd.get_driver("faults", fail_at=1, operations="write")
    file = vfd.open("f", "w", driver=failing, journal=True)
    tracemalloc.start()
    try:
        with suppress(OSError):
            file.write(file.allocate(1 << 20), b"1" * (1 << 20))
        file.abort()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 200_000


@pytest.fixture(params=["http://user:{secret}@{place}", "http://{place}?token={secret}"])
def served(request):
    """A web server with an HDF5 file, and a URL of that with credentials."""
    with vfd.h5.File("f", "w") as file:
        file["x"] = [1]
    with Web() as web:
        web.put("/f", get("f"))
        web.put("/raw", b"no HDF5 file" * 100)
        place = web.url.removeprefix("http://")
        yield web, lambda name: request.param.format(secret=SECRET, place=f"{place}/{name}")


def shown_by(call):
    try:
        return repr(call())
    except Exception as error:
        return f"{error!r} {''.join(traceback.format_exception(error))}"


def telling(calls, **known):
    return [call for call in calls if SECRET in shown_by(lambda: eval(call, globals() | known))]  # noqa: B023


def test_no_repr_or_error_of_a_raw_file_shows_credentials(served):
    _, url = served
    calls = [
        *("f", "f.driver", "f.version", "f.as_io()", "f.write(0, b'1')", "f.read(10**9, 1)"),
        *("f.commit()", "f.close() or f.read(0, 1)", "vfd.delete(url, driver='fsspec')"),
        *(f"vfd.open(url, {mode!r}, driver='fsspec')" for mode in ("w", "r+", "x")),
        *(f"vfd.open(url, {mode!r})" for mode in ("r", "w", "a")),
        *("vfd.open(url, 'w', staged=True)", "vfd.open(url, 'w', journal=True)"),
        *("vfd.delete(url)", "vfd.recover(url)", "vfd.recover(url, driver='fsspec')"),
        *(f"vfd.open(url, 'w', driver={name!r})" for name in ("subfiling", "family", "splitter")),
        "vfd.open(url, driver='fsspec', journal=True)",
        "vfd.open(other, driver='fsspec', version=version)",
        "vfd.open(missing, driver='fsspec')",
        "vfd.npy.load(url, driver='fsspec')",
    ]
    with vfd.open(url("f"), driver="fsspec") as file:
        urls = {"url": url("f"), "other": url("raw"), "missing": url("missing")}
        assert telling(calls, f=file, version=file.version, **urls) == []


def test_no_repr_or_error_of_an_hdf5_file_shows_credentials(served):
    _, url = served
    calls = [
        *("f", "f['x']", "f['x'].parent", "f['missing']", "f.create_group('g')", "f.commit()"),
        *("vfd.h5.File(url)", "vfd.h5.File(url, 'r+', driver='fsspec')"),
        *(f"vfd.h5.File({name}, driver='fsspec')" for name in ("other", "missing")),
    ]
    with vfd.h5.File(url("f"), driver="fsspec") as file:
        urls = {"url": url("f"), "other": url("raw"), "missing": url("missing")}
        assert telling(calls, f=file, **urls) == []


def test_a_log_is_not_named_after_credentials(served):
    _, url = served
    get(url("f"), vfd.get_driver("log", inner="fsspec"))
    assert names(".") == ["f", "f.log"]


@pytest.mark.parametrize("name", ["f", "missing"])
def test_no_command_prints_credentials(served, capsys, name):
    _, url = served
    put("exists", b"")
    found = []
    for words in (
        *([command, url(name), "--driver", "fsspec"] for command in ("info", "verify", "recover")),
        *([command, url(name)] for command in ("info", "verify", "recover", "drain")),
        *(
            ["copy", url(name), target, "--source-driver", "fsspec"]
            for target in ("copy", "exists")
        ),
        ["copy", "exists", url(name), "--driver", "fsspec"],
        ["copy", url(name), url(name)],
    ):
        with suppress(SystemExit):
            main(words)
        output = "".join(capsys.readouterr())
        assert output or words[0] == "copy"
        found += [output] * (SECRET in output or "usage" in output)
    assert found == []
