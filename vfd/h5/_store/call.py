"""What HDF5's callbacks must know of the call that they serve, and cannot be given as arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import vfd

from .readahead import ExpectedChunks


class Writes(Enum):
    """What the raw data is that HDF5 writes. In one process it all goes to the file."""

    HELD = auto()  # It is replicated, and stays in the overlay until the next commit.
    REPLICATED = auto()  # It is compared, and written by rank 0, before the call ends.
    ZEROS = auto()  # The same, and known to be zeros.
    OWN = auto()  # It is this process's own: written at once, or queued in a collective block.
    LOW_LEVEL = auto()  # It comes from a call that bypassed our classes.


class Call(NamedTuple):
    """Only `Store.during` sets one."""

    writes: Writes = Writes.LOW_LEVEL
    expected: ExpectedChunks | None = None
    # Narrows a rank's own write to the bytes of some fields.
    narrow: Callable[[Sequence[vfd.Pieces]], Sequence[vfd.Pieces]] | None = None
    may_wait: bool = True  # False for a dataset that no open collective block covers.
    # The address and size of a chunk that another process has written, and HDF5 is to list.
    written: tuple[int, int] | None = None
    holds_below: int = 0  # Metadata before this address stays in the overlay.
    is_copying: bool = False  # A copy may read other files.
