"""Writing to S3, on a moto server on loopback whose requests a test can refuse."""

import errno
import io
import logging
import os
import signal
import tempfile
import threading
import time
import traceback
from types import SimpleNamespace

import fsspec
import h5py
import numpy as np
import pytest
from fsspec.asyn import AsyncFileSystem
from helpers import contents, fill, get, noise, put, script, succeeds

import vfd

LARGE = 25 << 20  # Four parts.


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(variable, os.devnull)
        import s3fs
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        moto, found = create_backend_app("s3"), SimpleNamespace(refuses=lambda query: False)

        found.sees = lambda request: None

        def app(request, respond):
            if status := found.sees(request):
                respond(status, [])
                return [b""]
            if not found.refuses(f"{request['REQUEST_METHOD']} {request['QUERY_STRING']}"):
                return moto(request, respond)
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond("403 Forbidden", [])
            return [b"<Error><Code>AccessDenied</Code><Message>planted</Message></Error>"]

        http = make_server("127.0.0.1", 0, app, threaded=True)
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        found.options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{http.server_port}",
            "client_kwargs": {"region_name": "us-east-1"},
        }
        try:
            found.driver = vfd.get_driver("fsspec", storage_options=found.options)
            found.store = s3fs.S3FileSystem(**found.options, use_listings_cache=False)
            found.store.call_s3("create_bucket", Bucket="bucket")
            yield found
        finally:
            http.shutdown()


