"""Failures at a URL: passing ones are tried again, and none shows credentials.

The errors of the stores' libraries hold headers and whole URLs, so they are never let out, not
even as the cause of another.
"""

from __future__ import annotations

import errno
import http.client
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote

import vfd
from vfd.kit import redacted

T = TypeVar("T")

PAUSES = (0.1, 0.3, 0.9)

_BY_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_BY_CLASS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    TimeoutError: errno.ETIMEDOUT,
}
# aiohttp's, by name, since only some stores need that package.
_BROKEN = {"ClientOSError", "ClientPayloadError", "ServerDisconnectedError"}


class ChangedError(Exception):
    """The file is no longer the one that was opened."""


@dataclass(frozen=True, repr=False)
class Place:
    """A URL and its storage options. Every call to its store goes through `attempt`."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def error(self, code: int, text: str) -> OSError:
        kind = vfd.DamagedError if code == errno.ESTALE else OSError
        return kind(code, text, redacted(self.url))

    def attempt(
        self,
        doing: str,
        call: Callable[[], T],
        *,
        again: bool = True,
        keeping: tuple[type[Exception], ...] = (),
    ) -> T:
        """Return `call()`, or raise an `OSError`, or one of the classes in `keeping`."""
        pauses = list(PAUSES if again else ())
        while True:
            try:
                return call()
            except Exception as error:
                if not (pauses and _is_passing(error)):
                    failure = self._translated(doing, error, keeping)
                    break
            time.sleep(pauses.pop(0))
        raise failure  # Out here, it has no context.

    def _translated(
        self, doing: str, error: BaseException, keeping: tuple[type[Exception], ...]
    ) -> Exception:
        if isinstance(error, ChangedError):
            text = "it was replaced after it was opened; call refresh(), or open it again"
            return self.error(errno.ESTALE, text)
        for kind in keeping:
            if isinstance(error, kind):
                return kind(self._scrubbed(str(error)))
        error = _reason(error)
        status = status_of(error)
        codes = (code for kind, code in _BY_CLASS.items() if isinstance(error, kind))
        code = _BY_STATUS.get(status) or next(codes, getattr(error, "errno", None) or 0)
        if status:
            # The server's own words may repeat what it was sent.
            name = _s3_answer(error).get("Error", {}).get("Code")
            text = f"HTTP {status} {http.client.responses.get(status, '')}".strip()
            text += f" ({name})" if name and name.isalpha() else ""
        elif code == errno.ENOENT:
            text = os.strerror(errno.ENOENT)
        else:
            text = f"{type(error).__name__}: {self._scrubbed(str(error))}"
        return self.error(code if code in errno.errorcode else errno.EIO, f"{doing} failed: {text}")

    def _scrubbed(self, text: str) -> str:
        login, query = self.url.partition("://")[2].rpartition("@")[0], self.url.partition("?")[2]
        parts = [login, login.partition(":")[2], query]
        secrets = {*parts, *map(unquote, parts), *_strings(self.options)}
        secrets |= {repr(secret)[1:-1] for secret in secrets}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return redacted(text)


def _strings(value: object) -> Iterator[str]:
    """Every string among the options: which of them are secret differs from store to store."""
    if isinstance(value, bytes):
        yield value.decode(errors="replace")
    elif isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _reason(error: BaseException) -> BaseException:
    """fsspec's HTTP store calls every failure a missing file."""
    cause = error.__cause__
    masked = type(error) is FileNotFoundError and not isinstance(cause, KeyError)
    return cause if masked and cause else error


def _s3_answer(error: BaseException) -> dict[str, Any]:
    answer = getattr(error.__cause__ or error, "response", None)
    return answer if isinstance(answer, dict) else {}


def status_of(error: BaseException) -> int:
    """The HTTP status behind an error of aiohttp, s3fs, gcsfs or adlfs, or else 0."""
    found = [getattr(error, name, None) for name in ("status", "status_code")]
    found.append(_s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode"))
    found.append(vars(error).get("code"))
    return next((status for status in found if isinstance(status, int) and status >= 300), 0)


def _is_passing(error: BaseException) -> bool:
    error = _reason(error)
    if _s3_answer(error).get("ResponseMetadata", {}).get("RetryAttempts"):
        return False  # S3's client has tried again already, and the waits would multiply.
    if status := status_of(error):
        return status >= 500 or status in (408, 429)
    names = {kind.__name__ for kind in type(error).__mro__}
    broken = bool(names & _BROKEN) and "ClientSSLError" not in names
    return broken or isinstance(error, ConnectionError | TimeoutError)
