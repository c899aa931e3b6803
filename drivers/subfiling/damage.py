"""Whether the subfiles that were found are the whole of their set."""

from collections.abc import Sequence
from typing import NamedTuple

from .config import Config, damaged
from .stub import Stub


class Survey(NamedTuple):
    size: int
    mark: int


def promised_size(stub: Stub, config: Config) -> int:
    """What the set holds at least. HDF5 rewrites the stub, and leaves our keys out of date."""
    return (config.size or 0) if stub.size is None else stub.size


def check(stub: Stub, config: Config, found: Sequence[Survey]) -> None:
    geometry, promised = config.geometry, promised_size(stub, config)
    reaches = [geometry.reach(index, survey.size) for index, survey in enumerate(found)]
    size = max(reaches)

    def require(total: int, hint: str) -> None:
        for index, survey in enumerate(found):
            if survey.size < (share := geometry.share(total, index)):
                text = f"the subfile has {survey.size} bytes, but should have {share}{hint}"
                raise damaged(text, config.subfile(index))

    require(promised, "; it was cut short")
    if config.size is not None and config.marks is None and stub.size is None:
        return  # Its writer is alive or was killed: past what it flushed, any sizes may be.
    if promised and any(s.size != geometry.share(size, i) for i, s in enumerate(found)):
        text = "the subfile is too long to fit the others; it may be from another set"
        raise damaged(text, config.subfile(reaches.index(size)))
    require(size, f" to go with {config.subfile(reaches.index(size))!r}")
    if config.marks and stub.config and size == promised:
        for index, (survey, mark) in enumerate(zip(found, config.marks, strict=True)):
            if survey.mark != mark:
                text = "the subfile is not the one that was written; it may be from another set"
                raise damaged(text, config.subfile(index))
