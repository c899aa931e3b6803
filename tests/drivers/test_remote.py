"""Reading URLs, from a web server on loopback."""

import errno
import io
import traceback
import tracemalloc
from contextlib import closing

import fsspec
import h5py
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import contents, fill, get, names, noise, put, script, succeeds
from web import Web

import vfd
from vfd_drivers import remote_errors

DATA, OTHER, FAR = noise(3 << 20), noise(3 << 20, 1), 2 << 20
TRIES = len(remote_errors.PAUSES) + 1
SECRET = "DUMMY-" + "SECRET"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote_errors, "PAUSES", [0] * len(remote_errors.PAUSES))
    with Web() as web:
        web.put("/data", DATA)
        yield web


def driver_with(**options):
    return vfd.get_driver("fsspec", storage_options=options)


def handle_of(url, driver=None):
    return closing((driver or driver_with()).open(vfd.OpenRequest(url, "r")))


def assert_stale(file, addr=FAR):
    for _ in range(2):
        with pytest.raises(vfd.DamagedError, match=r"call refresh\(\), or open it again") as caught:
            file.read(addr, 10)
        assert caught.value.errno == errno.ESTALE


def assert_discreet(error):
    shown = [*traceback.format_exception(error), repr(error), repr(vars(error))]
    assert SECRET not in "".join(shown)
    assert error.__cause__ is None and error.__context__ is None


def test_http_merges_a_vector_and_caches_small_reads(server):
    addrs = np.concatenate([start + np.arange(0, 90_000, 100) for start in (0, 1 << 20, 2 << 20)])
    got = np.zeros((len(addrs), 8), "u1")
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        file.read_vector(vfd.Vector(addrs, 8, got))
        assert server.requests == 3
        assert [file.read(addr, 3) for addr in range(500)] == [DATA[a : a + 3] for a in range(500)]
        assert server.requests == 3
        assert file.read(1, len(DATA) - 1) == DATA[1:]
    assert got.tobytes() == b"".join(DATA[addr : addr + 8] for addr in addrs)


