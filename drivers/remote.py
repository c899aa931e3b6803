"""Any fsspec URL: merged and concurrent range requests, with a cache for small reads."""

from __future__ import annotations

import errno
import io
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

import vfd
import vfd.kit

from .upload import OBJECT_STORES, UploadHandle, object_exists

# A request costs a round trip, so the file is fetched in whole blocks, neighbours together.
_BLOCK = 64 << 10
_BLOCKS_PER_REQUEST = 64
_CACHED_BLOCKS = 256
# What is fetched at once.
_WINDOW = 16 << 20
_CACHES = {"filecache", "blockcache", "simplecache", "cached"}
_WRITABLE = {"file", "memory", *OBJECT_STORES}


@dataclass(frozen=True)
class FsspecDriver(vfd.Driver):
    """Any fsspec URL. Object stores, file:// and memory:// can be written.

    An object is written to a local temporary file, and uploaded whole when it is closed without
    an error. A file must not change while it is open for reading.
    This driver needs the fsspec extra, and the store's own package, such as s3fs.

    Parameters
    ----------
    storage_options : mapping, optional
        Keywords for fsspec's file system, such as "anon=true".

    Examples
    --------
    >>> file = vfd.h5.File("https://example.org/data.h5", driver="fsspec")
    """

    name: ClassVar[str] = "fsspec"
    capabilities = vfd.Capabilities(locking=True, staged=True)
    storage_options: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)

    def _store(self, url: str) -> tuple[Any, str, tuple[str, ...]]:
        """The file system, the path within it, and its protocols."""
        try:
            from fsspec.core import url_to_fs
        except ImportError as error:
            raise ImportError("this driver needs fsspec: `pip install 'pyvfd[fsspec]'`") from error
        store, path = url_to_fs(url, **_with_home(self.storage_options or {}))
        return store, path, (store.protocol,) if isinstance(store.protocol, str) else store.protocol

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
        if request.mode == "r" and _CACHES & set(protocols):
            # These keep a local copy, and serve it only through their file objects.
            with _opening(path):
                return StreamHandle(_PerProcess(lambda: stores.get().open(path, "rb")))
        if request.mode == "r":
            return RangeReader(stores, path)
        if request.staged_for or "memory" not in protocols:
            return UploadHandle(store, path, request)
        if request.mode == "x" and store.exists(path):
            raise FileExistsError(errno.EEXIST, "File exists", request.path)
        if request.mode != "r+":
            store.pipe_file(path, b"")
        return StreamHandle(_PerProcess(lambda: stores.get().open(path, "r+b")))

    def delete(self, path: str) -> None:
        store, inner, _ = self._store(path)
        store.invalidate_cache(inner)
        store.info(inner)
        store.rm_file(inner)

    def access(self, path: str) -> vfd.Access:
        store, key, protocols = self._store(path)
        if OBJECT_STORES & set(protocols):  # Trying mode r+ would download the object.
            return vfd.Access(*[object_exists(store, key)] * 3)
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


@contextmanager
def _opening(path: str) -> Iterator[None]:
    """Tell why a URL did not open. fsspec's HTTP store calls every failure a missing file."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, FileNotFoundError | KeyError):
            raise FileNotFoundError(errno.ENOENT, "No such file", path) from error
        status = getattr(cause, "status", 0)
        code = {404: errno.ENOENT, 401: errno.EACCES, 403: errno.EACCES}.get(status, errno.EIO)
        raise OSError(code, f"cannot open it: {cause}", path) from cause


class StreamHandle(vfd.Handle):
    def __init__(self, streams: _PerProcess) -> None:
        self._streams = streams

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
        self._stream.close()


class RangeReader(vfd.Handle):
    """Reads a file that does not change while it is open."""

    def __init__(self, stores: _PerProcess, path: str) -> None:
        self._stores, self._path = stores, path
        stores.get().invalidate_cache(path)
        with _opening(path):
            info = stores.get().info(path)
        if info.get("type") == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        size = info["size"]
        if size is None:
            raise OSError(
                errno.ESPIPE, "the server does not tell its size; download it first", path
            )
        self._size = int(size)
        self._cache: OrderedDict[int, memoryview] = OrderedDict()
        self._whole: memoryview | None = None
        self._ranges_work = False

    def size(self) -> int:
        return self._size

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        count = max(0, min(len(buffer), self._size - addr))
        number, offset = divmod(addr, _BLOCK)
        if count and number in self._cache and offset + count <= _BLOCK:
            self._cache.move_to_end(number)
            buffer[:count] = self._cache[number][offset : offset + count]
        elif count:
            self.read_vector(vfd.Vector([addr], count, buffer), context)
        return count

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        for window in vfd.kit.windows(request, _WINDOW):
            wanted = [inside[0].start // _BLOCK for inside in vfd.kit.windows(window, _BLOCK)]
            for number, block in self._blocks(wanted).items():
                for pieces in vfd.kit.clip(window, number * _BLOCK, (number + 1) * _BLOCK):
                    pieces.copy_from(np.frombuffer(block, np.uint8), number * _BLOCK)

    def _blocks(self, wanted: list[int]) -> dict[int, memoryview]:
        found = {number: self._cache[number] for number in wanted if number in self._cache}
        runs: list[range] = []
        for number in (number for number in wanted if number not in found):
            if runs and runs[-1].stop == number and len(runs[-1]) < _BLOCKS_PER_REQUEST:
                runs[-1] = range(runs[-1].start, number + 1)
            else:
                runs.append(range(number, number + 1))
        spans = [(run.start * _BLOCK, min(run.stop * _BLOCK, self._size)) for run in runs]
        for run, data in zip(runs, self._fetch(spans), strict=True):
            for place, number in enumerate(run):
                found[number] = data[place * _BLOCK : (place + 1) * _BLOCK]
                if len(run) <= 2:  # Large reads would push out the metadata that is read again.
                    self._cache[number] = found[number]
        while len(self._cache) > _CACHED_BLOCKS:
            self._cache.popitem(last=False)
        return found

    def _fetch(self, spans: list[tuple[int, int]]) -> list[memoryview]:
        if self._whole is not None or not spans:
            return [self._whole[start:stop] for start, stop in spans] if self._whole else []
        if len(spans) > 1 and not self._ranges_work:
            # A server that ignores ranges would send the whole file for each.
            return self._fetch(spans[:1]) + self._fetch(spans[1:])
        starts, stops = map(list, zip(*spans, strict=True))
        answers = self._stores.get().cat_ranges(
            [self._path] * len(spans), starts, stops, on_error="return"
        )
        for (start, stop), answer in zip(spans, answers, strict=True):
            if isinstance(answer, BaseException):
                code = getattr(answer, "errno", None) or errno.EIO
                text = f"reading bytes {start} to {stop} failed: {answer!r}"
                raise OSError(code, text, self._path) from answer
            if len(answer) == self._size:
                self._whole = memoryview(answer)
                return self._fetch(spans)
            if len(answer) != stop - start:
                text = f"asked for {stop - start} bytes at {start}, but got {len(answer)}"
                raise OSError(errno.EIO, text, self._path)
        self._ranges_work = True
        return [memoryview(answer) for answer in answers]

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        raise io.UnsupportedOperation("read-only")

    def truncate(self, size: int) -> None:
        raise io.UnsupportedOperation("read-only")


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [FsspecDriver]
