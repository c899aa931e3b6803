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
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

import vfd

from .posix import LocalFile
from .remote_errors import Place
from .remote_sources import is_of, source_for

OBJECT_STORES = {"s3", "gs", "abfs"}

_PART = 8 << 20
_MOST_PARTS = 10_000  # S3's limit.
# How each store is asked to refuse an upload if the object exists.
_ONLY_IF_ABSENT: dict[str, dict[str, Any]] = {
    "s3": {"mode": "create"},
    "gs": {"mode": "create"},
    "abfs": {"overwrite": False},
}


def object_exists(place: Place, store: Any, key: str) -> bool:
    """Unlike fsspec's `exists`, this never takes a failure, or a prefix of keys, for an answer."""
    store.invalidate_cache(key)
    try:
        return bool(place.attempt("looking for it", lambda: store.info(key))["type"] == "file")
    except FileNotFoundError:
        return False


class UploadHandle(vfd.WrapperHandle):
    """The spool has no name, so nothing is left of it even if the process is killed."""

    def __init__(self, place: Place, store: Any, key: str, request: vfd.OpenRequest) -> None:
        self._place, self._store, self._key = place, store, key
        self._exclusive, self._changed = request.mode == "x", request.mode != "r+"
        self._failure: BaseException | None = None
        if request.mode == "r+" and not object_exists(place, store, key):
            raise place.error(errno.ENOENT, "No such object")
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
        if self._exclusive and object_exists(self._place, self._store, self._key):
            raise self._place.error(errno.EEXIST, "The object exists")

    def _require_writable(self) -> None:
        """On S3, begin an upload and cancel it: a wrong bucket or key is then known at once."""
        store = self._store
        if not is_of(store, "s3"):
            return
        if "mode" not in inspect.signature(store._put_file).parameters:  # noqa: SLF001
            raise ImportError("this s3fs is too old for writing: `pip install 'pyvfd[s3]'`")
        bucket, key, _ = store.split_path(self._key)
        begun = self._place.attempt(
            "asking to write it",
            lambda: store.call_s3("create_multipart_upload", Bucket=bucket, Key=key),
        )
        # Cancelling takes a permission that writing does not. What stays without it has no parts.
        with suppress(OSError):
            self._place.attempt(
                "cancelling", lambda: store.abort_mpu(bucket, key, begun["UploadId"])
            )

    def _download(self) -> None:
        source = source_for(self._place, lambda: self._store, self._key)
        for addr in range(0, source.size, _PART):
            (part,) = source.fetch([(addr, min(addr + _PART, source.size))])
            whole = len(part) == source.size
            self.inner.write_fully(0 if whole else addr, memoryview(part), vfd.Context())
            if whole:
                return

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
            raise self._place.error(errno.EIO, text) from self._failure
        if not self._changed:
            return
        self._require_absent()
        try:
            self._place.attempt("uploading it", self._upload, again=False)
        except OSError:
            self._require_absent()  # Stores differ in how they say that another writer came first.
            raise

    def _upload(self) -> None:
        if is_of(self._store, "memory"):
            self._store.pipe_file(self._key, self._spool.readall())
            return
        from fsspec.callbacks import Callback

        def between_parts(*progress: object, **more: object) -> None:
            if interrupted:
                raise InterruptedError("the upload was interrupted")

        interrupted, put_file = False, self._store._put_file  # noqa: SLF001, RUF100
        options: dict[str, Any] = {"callback": Callback(hooks={"stop": between_parts})}
        for protocol, only_if_absent in _ONLY_IF_ABSENT.items():
            if self._exclusive and is_of(self._store, protocol):
                options |= only_if_absent
        if is_of(self._store, "s3"):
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
