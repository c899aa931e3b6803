"""One flat address space for file formats, with plugin drivers that decide where the bytes live."""

from importlib import import_module as _import_module

from vfd._driver.codec import Codec
from vfd._driver.driver import Access, Capabilities, Driver, OpenRequest
from vfd._driver.forwarding import Call, Operation, WrapperHandle
from vfd._driver.handle import Context, Handle
from vfd._driver.registry import available_drivers, get_codec, get_driver, hookimpl, register
from vfd._driver.wrapper import Wrapper
from vfd._errors import (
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
from vfd._file.file import File
from vfd._file.lending.loan import Loan, Space
from vfd._file.lending.reports import Report
from vfd._file.opening import access, delete, open, recover
from vfd._ranks.mpi import load_mpi
from vfd._ranks.owned import in_rank_order, together
from vfd._ranks.team import Team
from vfd._request.kinds import MemType, Transfer
from vfd._request.part import Part
from vfd._request.pieces import Pieces
from vfd._request.selection import Selection
from vfd._request.strided import Strided
from vfd._request.vector import MAX_ADDRESS, Vector

__all__ = [
    "MAX_ADDRESS",
    "Access", "AddressError", "Call", "Capabilities", "Codec", "Context", "DamagedError", "Driver",
    "DriverNotFoundError", "Error", "File", "Handle", "Loan", "MemType", "MismatchError",
    "OpenRequest", "Operation", "OptionError", "OverlapError", "Part", "Pieces", "RankError",
    "Report", "Selection", "SelectionError", "Space", "Strided", "Team", "Transfer", "Vector",
    "Wrapper", "WrapperHandle",
    "access", "available_drivers", "delete", "get_codec", "get_driver", "hookimpl", "in_rank_order",
    "load_mpi", "open", "recover", "register", "together",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Load `vfd.h5` and the like on first use, so that plain use never imports h5py."""
    if name in ("h5", "kit", "npy", "testing"):
        return _import_module(f".{name}", __name__)
    if name == "__version__":
        return _import_module("importlib.metadata").version("pyvfd")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
