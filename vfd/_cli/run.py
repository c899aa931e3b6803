"""`vfd run`."""

import argparse
import builtins
import os
import pkgutil
import re
import resource
import runpy
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, ModuleType

from .common import AddParser, add_options, configured

_EXAMPLE = """examples:
  mpiexec -n 4 vfd run --driver subfiling -o stripe_size=4M simulation.py
  vfd run --all-files analysis.py
  vfd run --journal sampler.py"""
_USAGE = """vfd run [--all-files] [--journal] [--driver NAME] [-o KEY=VALUE]
               (SCRIPT | COMMAND | -m MODULE) [ARGS]"""
_PYTHON = re.compile(r"python[\d.]*")
_DESCRIPTORS_A_FILE = 5  # Where stock h5py takes one.
# What the interpreter itself calls for `-m`. runpy's public functions take `__main__` away again.
_run_module_as_main = vars(runpy)["_run_module_as_main"]


def add_to(add_parser: AddParser) -> None:
    text = "run an h5py program through vfd, unedited: a parallel one, or with a flag any"
    parser = add_parser(
        "run",
        help=text,
        description=text,
        epilog=_EXAMPLE,
        usage=_USAGE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--driver", help="where new files are stored; default: ordinary files")
    add_options(parser)
    parser.add_argument("--all-files", action="store_true", help="take serial files too")
    parser.add_argument(
        "--journal", action="store_true", help="make each flush of any file an atomic commit"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(run=partial(prepare, parser))


def prepare(parser: argparse.ArgumentParser, given: argparse.Namespace) -> Callable[[], None]:
    """Returns the program, which must run as under `python`: with its own signals and errors."""
    from vfd import h5

    command = [*(given.module or ()), *given.program]
    command = command[1:] if command[:1] == ["--"] else command
    is_module = given.module is not None
    if not is_module and command and _PYTHON.fullmatch(os.path.basename(command[0])):
        command, is_module = _after_python(parser, command[1:])
    if not command:
        parser.error("name a script, or a module after -m")
    if not is_module:
        command[0] = _script(command[0])
    named = given.driver or given.option
    driver = configured(given.driver or "mpio", given.option) if named else None
    h5.install(driver, journal=given.journal, all_files=given.all_files)
    if given.journal or given.all_files:
        _allow_more_descriptors()
    return partial(_run, command, is_module=is_module)


def _allow_more_descriptors() -> None:
    """So that the program can have as many files open as under `python`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS_A_FILE * soft
    wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(ValueError, OSError, OverflowError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _after_python(parser: argparse.ArgumentParser, words: list[str]) -> tuple[list[str], bool]:
    """The program that `python WORDS` would run, and whether it is a module."""
    if words[:1] == ["-u"]:
        for stream in sys.stdout, sys.stderr:
            stream.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
        return _after_python(parser, words[1:])
    if words and words[0].startswith("-m"):
        return [*filter(None, [words[0][2:]]), *words[1:]], True
    if words[:1] in (["-c"], ["-"]):
        parser.error("put the code in a script, and name that")
    if words and words[0].startswith("-"):
        parser.error(f"give Python's own options first: python {words[0]} -m vfd run ...")
    return words, False


def _script(name: str) -> str:
    """A file of that name, or else a command on PATH that Python runs."""
    if os.path.exists(name) or (found := shutil.which(name)) is None:
        os.stat(name)
        return name
    with open(found, "rb") as command:
        lines = command.read(1024).splitlines()[:2]
    # For a long path, pip has a shell start Python from the second line.
    is_by_a_shell = len(lines) == 2 and lines[1].startswith(b"'''exec'")
    if not (lines and lines[0].startswith(b"#!") and b"python" in lines[is_by_a_shell]):
        raise ValueError(f"{found} is not a Python script; name the script that it starts")
    return found


def _code_of(path: str) -> CodeType:
    with open(path, "rb") as script:
        if path.endswith(".pyc") and isinstance(code := pkgutil.read_code(script), CodeType):
            return code
        return compile(script.read(), path, "exec", dont_inherit=True)


def _run(command: list[str], *, is_module: bool) -> None:
    sys.argv[:] = command
    # It stays in place, as under `python`: threads and exit handlers may still pickle what it has.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"], path = builtins, os.path.abspath(command[0])
    try:
        if is_module:
            sys.path[0] = os.getcwd()
            _run_module_as_main(command[0])
        elif pkgutil.get_importer(path) is not None:  # A folder or a zip file.
            sys.path[0] = path
            _run_module_as_main("__main__", False)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(path))
            main.__file__ = path
            exec(_code_of(path), vars(main))
    except BaseException as error:
        if "mpi4py.MPI" in sys.modules:
            from mpi4py.run import set_abort_status

            set_abort_status(error)  # The other ranks may be waiting for this one.
        raise
