"""One flat address space for file formats, with plugin drivers that decide where the bytes live."""

from importlib import import_module as _import_module

from ._driver import Access, Capabilities, Driver, OpenRequest
from ._errors import (
    AddressError,
    DamagedError,
    DriverNotFoundError,
    Error,
    MismatchError,
    OptionError,
    OverlapError,
    RankError,
    SelectionError,
)
from ._file import File
from ._handle import Context, Handle
from ._kinds import MemType, Transfer
from ._mpi import load_mpi
from ._opening import access, delete, open
from ._part import Part
from ._pieces import Pieces
from ._registry import available_drivers, get_driver, hookimpl, register
from ._selection import Selection
from ._strided import Strided
from ._team import Team, in_rank_order, together
from ._vector import Vector
from ._wrapper import Call, Wrapper, WrapperHandle

__all__ = [
    "Access", "AddressError", "Call", "Capabilities", "Context", "DamagedError", "Driver",
    "DriverNotFoundError", "Error", "File", "Handle", "MemType", "MismatchError", "OpenRequest",
    "OptionError", "OverlapError", "Part", "Pieces", "RankError", "Selection", "SelectionError",
    "Strided", "Team", "Transfer", "Vector", "Wrapper", "WrapperHandle", "access",
    "available_drivers", "delete", "get_driver", "hookimpl", "in_rank_order", "load_mpi", "open",
    "register", "together",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Load `vfd.h5` and the like on first use, so that plain use never imports h5py."""
    if name in ("h5", "npy", "testing"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
