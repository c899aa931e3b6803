"""What the independent writers of a file are given."""

from __future__ import annotations

from contextlib import AbstractContextManager

import h5py

import vfd

from .array import Layout, SharedArray
from .task import Format, own_group


class Shared:
    """The value of `with file.share(...)`. It can be pickled, and any number may use it at once."""

    def __init__(self, loan: vfd.Loan, form: Format, layouts: dict[bytes, Layout]) -> None:
        self._loan, self._form, self._layouts = loan, form, layouts

    def create_group(
        self, name: str | bytes, track_order: bool | None = None
    ) -> AbstractContextManager[h5py.Group]:
        """A `with` block that gives a new group, which is this writer's alone.

        If the block ends cleanly, the group is in the file once the share has ended. Missing
        parents are made. If it raises, or the process is killed, nothing of the group appears.
        """
        if not (parts := parts_of(name)):
            raise ValueError(f"{name!r} is not the path of a new group")
        return own_group(self._loan, self._form, parts, track_order)

    def __getitem__(self, name: str | bytes) -> SharedArray:
        """One of the datasets that `share` was given, by its path."""
        if (layout := self._layouts.get(b"/".join(parts_of(name)))) is None:
            shared = ", ".join(path.decode(errors="replace") for path in self._layouts) or "none"
            raise KeyError(f"{name!r} was not given to share(); its datasets are: {shared}")
        return SharedArray(self._loan, layout)


def parts_of(name: str | bytes) -> list[bytes]:
    if not isinstance(name, str | bytes):
        raise TypeError(f"a name must be str or bytes, not {type(name).__name__}")
    path = name.encode() if isinstance(name, str) else name
    if b"\0" in path:
        raise ValueError(f"the name {name!r} has a null character")
    return [part for part in path.split(b"/") if part not in (b"", b".")]
