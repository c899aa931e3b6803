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
    """Make a driver known by its name in this process. Works as a class decorator."""
    _add(_drivers(), driver_class)
    return driver_class


def available_drivers() -> list[str]:
    """The names of all drivers."""
    return sorted(_drivers())


def get_driver(name: str, /, **options: object) -> Driver:
    """A driver with options set. Text such as "4MiB" or "true" is converted."""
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


def claimants(named: Driver | None) -> list[Driver]:
    """The drivers that may recognise a file. The one that was named comes with its options."""
    found = [] if named is None else [named]
    for kind in (kind for kinds in _drivers().values() for kind in kinds):
        looks = kind.recognises is not Driver.recognises or kind.clear is not Driver.clear
        if looks and not isinstance(named, kind):
            try:
                found.append(kind())
            except Exception as error:
                text = f"the {kind.name} driver cannot be asked about files: {error!r}"
                warnings.warn(text, RuntimeWarning, stacklevel=2)
    return found
