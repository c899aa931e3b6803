"""The `vfd` command."""

import argparse
import signal
import sys
from collections.abc import Sequence

import vfd

from . import conform, copy, drain, drivers, inspect, recover, run, tending, trace
from .common import one_line


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*details: object) -> None:
    raise _Terminated


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vfd", description="Inspect, tend and test vfd files.")
    parser.add_argument("--version", action="version", version=f"vfd {vfd.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (run, drivers, inspect, recover, copy, tending, drain, conform, trace):
        module.add_to(commands.add_parser)
    given = parser.parse_args(arguments)
    # A batch system's SIGTERM unwinds like Ctrl-C, so that no half-written output is left.
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        program = given.run(given)
    except BrokenPipeError:
        sys.stdout = None
        return 1
    except KeyboardInterrupt as error:
        print("vfd: interrupted", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)
    except Exception as error:
        print(f"vfd: {one_line(error)}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    if not callable(program):
        return int(program or 0)
    program()  # A user's own, whose signals and tracebacks are not ours to handle.
    return 0