@pytest.fixture
def s3(server, request, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server.url = f"s3://bucket/{tmp_path.name}/f"
    yield server
    server.refuses, server.sees = lambda query: False, lambda request: None
    assert server.store.list_multipart_uploads("bucket") == []
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
class TestS3:
    @pytest.mark.parametrize("staged", [False, True])
    @pytest.mark.parametrize("size", [0, 1000, LARGE])
    def test_the_object_appears_at_the_end(self, s3, staged, size):
        data = noise(size)
        with vfd.open(s3.url, "x", driver=s3.driver, staged=staged) as file:
            file.write(file.allocate(size), data)
            file.flush()
            assert not s3.store.exists(s3.url)
        assert s3.store.cat_file(s3.url) == data == get(s3.url, s3.driver)

    def test_modes(self, s3):
        with pytest.raises(FileNotFoundError):
            vfd.open(s3.url, "r+", driver=s3.driver)
        for _ in range(2):
            with vfd.open(s3.url, "a", driver=s3.driver) as file:
                file.write(file.allocate(3), b"abc")
        with vfd.open(s3.url, "r+", driver=s3.driver) as file:
            file.write(1, b"!")
        assert get(s3.url, s3.driver) == b"a!cabc"
        with pytest.raises(FileExistsError):
            vfd.open(s3.url, "x", driver=s3.driver)
        assert vfd.access(s3.url, driver=s3.driver).exists
        vfd.delete(s3.url, driver=s3.driver)
        assert not vfd.access(s3.url, driver=s3.driver).exists

    @pytest.mark.parametrize("staged", [False, True])
    def test_hdf5_and_npy(self, s3, staged):
        with vfd.h5.File(s3.url, "w", driver=s3.driver, staged=staged) as file:
            fill(file)
        with vfd.h5.File(s3.url, "a", driver=s3.driver) as file:
            file["more"] = [1, 2]
            expected = contents(file)
        with pytest.raises(KeyError), vfd.h5.File(s3.url, "r+", driver=s3.driver) as file:
            file["unfinished"] = 1
            file.flush()
            raise KeyError
        with h5py.File(io.BytesIO(s3.store.cat_file(s3.url))) as file:
            assert contents(file) == expected
        vfd.npy.save(s3.url, np.arange(9), driver=s3.driver, staged=staged)
        assert np.load(io.BytesIO(s3.store.cat_file(s3.url))).tolist() == list(range(9))

    @pytest.mark.parametrize("mode", ["w", "r+"])
    def test_unfinished_work_is_never_uploaded(self, s3, mode):
        put(s3.url, b"old", s3.driver)
        with pytest.raises(KeyError), vfd.open(s3.url, mode, driver=s3.driver) as file:
            file.write(file.allocate(3), b"new")
            raise KeyError
        vfd.open(s3.url, mode, driver=s3.driver).abort()
        assert get(s3.url, s3.driver) == b"old"

    @pytest.mark.parametrize("refused", ["partNumber=3", "POST uploadId"])
    def test_a_failure_in_mid_upload(self, s3, refused):
        put(s3.url, b"old", s3.driver)
        s3.refuses = lambda query: refused in query
        with pytest.raises(PermissionError, match="uploading it failed"):
            put(s3.url, bytes(LARGE), s3.driver)
        assert get(s3.url, s3.driver) == b"old"

    def test_ctrl_c_in_mid_upload(self, s3):
        def interrupts(query):
            if "partNumber=2" in query:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)

        s3.refuses = interrupts
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                put(s3.url, bytes(LARGE), s3.driver)
        finally:
            signal.signal(signal.SIGINT, before)
        assert not s3.store.exists(s3.url)

    def test_x_loses_a_race_at_the_last_moment(self, s3, monkeypatch):
        file = vfd.open(s3.url, "x", driver=s3.driver)
        put(s3.url, b"first", s3.driver)
        answers = iter([False, True])  # The rival comes just after the last look.
        monkeypatch.setattr("vfd_drivers.upload.object_exists", lambda *_: next(answers))
        with pytest.raises(FileExistsError):
            file.close()
        assert get(s3.url, s3.driver) == b"first"

    def test_a_store_that_cannot_be_written_is_refused_at_once(self, s3):
        with pytest.raises(FileNotFoundError):
            vfd.open("s3://no-such-bucket/f", "w", driver=s3.driver)
        s3.refuses = lambda query: query.startswith(("POST", "PUT"))
        with pytest.raises(PermissionError):
            vfd.open(s3.url, "w", driver=s3.driver)

    def test_writing_needs_no_permission_to_cancel(self, s3):
        s3.refuses = lambda query: query.startswith("DELETE")
        put(s3.url, b"new", s3.driver)
        assert get(s3.url, s3.driver) == b"new"
        s3.refuses = lambda query: False
        (left,) = s3.store.list_multipart_uploads("bucket")
        s3.store.abort_mpu("bucket", left["Key"], left["UploadId"])

    def test_an_old_s3fs_is_refused_at_once(self, s3, monkeypatch):
        monkeypatch.setattr("s3fs.S3FileSystem._put_file", lambda self, lpath, rpath, **more: None)
        monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
        with pytest.raises(ImportError, match=r"pyvfd\[s3\]"):
            vfd.open(s3.url, "w", driver=s3.driver)

    @pytest.mark.parametrize("heeds_conditions", [True, False])
    def test_a_replaced_object_is_never_mixed(self, s3, heeds_conditions):
        old, new, seen = noise(1 << 20), noise(1 << 20, 1), []
        s3.store.pipe_file(s3.url, old)
        etag = s3.store.info(s3.url)["ETag"]
        assert s3.driver.open(vfd.OpenRequest(s3.url, "r")).content_tag() == etag

        def sees(request):
            seen.append((request.get if heeds_conditions else request.pop)("HTTP_IF_MATCH", None))

        with vfd.open(s3.url, driver=s3.driver) as file:
            s3.sees = sees
            assert (file.read(0, 10), seen) == (old[:10], [etag])
            s3.store.pipe_file(s3.url, new)
            with pytest.raises(vfd.DamagedError, match="refresh") as caught:
                file.read(500_000, 10)
            assert caught.value.errno == errno.ESTALE
            file.refresh()
            assert file.read(0, file.eoa) == new

    def test_an_object_that_is_replaced_during_its_download(self, s3, monkeypatch):
        monkeypatch.setattr("vfd_drivers.upload._PART", 3)
        s3.store.pipe_file(s3.url, b"oldold")

        def replaces(request):
            if request.get("HTTP_RANGE") == "bytes=3-5":
                s3.store.pipe_file(s3.url, b"newnew")

        s3.sees = replaces
        with pytest.raises(vfd.DamagedError) as caught:
            vfd.open(s3.url, "r+", driver=s3.driver)
        assert caught.value.errno == errno.ESTALE

    def test_a_passing_failure_is_tried_again(self, s3):
        s3.store.pipe_file(s3.url, b"data")
        # S3's client does not try again after this status, so it is the driver that does.
        planned = {"HEAD": ["507 Full"], "GET": ["507 Full"]}
        s3.sees = lambda request: (left := planned[request["REQUEST_METHOD"]]) and left.pop()
        assert (get(s3.url, s3.driver), planned) == (b"data", {"HEAD": [], "GET": []})

    @pytest.mark.parametrize("mode", ["r", "r+", "w"])
    def test_no_error_shows_credentials(self, s3, mode):
        s3.store.pipe_file(s3.url, b"data")
        s3.refuses = lambda query: not query.startswith("HEAD")
        with (
            pytest.raises(PermissionError, match="AccessDenied") as caught,
            vfd.open(s3.url, mode, driver=s3.driver) as file,
        ):
            file.read(0, 4)
        assert s3.options["secret"] not in "".join(traceback.format_exception(caught.value))
        assert caught.value.__cause__ is None and caught.value.__context__ is None

    def test_memory_is_bounded(self, s3):
        code = f"""
            import resource, vfd
            peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            driver = vfd.get_driver("fsspec", storage_options={s3.options!r})
            vfd.open({s3.url!r}, "w", driver=driver).close()
            before = peak()
            for mode in ("w", "r+"):
                with vfd.open({s3.url!r}, mode, driver=driver) as file:
                    file.write(file.allocate(1 + (128 << 20) * (mode == "w")), b"!")
            print(peak() - before)
        """
        assert int(succeeds(script(code, limit=200)).split()[-1]) < 64
        assert s3.store.size(s3.url) == (128 << 20) + 2


