"""Which drivers a stored file belongs to, and removing what they keep for it.

A file has at most one *owner*, the core driver that recognises it. Wrappers may claim it too. The
files that a wrapper lists, and its inner driver does not, are its *side files*.
"""

import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from vfd._driver.driver import Driver
from vfd._driver.registry import driver_classes
from vfd._driver.wrapper import Wrapper, chain, core_of, inner_of, local_file
from vfd._errors import OptionError, logged
from vfd._ranks.team import Team

Sweeper: TypeAlias = Callable[[Team], None]


def claims(path: str, named: Driver | None = None) -> list[Driver]:
    """The drivers that recognise `path`. Those in the chain `named` are asked as they are."""
    return [driver for driver in _candidates(named) if _recognises(driver, path)]


def missing_layers(path: str, named: Driver | None) -> list[str]:
    """The names of the drivers to put under `named` so that it can read `path`, outermost first.

    Raises if `named` has no room for them, as it would take a stub or coded bytes for the data.
    """
    core = core_of(named)
    if named is not None and core is not None and local_file(named, path) != path:
        return []
    given, found = chain(named), claims(path, named)
    wrappers = [d for d in found if isinstance(d, Wrapper) and d not in given]
    owners = [] if core in found else [d for d in found if not isinstance(d, Wrapper)]
    for rivals in wrappers, owners:
        if len(rivals) > 1:
            raise OptionError(f"{path!r} is claimed by {_names(rivals)}; name one with driver=")
    missing = wrappers + owners
    if missing and core is not None:
        raise OptionError(
            f"{path!r} belongs to the {missing[0].name} driver, and {core.name} would not see its "
            f"data; use driver={missing[0].name!r}, or name no driver"
        )
    return [driver.name for driver in missing]


def side_files(wrapper: Wrapper, path: str) -> list[str]:
    """Those that exist."""
    if core_of(wrapper) is None or local_file(wrapper, path) == path:
        wrapper = replace(wrapper, inner="posix")  # It can list even a damaged file.
    theirs = {path, *inner_of(wrapper).files(path)}
    return [file for file in wrapper.files(path) if file not in theirs and os.path.lexists(file)]


def companions(driver: Driver, path: str) -> list[str]:
    """The files other than `path` that one driver keeps for it."""
    if isinstance(driver, Wrapper):
        return side_files(driver, path)
    return [file for file in driver.files(path) if file != path]


def sweepers(drivers: Iterable[Driver], path: str) -> list[Sweeper]:
    """Ask while the files are still there. A damaged file must not keep its replacement out."""
    found = []
    for driver in drivers:
        with logged(f"asking {driver.name} how to remove {path!r} from other nodes"):
            found.append(driver.sweeper(path))
    return [sweeper for sweeper in found if sweeper is not None]


def clear(path: str, named: Driver | None, *, only_named: bool = False) -> list[Sweeper]:
    """Remove the files that any driver keeps for `path`. Returns what is left for all ranks."""
    candidates = chain(named) if only_named else _candidates(named)
    owners = [driver for driver in candidates if _recognises(driver, path)]
    found = sweepers(owners, path)
    sides = [file for d in owners if isinstance(d, Wrapper) for file in side_files(d, path)]
    for driver in candidates:
        if driver in owners or _has_its_own_clear(type(driver)):
            driver.clear(path)
    remove(sides)
    return found


def remove(files: list[str]) -> None:
    """Remove those that exist, the last first."""
    for file in reversed(files):
        with suppress(FileNotFoundError):
            os.unlink(file)


def _candidates(named: Driver | None) -> list[Driver]:
    """The drivers that may know of a file, with wrappers first."""
    given = chain(named)
    found = list(given)
    for kind in filter(_looks_at_files, driver_classes()):
        if not any(isinstance(driver, kind) for driver in given):
            try:
                found.append(kind())
            except Exception as error:
                text = f"the {kind.name} driver cannot be asked about files: {error!r}"
                warnings.warn(text, RuntimeWarning, stacklevel=2)
    return sorted(found, key=lambda driver: not isinstance(driver, Wrapper))


@cache
def _looks_at_files(kind: type[Driver]) -> bool:
    return kind.recognises is not Driver.recognises or _has_its_own_clear(kind)


def _has_its_own_clear(kind: type[Driver]) -> bool:
    return kind.clear not in (Driver.clear, Wrapper.clear)


def _recognises(driver: Driver, path: str) -> bool:
    """One plugin that chokes on a file must not keep the others from it."""
    # Ask twice: after a passing I/O error, a "no" would have a stub read as if it were the data.
    for _ in range(2):
        try:
            return driver.recognises(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            return False
        except (Exception, SystemExit) as error:
            text = f"the {driver.name} driver failed to look at {path!r}: {error!r}"
    warnings.warn(text, RuntimeWarning, stacklevel=2)
    return False


def _names(drivers: Iterable[Driver]) -> str:
    return " and ".join(driver.name for driver in drivers)
