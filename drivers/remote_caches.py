"""Opening a URL behind one of fsspec's caches, which serve a file only through a file object."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .remote_errors import Place
from .remote_sources import Source, source_for


class Cached:
    """A whole local copy cannot change. A partial one is filled from one version only.

    fsspec does not know which version its blocks are of, so a label beside the copy has the tag.
    """

    def __init__(self, place: Place, store: Callable[[], Any], path: str) -> None:
        self._place, self._store, self._path = place, store, path
        self._copy = Path(store().storage[-1], store().hash_name(path))
        self._label = Path(f"{self._copy}.vfd-tag")
        self._source: Source | None = None
        # Set if the copy is partial and of another version, which must then be read without it.
        self.instead: Source | None = None

    def tag(self) -> str | None:
        return (self._label.read_text() or None) if self._label.exists() else None

    def open(self) -> Any:
        """A file object for this process."""
        stream = self._place.attempt("opening it", self._open)
        if hasattr(getattr(stream, "cache", None), "blocks"):
            source = self._source or source_for(self._place, lambda: self._store().fs, self._path)
            self._source = source
            if not (stream.cache.blocks or self._label.exists()):
                self._label.write_text(source.tag or "")
            if (stream.size, self.tag()) != (source.size, source.tag):
                self.instead = source
            _fill_from(source, stream.cache)
        return stream

    def _open(self) -> Any:
        store, was_there = self._store(), self._copy.exists()
        if not was_there and self._label.exists():
            self._label.unlink(missing_ok=True)
        try:
            return store.open(self._path, "rb")
        except BaseException as error:
            if not was_there:
                with suppress(OSError):  # fsspec would take half a download for the file.
                    self._copy.unlink()
            if type(error) is not FileNotFoundError or error.__cause__:
                raise
        # The caches call every failure a missing file, so ask the store itself.
        store.fs.info(self._path)
        raise ConnectionError("the store has the file, but did not send it")


def _fill_from(source: Source, cache: Any) -> None:
    """Make a block cache fetch through `source`, with its conditions and its retries."""
    read = cache._fetch  # noqa: SLF001

    def fetch(start: int, stop: int) -> bytes:
        data = source.fetch([(start, stop)])[0] if start < stop else b""
        return data[start:stop] if len(data) == source.size else data

    def read_or_forget(start: int, stop: int) -> Any:
        had = set(cache.blocks)
        try:
            return read(start, stop)
        except BaseException:
            # fsspec counts a block as cached before it has come, and would then serve zeros.
            cache.blocks.intersection_update(had)
            raise

    cache.fetcher, cache.multi_fetcher, cache._fetch = fetch, None, read_or_forget  # noqa: SLF001
