"""Whether the subfiles that were found are the whole of their set."""

from collections.abc import Sequence
from typing import NamedTuple

from .config import Config, damaged
from .stub import Kind, Stub


class Survey(NamedTuple):
    path: str
    size: int
    checksum: int  # Of the subfile's two ends.


def promised_size(stub: Stub, config: Config) -> int:
    """What the set holds at least. HDF5 rewrites the stub, and leaves our keys out of date."""
    return (config.size or 0) if stub.size is None else stub.size


def check(stub: Stub, config: Config, found: Sequence[Survey]) -> None:
    geometry, promised = config.geometry, promised_size(stub, config)
    if stub.stripe_size not in (None, geometry.stripe_size):
        text = f"the config has stripe_size={geometry.stripe_size}, but the stub {stub.stripe_size}"
        raise damaged(text, config.path)
    reaches = [geometry.reach(index, survey.size) for index, survey in enumerate(found)]
    size = max(reaches)
    longest = found[reaches.index(size)].path

    def require(total: int, hint: str) -> None:
        for index, survey in enumerate(found):
            if survey.size < (share := geometry.share(total, index)):
                text = f"the subfile has {survey.size} bytes, but should have {share}{hint}"
                raise damaged(text, survey.path)

    require(promised, "; it was cut short, or the config was changed")
    if config.is_open and stub.size is None:
        # The set was not closed. Only the flushed size is promised, so skip the checks that
        # compare subfiles.
        return
    if promised and any(s.size != geometry.share(size, i) for i, s in enumerate(found)):
        text = "the subfile is too long to fit the others; it may be from another set"
        raise damaged(text, longest)
    require(size, f" to go with {longest!r}")
    if config.checksums and stub.kind is Kind.OURS and size == promised:
        for survey, checksum in zip(found, config.checksums, strict=True):
            if survey.checksum != checksum:
                text = "the subfile is not the one that was written; it may be from another set"
                raise damaged(text, survey.path)
