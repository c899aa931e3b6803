"""`vfd drivers`."""

import argparse
import dataclasses
import inspect
import re
import textwrap

from vfd._driver.driver import Driver
from vfd._driver.registry import available_drivers, driver_class

from .common import AddParser, add_command, class_named, one_line

_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.M)
# In a numpydoc section: "name, name : type", and the indented lines after it.
_ENTRY = re.compile(r"^(\w+(?:, *\w+)*) *(?:: *(.*))?$((?:\n(?: +.*)?$)*)", re.M)


def add_to(add_parser: AddParser) -> None:
    text = "list drivers, options and capabilities, or explain one driver"
    parser = add_command(add_parser, "drivers", text, "vfd drivers subfiling")
    parser.add_argument("name", nargs="?", help="explain this driver, and each of its options")
    parser.set_defaults(run=run)


def run(given: argparse.Namespace) -> None:
    if given.name:
        _explain(class_named(given.name))
        return
    for name in available_drivers():
        try:
            kind = driver_class(name)
            able_to = _capabilities(kind)
        except Exception as error:
            print(f"{name}: {one_line(error)}\n")
            continue
        summary = _docstring(kind).partition("\n")[0]
        print(f"{name}: {summary}" if summary else name)
        options = [_option(field) for field in dataclasses.fields(kind) if field.init]
        for label, items in (("capabilities", able_to), ("options", options or ["none"])):
            print(_wrapped(", ".join(items), f"  {label + ':':<14}"))
        print()


def _explain(kind: type[Driver]) -> None:
    about = _SECTION.split(_docstring(kind))[0].strip()
    print(f"{kind.name}: {about}" if about else kind.name)
    print(f"\ncapabilities: {', '.join(_capabilities(kind))}\n")
    fields, documented = [f for f in dataclasses.fields(kind) if f.init], _documented(kind)
    print("options, with their defaults:" if fields else "options: none")
    for field in fields:
        type_text, meaning = documented.get(field.name, ("", ""))
        print(f"  {_option(field)}{f'  ({type_text})' if type_text else ''}")
        print(_wrapped(meaning or "The driver's docstring does not explain it.", " " * 6))


def _docstring(kind: type) -> str:
    # A dataclass with no docstring is given its signature for one.
    text = inspect.cleandoc(kind.__doc__ or "")
    return "" if text.startswith(f"{kind.__name__}(") else text


def _documented(kind: type[Driver]) -> dict[str, tuple[str, str]]:
    """The type and the meaning of each option, from the class's docstring or a base's."""
    found: dict[str, tuple[str, str]] = {}
    for base in reversed(kind.__mro__):
        _, *sections = _SECTION.split(_docstring(base))
        for title, text in zip(sections[::2], sections[1::2], strict=True):
            if title in ("Parameters", "Other Parameters", "Attributes"):
                for names, type_text, meaning in _ENTRY.findall(text):
                    entry = type_text, " ".join(meaning.split())
                    found |= dict.fromkeys(re.split(", *", names), entry)
    return found


def _capabilities(kind: type[Driver]) -> list[str]:
    able = dataclasses.asdict(kind().capabilities)
    able["journal"] &= able["staged"]  # A journal needs both.
    return [key.replace("_", "-") for key, value in able.items() if value]


def _wrapped(text: str, start: str) -> str:
    return textwrap.fill(text, 100, initial_indent=start, subsequent_indent=" " * len(start))


def _option(field: dataclasses.Field[object]) -> str:
    value = field.default
    if value is None or value is dataclasses.MISSING:
        return field.name
    return f"{field.name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