def test_hdf5_over_http(server, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        fill(file)
        expected = contents(file)
    server.put("/f.h5", (tmp_path / "f.h5").read_bytes())
    with vfd.h5.File(f"{server.url}/f.h5", driver="fsspec") as file:
        assert contents(file) == expected


def test_a_server_that_ignores_ranges_is_asked_once(server):
    server.manner, got = "ignores ranges", bytearray(20)
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        file.read_vector(vfd.Vector([1 << 20, 2 << 20], 10, got))
    assert (got, server.requests) == (DATA[1 << 20 :][:10] + DATA[2 << 20 :][:10], 1)


@pytest.mark.parametrize("manner", ["drops the connection", "answers short"])
def test_a_broken_answer_is_an_error(server, manner):
    server.manner = manner
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        with pytest.raises(OSError, match="/data"):
            file.read(100_000, 10)
        server.manner = ""
        assert file.read(100_000, 10) == DATA[100_000:100_010]


def test_http_says_what_it_cannot_do(server):
    with pytest.raises(io.UnsupportedOperation, match="cannot write in place"):
        vfd.open(f"{server.url}/data", "r+", driver="fsspec")
    with pytest.raises(FileNotFoundError):
        vfd.open(f"{server.url}/nothing", driver="fsspec")
    assert vfd.access(f"{server.url}/data", driver="fsspec") == vfd.Access(True, True, False)


@pytest.mark.parametrize("cache", ["filecache", "blockcache", "simplecache"])
def test_a_url_behind_a_cache(server, tmp_path, monkeypatch, cache):
    monkeypatch.setenv("HOME", str(tmp_path))
    driver = vfd.get_driver("fsspec", storage_options={cache: {"cache_storage": "~/cache"}})
    assert get(f"{cache}::{server.url}/data", driver) == DATA
    before = server.requests
    with vfd.open(f"{cache}::{server.url}/data", driver=driver) as file:
        assert (file.eoa, file.read(2 << 20, 99)) == (len(DATA), DATA[2 << 20 :][:99])
    assert server.requests == before and names(tmp_path / "cache")
    with pytest.raises(FileNotFoundError):
        vfd.open(f"{cache}::{server.url}/nothing", driver=driver)


def test_a_forked_child_reads_a_url_that_its_parent_has_open(server, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["x"] = np.arange(500_000)
    server.put("/f.h5", (tmp_path / "f.h5").read_bytes())
    code = """
        import os, sys, vfd
        urls = sys.argv[1], f"blockcache::{sys.argv[1]}"
        held = [vfd.h5.File(url, driver="fsspec") for url in urls]
        if not os.fork():
            again = [vfd.h5.File(url, driver="fsspec") for url in urls]
            print("child", [int(file["x"][300_000]) for file in again + held], flush=True)
            os._exit(0)
        os.wait()
        print("parent", [int(file["x"][-1]) for file in held])
    """
    output = succeeds(script(code, f"{server.url}/f.h5", cwd=tmp_path))
    assert f"child {[300_000] * 4}" in output and f"parent {[499_999] * 2}" in output


@pytest.mark.parametrize("manner", ["", "ignores conditions", "ignores ranges"])
@pytest.mark.parametrize("validators", ["strong time", "strong", "weak time", "weak", "time"])
def test_a_replaced_file_is_never_mixed(server, validators, manner):
    server.validators = set(validators.split())
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        assert file.read(0, 10) == DATA[:10]
        server.put("/data", OTHER)
        server.manner = manner
        assert_stale(file)
        assert file.read(10, 10) == DATA[10:20]
        file.refresh()
        assert file.read(0, file.eoa) == OTHER


@pytest.mark.parametrize("manner", ["", "ignores ranges"])
@pytest.mark.parametrize("new", [OTHER[:100], OTHER + b"!"], ids=["shorter", "longer"])
def test_with_no_validator_a_new_size_is_noticed(server, new, manner):
    server.validators, server.manner = set(), manner
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        server.put("/data", new)
        assert_stale(file)


@pytest.mark.parametrize(
    "validators, tag, condition",
    [
        ("strong time", "ETag", {"If-Match": "ETag"}),
        ("weak time", "ETag", {"If-Unmodified-Since": "Last-Modified"}),
        ("time", "Last-Modified", {"If-Unmodified-Since": "Last-Modified"}),
        ("", None, {}),
    ],
)
def test_the_tag_and_the_condition_cost_no_request(server, validators, tag, condition):
    server.validators = set(validators.split())
    known = server.validators_of("/data")
    with handle_of(f"{server.url}/data") as handle:
        handle.read(FAR, memoryview(bytearray(10)), vfd.Context())
        server.put("/data", OTHER)
        assert handle.content_tag() == known.get(tag)
    assert [request.method for request in server.record] == ["HEAD", "GET"]
    sent = {name: value for name, value in server.record[1].headers.items() if "If-" in name}
    assert sent == {name: known[key] for name, key in condition.items()}


def test_a_replaced_file_in_any_other_store(tmp_path):
    url = f"memory://{tmp_path}/f"
    put(url, DATA, "fsspec")
    with vfd.open(url, driver="fsspec") as file, handle_of(url) as old:
        assert file.read(0, 10) == DATA[:10]
        put(url, OTHER, "fsspec", staged=True)
        assert_stale(file)
        with handle_of(url) as new:
            assert None is not old.content_tag() != new.content_tag()


def test_a_block_cache_never_mixes(server, tmp_path):
    url = f"blockcache::{server.url}/data"
    driver = driver_with(blockcache={"cache_storage": str(tmp_path)}, http={"block_size": 1 << 18})
    with vfd.open(url, driver=driver) as file:
        assert file.read(0, 10) == DATA[:10]
        server.manner = 503
        with pytest.raises(OSError, match="503"):
            file.read(1 << 20, 10)
        server.manner = ""
        assert file.read(1 << 20, 10) == DATA[1 << 20 :][:10]
    with vfd.open(url, driver=driver) as file:
        before = server.requests
        assert (file.read(0, 10), server.requests) == (DATA[:10], before)
        server.put("/data", OTHER)
        assert_stale(file)
        file.refresh()
        assert file.read(0, file.eoa) == OTHER
    assert get(url, driver) == OTHER


@pytest.mark.parametrize("manner", ["", "ignores ranges"])
def test_a_closed_handle_holds_no_blocks(server, manner):
    server.manner = manner
    tracemalloc.start()
    try:
        with handle_of(f"{server.url}/data") as handle:
            for addr in range(0, len(DATA), 1 << 16):
                handle.read(addr, memoryview(bytearray(1)), vfd.Context())
            held = tracemalloc.get_traced_memory()[0]
        assert held - tracemalloc.get_traced_memory()[0] > 0.9 * len(DATA)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fault", [500, 503, 429, 408, "hangs up"])
def test_a_passing_failure_at_opening_is_tried_again(server, fault):
    server.failures = [fault] * 2 * (TRIES - 1)  # A try is a HEAD, and then a GET.
    assert get(f"{server.url}/data", "fsspec") == DATA


@pytest.mark.parametrize(
    "fault",
    [500, 503, 429, 408, "hangs up", "drops the connection", "answers short", "answers elsewhere"],
)
def test_a_passing_failure_at_reading_is_tried_again(server, fault):
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        server.failures = [fault] * (TRIES - 1)
        assert file.read(FAR, 10) == DATA[FAR:][:10]


def test_a_timeout_is_tried_again(server):
    with vfd.open(f"{server.url}/data", driver=driver_with(timeout=1)) as file:
        server.failures = ["stalls"]
        assert file.read(FAR, 10) == DATA[FAR:][:10]


def test_only_what_failed_is_fetched_again(server):
    got = bytearray(3)
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        server.failures = ["", 503]
        file.read_vector(vfd.Vector([0, 1 << 20, FAR], 1, got))
    assert (got, server.requests) == (DATA[:: 1 << 20], 4)


@pytest.mark.parametrize("cache", ["filecache", "simplecache"])
@pytest.mark.parametrize("failures", [[503], ["", "drops the connection"]], ids=["503", "half"])
def test_a_download_into_a_cache_is_tried_again(server, tmp_path, cache, failures):
    server.failures = list(failures)
    driver = driver_with(**{cache: {"cache_storage": str(tmp_path)}})
    assert get(f"{cache}::{server.url}/data", driver) == DATA


@pytest.mark.parametrize(
    "status, code, tries",
    [(401, "EACCES", 1), (403, "EACCES", 1), (404, "ENOENT", 1), (503, "EIO", TRIES)],
)
def test_a_lasting_failure_says_why(server, status, code, tries):
    with vfd.open(f"{server.url}/data", driver="fsspec") as file:
        server.manner = status
        for call in lambda: file.read(FAR, 10), lambda: get(file.path, "fsspec"):
            server.record.clear()
            with pytest.raises(OSError, match=f"HTTP {status}") as caught:
                call()
            assert (caught.value.errno, server.requests) == (getattr(errno, code), tries)


@pytest.mark.parametrize("fault", [403, 404, 412, 503, "hangs up"])
@pytest.mark.parametrize("where", ["header", "password", "query"])
@pytest.mark.parametrize("cache", ["", "blockcache::", "simplecache::"])
def test_no_error_shows_credentials(server, cache, where, fault):
    url, options = f"{cache}{server.url}/data", {}
    if where == "header":
        options = {"http": {"headers": {"Authorization": f"Bearer {SECRET}"}}}
    url = url.replace("://", f"://me:{SECRET}@") if where == "password" else url
    url += f"?signature={SECRET}" if where == "query" else ""
    driver, server.manner = driver_with(**options), fault
    with pytest.raises(OSError, match="/data") as caught:
        vfd.open(url, driver=driver)
    assert_discreet(caught.value)
    if cache != "simplecache::":  # That one reads a local copy.
        server.manner = ""
        with vfd.open(url, driver=driver) as file:
            server.manner = fault
            with pytest.raises(OSError, match="/data") as caught:
                file.read(FAR, 10)
        assert_discreet(caught.value)
    assert where == "query" or server.record[-1].headers["Authorization"]


@pytest.mark.parametrize("when, kind", [("made", ValueError), ("asked", OSError)])
def test_a_store_that_repeats_its_options_is_not_quoted(when, kind):
    class Indiscreet(MemoryFileSystem):
        protocol, cachable = "indiscreet", False

        def __init__(self, login):
            super().__init__()
            self.refusal = ValueError(f"bad login {login}")
            if when == "made":
                raise self.refusal

        def info(self, path):
            raise self.refusal

    fsspec.register_implementation("indiscreet", Indiscreet, clobber=True)
    driver = driver_with(login={"token": SECRET})
    for call in vfd.open, vfd.delete:
        with pytest.raises(kind, match="bad login") as caught:
            call("indiscreet://f", driver=driver)
        assert_discreet(caught.value)


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me:p@ss@host/f?key=1", "https://***@host/f?***"),
        ("ftp://me:a/b@host/f", "ftp://***@host/f"),
        ("filecache::https://token@host/f", "filecache::https://***@host/f"),
        ("https://host:80/f@2", "https://host:80/f@2"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert vfd.kit.redacted(url) == shown
