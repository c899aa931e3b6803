"""Imports go one way, from the outer layers to the inner ones. Type checkers' ones count too."""

import ast
import graphlib
from functools import cache

import pytest
from helpers import ROOT

# Each may import from the rows above it, but not from its neighbours in the row.
LAYERS = [
    ["vfd._errors"],
    ["vfd._request"],
    ["vfd._ranks"],
    ["vfd._driver"],
    ["vfd._file"],
    ["vfd"],
    ["vfd.kit"],
    ["vfd.h5", "vfd.npy", "vfd_drivers"],
    ["vfd.testing"],
    ["vfd._cli"],
    ["vfd.__main__"],
]
H5_LAYERS = [
    [f"vfd.h5.{folder}"]
    for folder in ("_bridge", "_store", "_workarounds", "_values", "_core", "_parallel", "_share")
] + [["vfd.h5"]]
# What a stranger could have written.
ON_PUBLIC_NAMES = ("vfd.h5", "vfd.npy", "vfd_drivers")

SOURCES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for package, folder in (("vfd", "vfd"), ("vfd_drivers", "drivers"))
    for path in (ROOT / folder).rglob("*.py")
}


def inside(name, package):
    return f"{name}.".startswith(f"{package}.")


@cache
def names_used(module, text=None):
    return set(_names_used(module, text))


def _names_used(module, text):
    """Every dotted name that it imports, or reaches through `vfd.` or `h5py.`."""
    path = SOURCES[module]
    package = module.split(".")[: None if path.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(path.read_text() if text is None else text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            source = ".".join([*start, *filter(None, [node.module])])
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("vfd", "h5py"):
            yield f"{node.value.id}.{node.attr}"


def innermost(name, candidates):
    while name and name not in candidates:
        name = name.rpartition(".")[0]
    return name or None


def is_private(name):
    return any(part[:1] == "_" and part[-2:] != "__" for part in name.split("."))


def offences(module, text=None):
    for name in names_used(module, text):
        for layers in LAYERS, H5_LAYERS:
            rows = {layer: number for number, row in enumerate(layers) for layer in row}
            ours, theirs = innermost(module, rows), innermost(name, rows)
            if ours and theirs and ours != theirs and rows[theirs] >= rows[ours]:
                yield f"{module} may not use {name}: {theirs} is not beneath {ours}"
        own = innermost(module, ON_PUBLIC_NAMES)
        if own and inside(name, "vfd") and not inside(name, own) and is_private(name):
            yield f"{module} may not use the private {name}"
        insides = inside(name, "ctypes") or (inside(name, "h5py") and is_private(name))
        if insides and inside(module, "vfd.h5") and not inside(module, "vfd.h5._bridge"):
            yield f"{module} may not use {name}: that is for vfd.h5._bridge"


def test_imports_go_one_way():
    assert [offence for module in SOURCES for offence in offences(module)] == []


def test_there_is_no_cycle():
    graph = {
        module: {innermost(name, SOURCES) for name in names_used(module, None)} - {None, module}
        for module in SOURCES
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_every_module_is_in_a_layer():
    tops = {".".join(module.split(".")[:2]) for module in SOURCES if inside(module, "vfd")}
    assert tops <= {layer for row in LAYERS for layer in row}


@pytest.mark.parametrize(
    "module, text",
    [
        ("vfd._request.pieces", "if TYPE_CHECKING:\n from vfd._file.file import File"),
        ("vfd._file.file", "def f():\n import vfd"),
        ("vfd._ranks.team", "from .._driver import handle"),
        ("vfd.npy", "vfd._file"),
        ("vfd.npy", "import vfd.h5"),
        ("vfd_drivers.posix", "from vfd.kit._sieve import Sieve"),
        ("vfd.h5._bridge", "from .._store import store"),
        ("vfd.h5._core", "from h5py._objects import phil"),
        ("vfd.h5", "import ctypes"),
    ],
)
def test_a_wrong_import_is_noticed(module, text):
    assert list(offences(module, text))
