"""The driver for any fsspec URL: it chooses the handle that suits the store."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, ClassVar

import vfd

from .remote_caches import Cached
from .remote_errors import Place
from .remote_reader import RangeReader
from .remote_sources import source_for
from .upload import OBJECT_STORES, UploadHandle, object_exists

_CACHES = {"filecache", "blockcache", "simplecache", "cached"}
_WRITABLE = {"file", "memory", *OBJECT_STORES}


@dataclass(frozen=True)
class FsspecDriver(vfd.Driver):
    """Any fsspec URL. Object stores, file:// and memory:// can be written.

    An object is written to a local temporary file, and uploaded whole when it is closed without
    an error. Reading a file that was replaced meanwhile gives the old bytes, or `DamagedError`.
    This driver needs the fsspec extra, and the store's own package, such as s3fs.

    Parameters
    ----------
    storage_options : mapping, optional
        Keywords for fsspec's file system, such as "anon=true".

    Examples
    --------
    >>> file = vfd.h5.File("https://example.org/data.h5")
    """

    name: ClassVar[str] = "fsspec"
    url_schemes = ("*",)
    capabilities = vfd.Capabilities(locking=True, staged=True)
    storage_options: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)

    def _place(self, url: str) -> Place:
        return Place(url, self.storage_options or {})

    def _store(self, url: str) -> tuple[Any, str, tuple[str, ...]]:
        """The file system, the path within it, and its protocols."""
        try:
            from fsspec.core import url_to_fs
        except ImportError as error:
            raise ImportError("this driver needs fsspec: `pip install 'pyvfd[fsspec]'`") from error
        store, path = self._place(url).attempt(
            "opening it",
            lambda: url_to_fs(url, **_with_home(self.storage_options or {})),
            keeping=(ImportError, TypeError, ValueError),
        )
        # The class's, since in older fsspec a cache takes on the protocol of what is behind it.
        protocol = type(store).protocol
        return store, path, (protocol,) if isinstance(protocol, str) else protocol

    def local_path(self, path: str) -> str | None:
        _, local, protocols = self._store(path)
        return local if "file" in protocols else None

    def check(self, request: vfd.OpenRequest) -> None:
        protocols = self._store(request.path)[2]
        if request.mode != "r" and (_CACHES & set(protocols) or not _WRITABLE & set(protocols)):
            raise io.UnsupportedOperation(
                f"{protocols[0]} cannot write in place, nor replace a file in one step, so it is "
                "read-only here: write a local file, and upload that"
            )

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        self.check(request)
        store, path, protocols = self._store(request.path)
        if "file" in protocols:
            return vfd.get_driver("posix").open(replace(request, path=path))
        stores = _PerProcess(lambda: self._store(request.path)[0])
        place = self._place(request.path)
        if request.mode == "r" and _CACHES & set(protocols):
            cached = Cached(place, stores.get, path)
            streams = _PerProcess(cached.open)
            if cached.instead is None:
                return StreamHandle(streams, cached.tag())
            streams.get().close()
            return RangeReader(cached.instead)
        if request.mode == "r":
            return RangeReader(source_for(place, stores.get, path))
        if request.staged_for or "memory" not in protocols:
            return UploadHandle(place, store, path, request)
        if request.mode == "x" and store.exists(path):
            raise place.error(errno.EEXIST, "File exists")
        if request.mode != "r+":
            store.pipe_file(path, b"")
        return StreamHandle(_PerProcess(lambda: stores.get().open(path, "r+b")), writes=True)

    def delete(self, path: str) -> None:
        store, inner, _ = self._store(path)
        store.invalidate_cache(inner)
        self._place(path).attempt("looking for it", lambda: store.info(inner))
        self._place(path).attempt("deleting it", lambda: store.rm_file(inner), again=False)

    def access(self, path: str) -> vfd.Access:
        store, key, protocols = self._store(path)
        if OBJECT_STORES & set(protocols):  # Trying mode r+ would download the object.
            return vfd.Access(*[object_exists(self._place(path), store, key)] * 3)
        return super().access(path)


def _with_home(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with `~` expanded in a cache's folder, also under a protocol's name."""
    expanded = dict(options)
    for key, value in options.items():
        if key == "cache_storage" and isinstance(value, str):
            expanded[key] = os.path.expanduser(value)
        elif key in _CACHES and isinstance(value, Mapping):
            expanded[key] = _with_home(value)
    return expanded


class _PerProcess:
    """An object that a forked child makes anew: it cannot use its parent's connections."""

    def __init__(self, make: Callable[[], Any]) -> None:
        # The parent's is kept, since collecting it would close what the parent still uses.
        self._make, self._made = make, {os.getpid(): make()}

    def get(self) -> Any:
        if os.getpid() not in self._made:
            self._made[os.getpid()] = self._make()
        return self._made[os.getpid()]


class StreamHandle(vfd.Handle):
    def __init__(
        self, streams: _PerProcess, tag: str | None = None, *, writes: bool = False
    ) -> None:
        self._streams, self._tag, self._writes = streams, tag, writes

    def content_tag(self) -> str | None:
        return self._tag

    @property
    def _stream(self) -> Any:
        return self._streams.get()

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        self._stream.seek(addr)
        return int(self._stream.readinto(buffer))

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        self._stream.seek(addr)
        return int(self._stream.write(data))

    def size(self) -> int:
        return int(self._stream.seek(0, io.SEEK_END))

    def truncate(self, size: int) -> None:
        if size > self.size():  # BytesIO does not grow by truncating.
            self.write(size - 1, memoryview(b"\0"), vfd.Context())
        self._stream.truncate(size)

    def close(self) -> None:
        if self._writes:  # A file in fsspec's memory has no other time to be its tag.
            self._stream.created = datetime.now(UTC)
        self._stream.close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [FsspecDriver]
