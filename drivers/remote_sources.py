"""Ranges of one version of a file at a URL. Each kind of store notices a new one in its own way."""

from __future__ import annotations

import asyncio
import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from .remote_errors import ChangedError, Place, status_of

Span = tuple[int, int]

# What the stores call a file's ETag, and then its time of modification.
_TAGS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "modify", "created")
_AT_ONCE = 64


def source_for(place: Place, store: Callable[[], Any], path: str) -> Source:
    """`store` returns the file system that this process may use."""
    if type(store()).__module__ == "fsspec.implementations.http":
        return _Web(place, store, path)
    return (_S3 if is_of(store(), "s3") else Source)(place, store, path)


def is_of(store: Any, protocol: str) -> bool:
    return protocol in ([store.protocol] if isinstance(store.protocol, str) else store.protocol)


class Source:
    """Any store. It cannot be given a condition, so the file is looked at again after reading."""

    def __init__(self, place: Place, store: Callable[[], Any], path: str) -> None:
        self._place, self._store, self._path = place, store, path
        self._info = place.attempt("opening it", self._look)
        if self._info.get("type") == "directory":
            raise place.error(errno.EISDIR, os.strerror(errno.EISDIR))
        if self._info["size"] is None:
            raise place.error(errno.ESPIPE, "the server does not tell its size; download it first")
        self.size, self.tag = int(self._info["size"]), _tag(self._info)

    def fetch(self, spans: list[Span]) -> list[bytes]:
        """The bytes of each span, or the whole file in its place if the store has no ranges."""
        found: dict[Span, bytes] = {}

        def fetch_the_rest() -> None:
            rest = [span for span in spans if span not in found]
            failure = None
            for (start, stop), answer in zip(rest, self._ranges(rest), strict=True):
                if isinstance(answer, BaseException):
                    failure = answer
                elif len(answer) in (stop - start, self.size):
                    found[start, stop] = answer
                else:
                    text = f"asked for {stop - start} bytes at {start}, but got {len(answer)}"
                    failure = ConnectionError(text)
            if failure:
                raise failure

        self._place.attempt("reading it", fetch_the_rest)
        return [found[span] for span in spans]

    def _look(self) -> dict[str, Any]:
        store = self._store()
        store.invalidate_cache(self._path)
        store.invalidate_cache(store._parent(self._path))  # noqa: SLF001
        return dict(store.info(self._path))

    def _ranges(self, spans: list[Span]) -> list[bytes | BaseException]:
        starts, stops = map(list, zip(*spans, strict=True))
        store = self._store()
        answers = store.cat_ranges([self._path] * len(spans), starts, stops, on_error="return")
        now = self._look()
        # A file in fsspec's memory may grow in place, like an ordinary one.
        if _tag(now) != self.tag or (now["size"] != self.size and not is_of(store, "memory")):
            raise ChangedError
        return list(answers)


def _tag(info: Mapping[str, Any]) -> str | None:
    return next((str(info[key]) for key in _TAGS if info.get(key)), None)


class _Conditional(Source):
    """A store whose every request names the version that it wants, at no further cost."""

    def _wait_for(self, function: Callable[[], Any]) -> Any:
        from fsspec.asyn import sync

        return sync(self._store().loop, function)

    def _ranges(self, spans: list[Span]) -> list[bytes | BaseException]:
        store = self._store()
        turns = asyncio.Semaphore(store.batch_size if (store.batch_size or 0) > 0 else _AT_ONCE)

        async def one(start: int, stop: int) -> bytes:
            async with turns:
                return await self._range(store, start, stop)

        async def every() -> list[bytes | BaseException]:
            return await asyncio.gather(*(one(*span) for span in spans), return_exceptions=True)

        answers: list[bytes | BaseException] = self._wait_for(every)
        for error in (answer for answer in answers if isinstance(answer, BaseException)):
            # 416 says that the file has become shorter.
            if isinstance(error, ChangedError) or status_of(error) in (412, 416):
                raise ChangedError
        return answers

    async def _range(self, store: Any, start: int, stop: int) -> bytes:
        raise NotImplementedError


