"""The public surface. `surface.txt` may gain lines and optional parameters, and must lose none."""

import dataclasses
import enum
import inspect
import re

from helpers import ROOT

import vfd

DRIVERS = "posix mpio subfiling memory family fsspec log faults splitter"
MADE_BY_THE_FRAMEWORK = (vfd.File, vfd.Strided, vfd.Team)


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(kind):
    """With those of a private base, which is only a way of arranging the code."""
    inherited = vars(kind.__base__) if kind is vfd.File else {}
    return {**inherited, **vars(kind)}


def surface():
    for module in (vfd, vfd.h5, vfd.npy, vfd.testing):
        for name in sorted(module.__all__):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(thing):
                yield path + (signature(thing) if inspect.isfunction(thing) else "")
                continue
            bases = [base.__name__ for base in thing.__bases__ if issubclass(base, Exception)]
            yield f"class {path}({', '.join(bases)})"
            for member, value in sorted(members(thing).items()):
                if isinstance(value, enum.Enum):
                    yield f"{path}.{member} = {value.value!r}"
                elif not member.startswith("_") or (
                    member == "__init__" and thing not in MADE_BY_THE_FRAMEWORK
                ):
                    found = getattr(thing, member)
                    yield f"{path}.{member}{signature(found) if callable(found) else ''}"
    for name in DRIVERS.split():
        for field in dataclasses.fields(vfd.get_driver(name)):
            yield f"option {name}.{field.name} = {field.default!r}"


def test_the_surface_is_as_released():
    assert list(surface()) == (ROOT / "tests" / "surface.txt").read_text().splitlines()


def test_every_public_name_is_in_the_manual():
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    words = set(re.findall(r"\w+", manual)) | {"__init__"}
    words |= {"pytest_generate_tests", "test_conformance"}
    names = {
        re.match(r"(?:\w+ )?[\w.]*\.(\w+)", line)[1] for line in surface() if " = " not in line
    }
    assert names - words == set()


def test_built_in_drivers_and_npy_use_nothing_private():
    for source in [*(ROOT / "drivers").rglob("*.py"), ROOT / "vfd" / "npy.py"]:
        assert not re.search(
            r"vfd\._|from vfd|\b(team|request|pieces|vector)\._", source.read_text()
        )
