"""Which driver a stored file belongs to."""

import warnings
from collections.abc import Iterable

from vfd._driver.driver import Driver
from vfd._driver.registry import claimants
from vfd._errors import OptionError


def owner(path: str, named: Driver | None = None) -> Driver | None:
    """The driver that recognises `path`, if one does."""
    claims = [driver for driver in claimants(named) if _recognises(driver, path)]
    if named is not None and named in claims:
        return named
    if len(claims) > 1:
        raise OptionError(f"{path!r} is claimed by {_names(claims)}; name one with driver=")
    return claims[0] if claims else None


def refuse_foreign(path: str, named: Driver) -> None:
    """Keep a driver from taking another's stub for the data."""
    if named.local_path(path) == path and (other := owner(path, named)) not in (None, named):
        assert other is not None
        raise OptionError(
            f"{path!r} belongs to the {other.name} driver, and {named.name} would not see its "
            f"data; use driver={other.name!r}, or name no driver"
        )


def clear(path: str, named: Driver | None) -> None:
    """Remove the files that any driver keeps for `path`."""
    for driver in claimants(named):
        if type(driver).clear is not Driver.clear or _recognises(driver, path):
            driver.clear(path)


def _recognises(driver: Driver, path: str) -> bool:
    """One plugin that chokes on a file must not keep the others from it."""
    try:
        return driver.recognises(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return False
    except OSError:
        raise
    except Exception as error:
        text = f"the {driver.name} driver failed to look at {path!r}: {error!r}"
        warnings.warn(text, RuntimeWarning, stacklevel=2)
        return False


def _names(drivers: Iterable[Driver]) -> str:
    return " and ".join(driver.name for driver in drivers)
