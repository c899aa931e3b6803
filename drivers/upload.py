"""Writing to an object store: the file is kept in a local spool, and uploaded whole at the end.

fsspec's general `put_file`, like its file objects, publishes what it has so far when it fails. So
only the stores that implement `put_file` as one atomic upload are written to.
"""

from __future__ import annotations

import asyncio
import errno
import inspect
import io
import tempfile
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import vfd

from .posix import LocalFile

OBJECT_STORES = {"s3", "gs", "abfs"}

_PART = 8 << 20
_MOST_PARTS = 10_000  # S3's limit.


def object_exists(store: Any, key: str) -> bool:
    """Unlike fsspec's `exists`, this never takes a failure, or a prefix of keys, for an answer."""
    store.invalidate_cache(key)
    try:
        with _as_os_error("looking for it", key):
            return bool(store.info(key)["type"] == "file")
    except FileNotFoundError:
        return False


@contextmanager
def _as_os_error(doing: str, key: str) -> Iterator[None]:
    """The stores' libraries raise errors of their own, and built-in ones with no number."""
    try:
        yield
    except Exception as error:
        kinds: dict[type, int] = {
            FileNotFoundError: errno.ENOENT,
            FileExistsError: errno.EEXIST,
            PermissionError: errno.EACCES,
        }
        code = kinds.get(type(error), getattr(error, "errno", None) or errno.EIO)
        raise OSError(code, f"{doing} failed: {error}", key) from error


class UploadHandle(vfd.WrapperHandle):
    """The spool has no name, so nothing is left of it even if the process is killed."""

    def __init__(self, store: Any, key: str, request: vfd.OpenRequest) -> None:
        self._store, self._key, self._exclusive = store, key, request.mode == "x"
        self._changed = request.mode != "r+"
        self._failure: BaseException | None = None
        if request.mode == "r+" and not object_exists(store, key):
            raise FileNotFoundError(errno.ENOENT, "No such object", request.path)
        self._require_absent()
        self._require_writable()
        self._spool: io.FileIO = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        private = replace(request, path=tempfile.gettempdir(), locked=True)
        super().__init__(LocalFile(self._spool, private))
        try:
            if request.mode == "r+":
                self._download()
        except BaseException:
            self._spool.close()
            raise

    def _require_absent(self) -> None:
        if self._exclusive and object_exists(self._store, self._key):
            raise FileExistsError(errno.EEXIST, "The object exists", self._key)

    def _require_writable(self) -> None:
        """On S3, begin an upload and cancel it: a wrong bucket or key is then known at once."""
        if "s3" in self._store.protocol:
            bucket, key, _ = self._store.split_path(self._key)
            with _as_os_error("asking to write it", self._key):
                begun = self._store.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
                self._store.abort_mpu(bucket, key, begun["UploadId"])

    def _download(self) -> None:
        with (
            _as_os_error("downloading it", self._key),
            self._store.open(self._key, "rb", cache_type="none") as source,
        ):
            for addr in range(0, source.size, _PART):
                part = source.read(_PART)
                if len(part) != min(_PART, source.size - addr):
                    raise OSError(errno.EIO, f"got only {len(part)} bytes at {addr}")
                self.inner.write_fully(addr, memoryview(part), vfd.Context())

    def forward(self, call: vfd.Call) -> Any:
        if call.operation == "flush":
            return None  # Nobody can see the spool, so there is no point in syncing it.
        if not (call.is_write or call.operation == "truncate"):
            return super().forward(call)
        self._changed = True
        try:
            return super().forward(call)
        except BaseException as error:
            self._failure = error
            raise

    def commit(self) -> None:
        if self._failure is not None:
            text = f"it was not uploaded, because a write had failed: {self._failure!r}"
            raise OSError(errno.EIO, text, self._key) from self._failure
        if not self._changed:
            return
        self._require_absent()
        try:
            with _as_os_error("uploading it", self._key):
                self._upload()
        except OSError:
            self._require_absent()  # Stores differ in how they say that another writer came first.
            raise

    def _upload(self) -> None:
        if "memory" in self._store.protocol:
            self._store.pipe_file(self._key, self._spool.readall())
            return
        from fsspec.callbacks import Callback

        def between_parts(*progress: object, **more: object) -> None:
            if interrupted:
                raise InterruptedError("the upload was interrupted")

        interrupted, put_file = False, self._store._put_file  # noqa: SLF001, RUF100
        options: dict[str, Any] = {"callback": Callback(hooks={"stop": between_parts})}
        if self._exclusive and "mode" in inspect.signature(put_file).parameters:
            options["mode"] = "create"
        if "s3" in self._store.protocol:
            # One part at a time bounds the memory, and no part is under way when s3fs cancels.
            options |= {"chunksize": max(_PART, -(-self.size() // _MOST_PARTS))}
            options |= {"max_concurrency": 1}
        self._spool.seek(0)
        upload = put_file(f"/dev/fd/{self._spool.fileno()}", self._key, **options)
        # After Ctrl-C, the blocking `put_file` would leave the upload running.
        future = asyncio.run_coroutine_threadsafe(upload, self._store.loop)
        try:
            future.result()
        finally:
            interrupted = True
            wait([future])
