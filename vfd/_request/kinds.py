"""The labels that an I/O call carries."""

from enum import IntEnum, StrEnum


class Transfer(StrEnum):
    """Who takes part in a call, and whether their requests may be merged.

    INDEPENDENT is one rank alone. With COLLECTIVE all ranks call, and the driver may merge their
    requests. With COLLECTIVE_INDIVIDUAL all ranks call, and each moves its own bytes.
    """

    INDEPENDENT = "independent"
    COLLECTIVE = "collective"
    COLLECTIVE_INDIVIDUAL = "collective_individual"


class MemType(IntEnum):
    """A hint to the driver of what the bytes are. It never changes them.

    The names and values are HDF5's: SUPER is the superblock, BTREE an index, DRAW raw data,
    GHEAP and LHEAP the global and local heaps, and OHDR an object header.
    """

    DEFAULT = 0
    SUPER = 1
    BTREE = 2
    DRAW = 3
    GHEAP = 4
    LHEAP = 5
    OHDR = 6
