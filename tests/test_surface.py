"""The public surface. `surface/` may gain lines and optional parameters, and must lose none."""

import dataclasses
import enum
import importlib
import inspect
import re
import sys

import h5py
import pytest
from helpers import ROOT

import vfd

DRIVERS = "posix mpio subfiling memory family fsspec log faults splitter direct"
MODULES = ["vfd", "vfd.h5", "vfd.kit", "vfd.npy", "vfd.testing"]
MADE_BY_THE_FRAMEWORK = (vfd.File, vfd.Strided, vfd.Team, vfd.Loan, vfd.Space, vfd.Report)


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def surface(module):
    for name in sorted(module.__all__):
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if not inspect.isclass(thing):
            yield path + (signature(thing) if inspect.isfunction(thing) else "")
            continue
        bases = [base.__name__ for base in thing.__bases__ if issubclass(base, Exception)]
        yield f"class {path}({', '.join(bases)})"
        for member, value in sorted(vars(thing).items()):
            if isinstance(value, enum.Enum):
                yield f"{path}.{member} = {value.value!r}"
            elif not member.startswith("_") or (
                member == "__init__" and thing not in MADE_BY_THE_FRAMEWORK
            ):
                found = getattr(thing, member)
                yield f"{path}.{member}{signature(found) if callable(found) else ''}"


def dataset_surface():
    """What a dataset has beyond h5py's. Its class has no public name."""
    with vfd.h5.File("surface.h5", "w", driver="core", backing_store=False) as file:
        kind = type(file.create_dataset("d", (1,), "i4"))
    for name in sorted({*dir(kind)} - {*dir(h5py.Dataset)}):
        if not name.startswith(("_", "vfd_")):
            found = getattr(kind, name)
            yield f"Dataset.{name}{signature(found) if callable(found) else ''}"


def listing(part):
    if part == "dataset":
        return list(dataset_surface())
    if part != "options":
        return list(surface(importlib.import_module(part)))
    return [
        f"option {name}.{field.name} = {field.default!r}"
        for name in DRIVERS.split()
        for field in dataclasses.fields(vfd.get_driver(name))
    ]


@pytest.mark.parametrize("part", [*MODULES, "dataset", "options"])
def test_the_surface_is_as_released(part):
    assert listing(part) == (ROOT / "tests" / "surface" / f"{part}.txt").read_text().splitlines()


@pytest.mark.parametrize("module", [*MODULES, "dataset"])
def test_every_public_name_is_in_the_manual(module):
    """As code, and not as an English word that happens to be there."""
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", manual, re.S))
    words = {*re.findall(r"\w+", code), "__init__", "pytest_generate_tests", "test_conformance"}
    lines = [line for line in listing(module) if " = " not in line]
    assert {re.match(r"(?:\w+ )?[\w.]*\.(\w+)", line)[1] for line in lines} - words == set()


@pytest.mark.parametrize("module", ["vfd", "vfd.npy"])
def test_every_public_name_has_a_docstring(module):
    found = importlib.import_module(module)
    things = [getattr(found, name) for name in found.__all__]
    members = [
        getattr(kind, name)
        for kind in filter(inspect.isclass, things)
        for name in vars(kind)
        if not name.startswith("_")
    ]
    described = [t for t in things + members if callable(t) or isinstance(t, property)]
    assert [thing for thing in described if not inspect.getdoc(thing)] == []


if __name__ == "__main__":  # `python tests/test_surface.py vfd.kit` records an addition.
    for part in sys.argv[1:]:
        (ROOT / "tests" / "surface" / f"{part}.txt").write_text("\n".join(listing(part)) + "\n")
