"""The errors of the framework. Each is also the built-in that a caller would expect."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that vfd defines. Failures of the storage are plain `OSError`."""


class AddressError(Error, ValueError):
    """A request lies below address 0, or past the end of the allocated addresses."""


class OverlapError(Error, ValueError):
    """Two pieces of one request would land on the same byte."""


class OptionError(Error, ValueError):
    """An option is unknown, has a bad value, or does not suit the driver."""


class SelectionError(Error, IndexError):
    """A selection does not fit its extent, or its array."""


class MismatchError(Error, RuntimeError):
    """Ranks that had to make the same call, or give the same value, did not."""


class RankError(Error, RuntimeError):
    """Another rank left the file's `with` block by an exception, so the file is closed."""


class DamagedError(Error, OSError):
    """What is stored is incomplete or contradicts itself, or changed under a reader."""


class DriverNotFoundError(Error, LookupError):
    """No single usable driver has that name."""


@contextmanager
def logged(doing: str) -> Iterator[None]:
    """Swallow an error that must not hide an earlier one, and leave a trace of it in the log."""
    try:
        yield
    except Exception:
        logging.getLogger("vfd").info("ignored an error while %s", doing, exc_info=True)