class _S3(_Conditional):
    async def _range(self, store: Any, start: int, stop: int) -> bytes:
        bucket, key, version = store.split_path(self._path)
        etag = self._info.get("ETag")
        asked = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}", **store.req_kw}
        asked |= {
            name: value for name, value in [("IfMatch", etag), ("VersionId", version)] if value
        }
        answer = await store._call_s3("get_object", **asked)  # noqa: SLF001
        try:
            if _tag(answer) not in (None, self.tag):  # Some imitations of S3 ignore conditions.
                raise ChangedError
            try:
                return bytes(await answer["Body"].read())
            except Exception as error:
                raise ConnectionError("the answer broke off") from error
        finally:
            answer["Body"].close()


class _Web(_Conditional):
    """fsspec hides the headers of an answer, so the requests are made here, in its session."""

    async def _request(self, store: Any, method: str, headers: Mapping[str, str]) -> Any:
        options = {"allow_redirects": True} | store.kwargs
        # A compressed answer has other ranges, and another ETag.
        options["headers"] = {
            **options.get("headers", {}),
            "Accept-Encoding": "identity",
            **headers,
        }
        session = await store.set_session()
        return await getattr(session, method)(store.encode_url(self._path), **options)

    def _look(self) -> dict[str, Any]:
        store = self._store()

        async def ask(method: str) -> dict[str, Any]:
            async with await self._request(store, method, {}) as answer:
                answer.raise_for_status()
                plain = answer.headers.get("Content-Encoding", "") in ("", "identity")
                size = _extent(answer.headers)[1] or (answer.content_length if plain else None)
                return {"size": size, **_validators(answer.headers)}

        async def look() -> dict[str, Any]:
            try:
                info = await ask("head")
            except Exception:  # A presigned URL, for one, allows only GET.
                return await ask("get")
            return info if info["size"] is not None else await ask("get")

        return dict(self._wait_for(look))

    async def _range(self, store: Any, start: int, stop: int) -> bytes:
        headers = {"Range": f"bytes={start}-{stop - 1}"}
        if _is_strong(self._info):
            headers["If-Match"] = self._info["ETag"]
        elif "LastModified" in self._info:
            headers["If-Unmodified-Since"] = self._info["LastModified"]
        async with await self._request(store, "get", headers) as answer:
            answer.raise_for_status()
            self._require_same(_validators(answer.headers))
            first, size = _extent(answer.headers)
            if answer.status == 200 and first is None and answer.content_length != stop - start:
                size = answer.content_length
            if size not in (None, self.size):
                raise ChangedError
            data = bytes(await answer.read())
            if first not in (None, start) and len(data) != self.size:
                raise ConnectionError(f"asked for the bytes at {start}, but got those at {first}")
            return data

    def _require_same(self, validators: Mapping[str, str]) -> None:
        """Servers ignore conditions, and a weak ETag cannot be one."""
        # Mirrors of one file may differ in their times.
        for key in ["ETag"] if _is_strong(validators) else validators:
            # What the server did not tell at opening is taken from its first answer.
            known = self._info.setdefault(key, validators[key])
            if known.removeprefix("W/") != validators[key].removeprefix("W/"):
                raise ChangedError


def _validators(headers: Mapping[str, str]) -> dict[str, str]:
    names = [name for name in ("ETag", "Last-Modified") if headers.get(name)]
    return {name.replace("-", ""): headers[name] for name in names}


def _is_strong(validators: Mapping[str, str]) -> bool:
    """Only a quoted ETag with no W/ can meet If-Match."""
    return validators.get("ETag", "").startswith('"')


def _extent(headers: Mapping[str, str]) -> tuple[int | None, int | None]:
    """Where a partial answer starts, and the size of the whole file."""
    found = re.match(r"bytes (\d+)-\d+/(\d+)?", headers.get("Content-Range", ""))
    return (int(found[1]), int(found[2]) if found[2] else None) if found else (None, None)
