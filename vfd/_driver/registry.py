"""Finding drivers and codecs: the plugins in the entry point group `vfd`, and registered ones."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, entry_points
from itertools import chain
from typing import TypeVar

import pluggy

from vfd._driver.codec import Codec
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

    @staticmethod
    @pluggy.HookspecMarker("vfd")
    def vfd_codecs() -> list[type[Codec]]:
        """The codec classes that a plugin brings."""
        return []


@contextmanager
def _tolerating(entry: EntryPoint) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        text = f"the vfd plugin {entry.name!r} ({entry.value}) is broken: {error!r}"
        warnings.warn(text, RuntimeWarning, stacklevel=2)


@cache
def _plugins() -> list[tuple[EntryPoint, pluggy.HookRelay]]:
    found = []
    for entry in entry_points(group="vfd"):
        # One manager each, since a hook call would stop at the first plugin that raises.
        manager = pluggy.PluginManager("vfd")
        manager.add_hookspecs(_Hooks)
        with _tolerating(entry):
            manager.register(entry.load())
            hooks = manager.hook
            if not (hooks.vfd_drivers.get_hookimpls() or hooks.vfd_codecs.get_hookimpls()):
                raise TypeError(
                    "it has no vfd_drivers function marked with @vfd.hookimpl, and no vfd_codecs"
                )
            found.append((entry, hooks))
    return found


@cache
def _drivers() -> dict[str, list[type[Driver]]]:
    found: dict[str, list[type[Driver]]] = {}
    for entry, hooks in _plugins():
        with _tolerating(entry):
            for kind in chain(*hooks.vfd_drivers()):
                _add(found, kind)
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


@cache
def _codecs() -> list[tuple[EntryPoint, type[Codec]]]:
    """Strangers' codecs come before the built-in ones."""
    found = []
    for entry, hooks in _plugins():
        with _tolerating(entry):
            for kind in chain(*hooks.vfd_codecs()):
                if not (isinstance(kind, type) and issubclass(kind, Codec)):
                    raise TypeError(f"{kind!r} is not a subclass of vfd.Codec")
                if not isinstance(getattr(kind, "number", None), int):
                    raise TypeError(f"{kind.__qualname__} needs a class variable `number`")
                found.append((entry, kind))
    return sorted(found, key=lambda each: (each[0].module == "vfd_drivers.codecs", each[0].name))


@lru_cache(maxsize=1024)  # Some filters have the chunk's size among their parameters.
def _codec(number: int, parameters: tuple[int, ...]) -> Codec | None:
    for entry, kind in _codecs():
        if kind.number == number:
            with _tolerating(entry), suppress(ValueError, ImportError):
                return kind(parameters)
    return None


def get_codec(number: int, parameters: Sequence[int]) -> Codec | None:
    """Return the codec for one of HDF5's filters, or None if it is left to HDF5.

    Another package's codec is asked before a built-in one, and the first that accepts is used.

    Parameters
    ----------
    number : int
        The filter's number.
    parameters : sequence of int
        Its `cd_values`, as the file stores them.

    Examples
    --------
    >>> gzip = vfd.get_codec(1, (4,))
    >>> bytes(gzip.decode(memoryview(gzip.encode(memoryview(b"abc"))), 3))
    b'abc'
    """
    return _codec(number, tuple(parameters))
