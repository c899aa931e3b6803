"""The `vfd` command."""

import argparse
import signal
import sys
from collections.abc import Sequence

import vfd

from . import conform, copy, drain, drivers, inspect, recover, run, trace
from .common import one_line


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="vfd", description="Inspect, copy and test vfd files.")
    parser.add_argument("--version", action="version", version=f"vfd {vfd.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (run, drivers, inspect, recover, copy, drain, conform, trace):
        module.add_to(commands.add_parser)
    given = parser.parse_args(arguments)
    # A batch system's SIGTERM unwinds like Ctrl-C, so that no half-written output is left.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        program = given.run(given)
    except BrokenPipeError:
        sys.stdout = None
        return 1
    except (Exception, KeyboardInterrupt) as error:
        text = "interrupted" if isinstance(error, KeyboardInterrupt) else one_line(error)
        print(f"vfd: {text}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    if not callable(program):
        return int(program or 0)
    program()  # A user's own, whose signals and tracebacks are not ours to handle.
    return 0
