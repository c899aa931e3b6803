"""`vfd run`."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable
from functools import partial

from .common import AddParser, add_options, configured

_EXAMPLE = "example:\n  mpiexec -n 4 vfd run --driver subfiling -o stripe_size=4M simulation.py"


def add_to(add_parser: AddParser) -> None:
    text = "run a program that was written for parallel h5py, unedited"
    parser = add_parser(
        "run",
        help=text,
        description=text,
        epilog=_EXAMPLE,
        usage="vfd run [--driver NAME] [-o KEY=VALUE] [--journal] (SCRIPT | -m MODULE) [ARGS]",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--driver", help="where new parallel files are stored; default: mpio")
    add_options(parser)
    parser.add_argument("--journal", action="store_true", help="make each flush an atomic commit")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(run=partial(prepare, parser))


def prepare(parser: argparse.ArgumentParser, given: argparse.Namespace) -> Callable[[], None]:
    """Returns the program, which must run as under `python`: with its own signals and errors."""
    from vfd import h5

    command = [*(given.module or ()), *given.program]
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        parser.error("name a script, or a module after -m")
    if given.module is None:
        os.stat(command[0])
    named = given.driver or given.option
    h5.install(
        configured(given.driver or "mpio", given.option) if named else None, journal=given.journal
    )
    return partial(_run, command, is_module=given.module is not None)


def _run(command: list[str], *, is_module: bool) -> None:
    sys.argv[:] = command
    try:
        if is_module:
            sys.path[0] = os.getcwd()
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except BaseException as error:
        if "mpi4py.MPI" in sys.modules:
            from mpi4py.run import set_abort_status

            set_abort_status(error)  # The other ranks may be waiting for this one.
        raise