@pytest.mark.parametrize(
    "protocol, refusal", [("abfs", {"overwrite": False}), ("gs", {"mode": "create"})]
)
@pytest.mark.parametrize("mode", ["x", "w"])
def test_mode_x_asks_the_other_stores_to_refuse(monkeypatch, protocol, refusal, mode):
    asked = []

    class Store(AsyncFileSystem):
        async def _info(self, path):
            raise FileNotFoundError(path)

        async def _put_file(self, lpath, rpath, callback, **keywords):
            asked.append(keywords)

    Store.protocol = (protocol,)
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url: (Store(), url))
    vfd.open(f"{protocol}://bucket/f", mode, driver="fsspec").close()
    assert asked == [refusal if mode == "x" else {}]


def test_a_staged_file_in_fsspecs_memory(tmp_path):
    url = f"memory://{tmp_path}/f"
    put(url, b"old", "fsspec")
    with vfd.open(url, "w", driver="fsspec", staged=True) as file:
        file.write(file.allocate(3), b"new")
        assert get(url, "fsspec") == b"old"
    assert get(url, "fsspec") == b"new"


def test_a_store_behind_a_cache_is_refused(tmp_path):
    driver = vfd.get_driver("fsspec", storage_options={"cache_storage": str(tmp_path)})
    with pytest.raises(io.UnsupportedOperation, match="read-only here"):
        vfd.open("simplecache::memory://f", "w", driver=driver)


def test_a_staged_file_at_a_local_url(tmp_path):
    put(f"file://{tmp_path}/f", b"new", "fsspec", staged=True)
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_bytes() == b"new"
