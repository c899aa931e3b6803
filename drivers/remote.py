"""Any fsspec URL: merged and concurrent range requests, with a cache for small reads."""

from __future__ import annotations

import errno
import io
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

import vfd
import vfd.kit

# A request costs a round trip, so the file is fetched in whole blocks, neighbours together.
_BLOCK = 64 << 10
_BLOCKS_PER_REQUEST = 64
_CACHED_BLOCKS = 256
# What is fetched at once.
_WINDOW = 16 << 20


@dataclass(frozen=True)
class FsspecDriver(vfd.Driver):
    """Any fsspec URL. Only file:// and memory:// can be written.

    The file must not change while it is open. This driver needs the fsspec extra.

    Parameters
    ----------
    storage_options : mapping, optional
        Keywords for fsspec's file system, such as "anon=true".

    Examples
    --------
    >>> file = vfd.h5.File("https://example.org/data.h5", driver="fsspec")
    """

    name: ClassVar[str] = "fsspec"
    capabilities = vfd.Capabilities(locking=True)
    storage_options: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)

    def _store(self, url: str) -> tuple[Any, str, tuple[str, ...]]:
        """The file system, the path within it, and its protocols."""
        try:
            from fsspec.core import url_to_fs
        except ImportError as error:
            raise ImportError("this driver needs fsspec: `pip install 'pyvfd[fsspec]'`") from error
        store, path = url_to_fs(url, **(self.storage_options or {}))
        return store, path, (store.protocol,) if isinstance(store.protocol, str) else store.protocol

    def local_path(self, path: str) -> str | None:
        _, local, protocols = self._store(path)
        return local if "file" in protocols else None

    def check(self, request: vfd.OpenRequest) -> None:
        protocols = self._store(request.path)[2]
        if request.mode != "r" and not {"file", "memory"} & set(protocols):
            raise io.UnsupportedOperation(
                f"{protocols[0]} cannot write in place, so it is read-only here: "
                "write a local file, and upload that"
            )

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        self.check(request)
        store, path, protocols = self._store(request.path)
        if "file" in protocols:
            return vfd.get_driver("posix").open(replace(request, path=path))
        if request.mode == "r":
            return RangeReader(store, path)
        if request.mode == "x" and store.exists(path):
            raise FileExistsError(errno.EEXIST, "File exists", request.path)
        if request.mode != "r+":
            store.pipe_file(path, b"")
        return StreamHandle(store.open(path, "r+b"))

    def delete(self, path: str) -> None:
        store, inner, _ = self._store(path)
        store.info(inner)
        store.rm_file(inner)


class StreamHandle(vfd.Handle):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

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

    def __init__(self, store: Any, path: str) -> None:
        self._store, self._path = store, path
        store.invalidate_cache(path)
        try:
            size = store.info(path)["size"]
        except FileNotFoundError as error:
            # fsspec's HTTP store calls every failure that, a refused connection too.
            cause = error.__cause__
            if cause is None or isinstance(cause, FileNotFoundError | KeyError):
                raise FileNotFoundError(errno.ENOENT, "No such file", path) from error
            status = getattr(cause, "status", 0)
            code = {404: errno.ENOENT, 401: errno.EACCES, 403: errno.EACCES}.get(status, errno.EIO)
            raise OSError(code, f"cannot open it: {cause}", path) from cause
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
        answers = self._store.cat_ranges(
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
