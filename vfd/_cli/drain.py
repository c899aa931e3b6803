"""`vfd drain`."""

import argparse
import os

from vfd._driver.wrapper import core_of
from vfd._errors import OptionError
from vfd._file.paths import redacted
from vfd._ranks.team import Team

from .common import AddParser, add_command, add_options, on_all_ranks, reader_of


def add_to(add_parser: AddParser) -> None:
    text = "move a subfiling set's subfiles from the nodes' own disks to the folder of its stub"
    example = "mpiexec -n 4 -ppn 1 vfd drain run.h5 --parallel"
    parser = add_command(add_parser, "drain", text, example, parallel=True)
    parser.add_argument("path")
    add_options(parser)
    parser.set_defaults(run=on_all_ranks(run))


def run(given: argparse.Namespace, team: Team) -> None:
    driver = core_of(reader_of(given.path, None, given.option, team))
    drain = getattr(driver, "drain", None)
    if drain is None:
        os.stat(given.path)
        text = "is not a subfiling set, so there is nothing to drain"
        raise OptionError(f"{redacted(given.path)!r} {text}")
    drain(given.path, team.comm)
    if team.rank == 0:
        print(f"{given.path}: its subfiles are beside it")
