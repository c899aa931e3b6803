"""Options as people type them, converted by the type of the driver's field."""

from __future__ import annotations

import dataclasses
import difflib
import json
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any, cast

from vfd._driver.driver import Driver
from vfd._errors import OptionError

_NUMBER = r"[+-]?\d{1,30}(?:\.\d{1,30})?(?:e[+-]?\d{1,2})?"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])(ib|i|b)?|b|bytes)?", re.I)
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def suggestion(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Known: {', '.join(names) or 'none'}"


@cache
def _types(kind: type) -> dict[str, Any]:
    hints = {}
    with suppress(NameError):  # An annotation may name what only type checkers import.
        hints = typing.get_type_hints(kind)
    return {f.name: hints.get(f.name, f.type) for f in dataclasses.fields(kind) if f.init}


def converted(kind: type[Driver], options: Mapping[str, object]) -> dict[str, Any]:
    fields, result = _types(kind), {}
    for given, value in options.items():
        name = given if given in fields else given.strip().lower().replace("-", "_")
        if name not in fields:
            raise OptionError(f"{kind.name} has no option {given!r}; {suggestion(name, fields)}")
        try:
            result[name] = _convert(value, fields[name])
        except (TypeError, ValueError) as error:
            raise OptionError(f"{kind.name} option {name}={value!r}: {error}") from None
    return result


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in arguments:
            return None
        *others, last = (kind for kind in arguments if kind is not type(None))
        for kind in others:
            with suppress(TypeError, ValueError):
                return _convert(value, kind)
        return _convert(value, last)
    if origin in (tuple, list):
        if isinstance(value, str):
            value = value.replace(",", " ").split()
        items = value if isinstance(value, Iterable) else [value]
        return origin(_convert(item, arguments[0] if arguments else Any) for item in items)
    if origin in _CONVERTERS:
        return _CONVERTERS[origin](value)
    if isinstance(origin, type) and origin is not Any and not isinstance(value, origin):
        if issubclass(origin, Driver):
            raise TypeError("expected a driver")
        return cast(Callable[[Any], Any], origin)(value)
    return value


def _integer(value: object) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and value.is_integer():  # 1e6, as Python reads it.
        return int(value)
    match = _SIZE.fullmatch(value.strip().replace("_", "")) if isinstance(value, str) else None
    if not match:
        raise ValueError("expected a whole number, or a size such as 4096, 4M or 4MiB")
    number, unit, suffix = match.groups()
    if suffix in ("b", "B"):
        raise ValueError(
            f"{unit}{suffix} may count in 1000s or in 1024s; "
            f"write {number}{unit.upper()}iB, or the number of bytes"
        )
    if unit is None and "." in number and "e" not in number.lower():
        raise ValueError("expected a whole number, with no point in it")
    exact = Fraction(number) * 1024 ** (" kmgtp".index(unit.lower()) if unit else 0)
    if exact.denominator != 1:
        raise ValueError("that is not a whole number of bytes")
    return int(exact)


def _boolean(value: object) -> bool:
    try:
        return _TRUTH[str(value).strip().lower()]
    except KeyError:
        raise ValueError("expected true or false") from None


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, str):
        if not hasattr(value, "items"):
            raise TypeError("expected a mapping")
        return dict(value.items())
    if value.lstrip().startswith("{"):
        return dict(json.loads(value))
    pairs = [pair.partition("=") for pair in value.split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected key=value pairs with commas between, or a JSON object")
    return {key.strip(): text.strip() for key, _, text in pairs}


_CONVERTERS: dict[object, Callable[[Any], object]] = {
    int: _integer,
    bool: _boolean,
    float: float,
    str: os.fsdecode,
    dict: _mapping,
    Mapping: _mapping,
}
