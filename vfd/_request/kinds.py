"""The labels that an I/O call carries."""

from enum import IntEnum, StrEnum


class Transfer(StrEnum):
    """Who takes part in a call, and whether their requests may be merged."""

    INDEPENDENT = "independent"
    COLLECTIVE = "collective"
    COLLECTIVE_INDIVIDUAL = "collective_individual"


class MemType(IntEnum):
    """What the bytes are, with HDF5's values. A hint: it never changes them."""

    DEFAULT = 0
    SUPER = 1
    BTREE = 2
    DRAW = 3
    GHEAP = 4
    LHEAP = 5
    OHDR = 6
