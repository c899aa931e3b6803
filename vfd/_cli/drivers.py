"""`vfd drivers`."""

import argparse
import dataclasses
import textwrap

from vfd._driver.registry import available_drivers, driver_class

from .common import AddParser, one_line


def add_to(add_parser: AddParser) -> None:
    add_parser("drivers", help="list drivers, options and capabilities").set_defaults(run=run)


def run(given: argparse.Namespace) -> None:
    for name in available_drivers():
        try:
            kind = driver_class(name)
            able = dataclasses.asdict(kind().capabilities)
        except Exception as error:
            print(f"{name}: {one_line(error)}\n")
            continue
        # A dataclass with no docstring is given its signature for one.
        summary = (kind.__doc__ or "").partition("\n")[0]
        print(name if summary.startswith(f"{kind.__name__}(") else f"{name}: {summary}")
        options = [_option(field) for field in dataclasses.fields(kind) if field.init]
        able_to = [key.replace("_", "-") for key, value in able.items() if value]
        for label, items in (("capabilities", able_to), ("options", options or ["none"])):
            start = f"  {label + ':':<14}"
            print(
                textwrap.fill(
                    ", ".join(items), 100, initial_indent=start, subsequent_indent=" " * 16
                )
            )
        print()


def _option(field: dataclasses.Field[object]) -> str:
    value = field.default
    if value is None or value is dataclasses.MISSING:
        return field.name
    return f"{field.name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
