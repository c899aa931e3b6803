"""The notes of the writers' reports. The owner reads them as it would any other input."""

from __future__ import annotations

import errno
import struct
from typing import NamedTuple

import numpy as np

import vfd

from .._bridge.types import Integers

_GROUP, _PIECES = b"G", b"P"
_GROUP_HEAD, _PIECES_HEAD = struct.Struct("<cQ?"), struct.Struct("<cII")

# The columns of a piece. Its chunk's corner follows, and then its starts, stops and steps in there.
KIND, MASK, PLACE, SIZE, CORNER = range(5)
# The kinds: a whole chunk as it is stored, in the file or attached; or some attached cells.
IN_THE_FILE, ATTACHED, PATCH = range(3)


class GroupNote(NamedTuple):
    path: bytes
    address: int
    lacks_space: bool  # Whether it has a dataset that ranks could not write yet.

    def encoded(self) -> bytes:
        return _GROUP_HEAD.pack(_GROUP, self.address, self.lacks_space) + self.path


class PiecesNote(NamedTuple):
    """One assignment, with a row for each chunk that it touches."""

    dataset: int  # Its place among those that are shared.
    pieces: Integers

    def encoded(self) -> bytes:
        head = _PIECES_HEAD.pack(_PIECES, self.dataset, self.pieces.shape[1])
        return head + self.pieces.astype("<i8").tobytes()


def decoded(note: bytes) -> GroupNote | PiecesNote:
    try:
        if note[:1] == _GROUP:
            return GroupNote(note[_GROUP_HEAD.size :], *_GROUP_HEAD.unpack_from(note)[1:])
        _, dataset, columns = _PIECES_HEAD.unpack_from(note)
        return PiecesNote(
            dataset, np.frombuffer(note, "<i8", offset=_PIECES_HEAD.size).reshape(-1, columns)
        )
    except (struct.error, ValueError):
        raise unsound() from None


def unsound() -> vfd.DamagedError:
    return vfd.DamagedError(errno.EIO, "a writer's report makes no sense, and was left out")
