"""Named files in this process's memory, as HDF5's core driver has."""

from __future__ import annotations

import errno
import os
import secrets
from dataclasses import dataclass, field, replace
from typing import ClassVar

import vfd
import vfd.kit

from . import posix

# Only pages that were written exist, so holes cost nothing.
_PAGE = 256 << 10
_ZEROS = memoryview(bytes(_PAGE))


@dataclass
class _Image:
    pages: dict[int, bytearray] = field(default_factory=dict)
    size: int = 0
    writers: int = 0
    tag: str | None = None  # A name for these contents, once a reader has asked for one.


_images: dict[str, _Image] = {}


@dataclass(frozen=True)
class MemoryDriver(vfd.Driver):
    """Named files in this process's memory.

    A file is named by its path, and lasts until it is deleted or the process ends. Holes take no
    memory.

    Parameters
    ----------
    backing_store : bool
        Whether the file is the one on disk at that path. Its pages are then read when first used,
        and written back at flush and close.
    tuning : vfd.kit.Tuning or str, optional
        The thresholds of the sieve, such as "window=4M".

    Examples
    --------
    >>> file = vfd.open("scratch", "w", driver="memory")
    """

    name: ClassVar[str] = "memory"
    backing_store: bool = False
    tuning: vfd.kit.Tuning | None = None

    @property
    def capabilities(self) -> vfd.Capabilities:
        return vfd.Capabilities(persistent=self.backing_store, locking=True)

    def can_lock(self, path: str) -> bool:
        return self.backing_store

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        if self.backing_store:
            return BackedHandle(request, self.tuning)
        key, creating = os.path.abspath(request.path), request.mode in ("w", "x")
        if request.mode == "x" and key in _images:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), request.path)
        image = _images.setdefault(key, _Image()) if creating else _found(request.path)
        if request.mode != "r" and request.locking:
            _require_no_writer(image, request.path)
        handle = MemoryHandle(request, self.tuning, image)
        if creating:
            handle.truncate(0)
        return handle

    def delete(self, path: str) -> None:
        if self.backing_store:
            os.unlink(path)
        else:
            _require_no_writer(_found(path), path)
            del _images[os.path.abspath(path)]

    def access(self, path: str) -> vfd.Access:
        if self.backing_store:
            return posix.access(path)
        return vfd.Access(*[os.path.abspath(path) in _images] * 3)


def _found(path: str) -> _Image:
    try:
        return _images[os.path.abspath(path)]
    except KeyError:
        text = "no such file in memory; to load one from disk, set backing_store=True"
        raise FileNotFoundError(errno.ENOENT, text, path) from None


def _require_no_writer(image: _Image, path: str) -> None:
    if image.writers:
        raise BlockingIOError(errno.EAGAIN, "another writer has this file open", path)


class MemoryHandle(vfd.kit.SievedHandle):
    def __init__(
        self, request: vfd.OpenRequest, tuning: vfd.kit.Tuning | None, image: _Image
    ) -> None:
        # The driver itself keeps a second writer out, and no file system is involved.
        super().__init__(replace(request, path="", locked=request.locking), tuning)
        self._writes = request.mode != "r"
        self.image = image
        image.writers += self._writes

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, _PAGE)
        count = max(0, min(len(buffer), _PAGE - offset, self.image.size - addr))
        buffer[:count] = memoryview(self.image.pages.get(number, _ZEROS))[offset : offset + count]
        return count

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, _PAGE)
        count = min(len(data), _PAGE - offset)
        if number not in self.image.pages:
            self.image.pages[number] = bytearray(_PAGE)
        memoryview(self.image.pages[number])[offset : offset + count] = data[:count]
        self.image.size, self.image.tag = max(self.image.size, addr + count), None
        return count

    def content_tag(self) -> str | None:
        tag = self.image.tag = self.image.tag or secrets.token_hex(8)
        return tag

    def size(self) -> int:
        return self.image.size

    def truncate(self, size: int) -> None:
        last, offset = divmod(size, _PAGE)
        self.image.pages = {n: page for n, page in self.image.pages.items() if n <= last}
        if last in self.image.pages:
            self.image.pages[last][offset:] = _ZEROS[offset:]
        self.image.size, self.image.tag = size, None

    def close(self) -> None:
        self.image.writers -= self._writes


class BackedHandle(MemoryHandle):
    """Takes a page from the file when it is first used, and writes it back at a flush or close."""

    def __init__(self, request: vfd.OpenRequest, tuning: vfd.kit.Tuning | None) -> None:
        self._disk = vfd.get_driver("posix").open(request)
        super().__init__(request, tuning, _Image(size=self._disk.size()))
        self._kept = self.image.size  # How much of the file on disk is still part of this one.
        self._dirty: set[int] = set()

    def content_tag(self) -> str | None:
        return None  # The file on disk has a stamp.

    def _load(self, number: int, context: vfd.Context) -> None:
        if number not in self.image.pages and (count := self._kept - number * _PAGE) > 0:
            page = bytearray(_PAGE)
            self._disk.read_fully(number * _PAGE, memoryview(page)[:count], context)
            self.image.pages[number] = page

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        self._load(addr // _PAGE, context)
        return super().read(addr, buffer, context)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        self._load(addr // _PAGE, context)
        self._dirty.add(addr // _PAGE)
        return super().write(addr, data, context)

    def truncate(self, size: int) -> None:
        super().truncate(size)
        self._kept = min(self._kept, size)
        self._dirty &= self.image.pages.keys()

    def flush(self, sync: bool) -> None:
        self._disk.truncate(self._kept)
        for number in sorted(self._dirty):
            page = memoryview(self.image.pages[number])[: self.image.size - number * _PAGE]
            self._disk.write_fully(number * _PAGE, page, vfd.Context())
        self._disk.truncate(self.image.size)
        self._disk.flush(sync)
        self._kept, self._dirty = self.image.size, set()

    def close(self) -> None:
        try:
            if self._writes:
                self.flush(sync=False)
        finally:
            self._disk.close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [MemoryDriver]
