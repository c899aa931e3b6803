"""The thresholds of `vfd.h5`, which change speed and memory, and never a result."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import NamedTuple

import vfd
import vfd.kit

VARIABLE = "VFD_H5_TUNING"


class Settings(NamedTuple):
    """docs/performance.md explains each."""

    threads: int = 0
    cache_bytes: int = 32 << 20
    small_bytes: int = 16 << 10
    ahead_bytes: int = 1 << 20
    behind_bytes: int = 4 << 20
    idle_datasets: int = 64
    known_chunks: int = 1 << 16
    chunks_at_once: int = 1 << 12
    job_bytes: int = 1 << 20
    request_bytes: int = 4 << 20
    remote_request_bytes: int = 16 << 20
    large_chunk_bytes: int = 16 << 20
    part_bytes: int = 16 << 20
    few_pieces: int = 24
    # For a collective block.
    spool_bytes: int = 26 << 20
    round_bytes: int = 12 << 20
    meeting_ms: int = 20
    meeting_bytes_per_ms: int = 1 << 20


def current() -> Settings:
    return _parsed(os.environ.get(VARIABLE, ""))


@lru_cache(8)
def _parsed(text: str) -> Settings:
    given = {}
    for setting in filter(None, map(str.strip, text.split(","))):
        name, _, value = (part.strip() for part in setting.partition("="))
        if (name := name.lower().replace("-", "_")) not in Settings._fields:
            raise vfd.OptionError(f"{VARIABLE} has no {name!r}; use {', '.join(Settings._fields)}")
        try:
            given[name] = vfd.kit.Tuning(f"max_gap={value}").max_gap  # It reads sizes, such as 4M.
        except vfd.OptionError:
            raise vfd.OptionError(f"{VARIABLE}: {name}={value} is not a count or a size") from None
        if not given[name] and name not in ("threads", "cache_bytes", "spool_bytes", "few_pieces"):
            raise vfd.OptionError(f"{VARIABLE}: {name} must be above 0")
    return Settings(**given)
