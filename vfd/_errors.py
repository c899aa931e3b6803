"""The errors of the framework. Each is also the built-in that a caller would expect."""


class Error(Exception):
    """The base of every error that vfd defines."""


class AddressError(Error, ValueError):
    """A request lies outside the allocated addresses."""


class OverlapError(Error, ValueError):
    """Two pieces of one request would land on the same byte."""


class OptionError(Error, ValueError):
    """An option is unknown, has a bad value, or does not suit the driver."""


class SelectionError(Error, IndexError):
    """A selection does not fit its extent, or its array."""


class MismatchError(Error, RuntimeError):
    """Ranks that had to do the same thing did not."""


class RankError(Error, RuntimeError):
    """Another rank left the file by an exception."""


class DamagedError(Error, OSError):
    """What is stored is incomplete or contradicts itself."""


class DriverNotFoundError(Error, LookupError):
    """No single usable driver has that name."""
