"""Finding drivers: every plugin under the entry point group `vfd`, and registered classes."""

from __future__ import annotations

import warnings
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

import pluggy

from vfd._driver.driver import Driver
from vfd._driver.options import converted, suggestion
from vfd._errors import DriverNotFoundError, OptionError

D = TypeVar("D", bound=type[Driver])

hookimpl = pluggy.HookimplMarker("vfd")


class _Hooks:
    @staticmethod
    @pluggy.HookspecMarker("vfd")
    def vfd_drivers() -> list[type[Driver]]:
        """The driver classes that a plugin brings."""
        return []


@cache
def _drivers() -> dict[str, list[type[Driver]]]:
    found: dict[str, list[type[Driver]]] = {}
    for entry in entry_points(group="vfd"):
        # One manager each, since a hook call would stop at the first plugin that raises.
        manager = pluggy.PluginManager("vfd")
        manager.add_hookspecs(_Hooks)
        try:
            manager.register(entry.load())
            answers = manager.hook.vfd_drivers()
            if not answers:
                raise TypeError("it has no vfd_drivers function marked with @vfd.hookimpl")
            for kind in answers[0]:
                _add(found, kind)
        except Exception as error:
            text = f"the vfd plugin {entry.name!r} ({entry.value}) is broken: {error!r}"
            warnings.warn(text, RuntimeWarning, stacklevel=2)
    return found


def _add(found: dict[str, list[type[Driver]]], kind: type[Driver]) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Driver)):
        raise TypeError(f"{kind!r} is not a subclass of vfd.Driver")
    if not isinstance(getattr(kind, "name", None), str):
        raise TypeError(f"{kind.__qualname__} needs a class variable `name`")
    rivals = found.setdefault(kind.name.lower(), [])
    # A class that is defined again, as in a notebook, replaces itself.
    rivals[:] = [*(rival for rival in rivals if _origin(rival) != _origin(kind)), kind]


def _origin(kind: type[Driver]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def register(driver_class: D) -> D:
    """Make a driver known by its name in this process. It works as a class decorator.

    Parameters
    ----------
    driver_class : subclass of Driver
        It is returned unchanged.

    Raises
    ------
    TypeError
        If it is not such a class, or has no `name`.
    """
    _add(_drivers(), driver_class)
    return driver_class


def available_drivers() -> list[str]:
    """Return the sorted names of all drivers: built in, installed and registered."""
    return sorted(_drivers())


def get_driver(name: str, /, **options: object) -> Driver:
    """Return a driver with options set, to pass as `driver=`.

    Parameters
    ----------
    name : str
        One of `available_drivers()`.
    **options
        The driver's options. Text such as "4MiB", "1e6" or "true" is converted.

    Raises
    ------
    DriverNotFoundError
        If no driver has that name, or two have.
    OptionError
        If an option is unknown or has a bad value.

    Examples
    --------
    >>> vfd.get_driver("subfiling", stripe_size="4MiB").stripe_size
    4194304
    """
    kind = driver_class(name)
    values = converted(kind, options)
    try:
        return kind(**values)
    except TypeError as error:
        raise OptionError(f"cannot set up the {kind.name} driver: {error}") from error


def driver_class(name: str) -> type[Driver]:
    if not isinstance(name, str):
        raise TypeError(f"a driver is a name or a vfd.Driver object, not {name!r}")
    key = name.strip().lower()
    kinds = _drivers().get(key)
    if not kinds:
        raise DriverNotFoundError(f"there is no driver {name!r}; {suggestion(key, _drivers())}")
    if len(kinds) > 1:
        raise DriverNotFoundError(
            f"two plugins are named {name!r}: {' and '.join(map(_origin, kinds))}; uninstall one"
        )
    return kinds[0]


def driver_classes() -> list[type[Driver]]:
    return [kind for kinds in _drivers().values() for kind in kinds]


def named(driver: Driver | str | None) -> Driver | None:
    """What a `driver=` argument stands for."""
    return driver if driver is None or isinstance(driver, Driver) else get_driver(driver)
