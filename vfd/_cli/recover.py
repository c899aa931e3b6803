"""`vfd recover`."""

import argparse

import vfd
from vfd._file.paths import redacted

from .common import AddParser, add_command, add_options, on_all_ranks, reader_of


def add_to(add_parser: AddParser) -> None:
    text = "roll a file back to its last commit, after its journalled writer has died"
    parser = add_command(add_parser, "recover", text, "vfd recover results.h5", parallel=True)
    parser.add_argument("path", help="the file, or its journal")
    parser.add_argument("--driver", help="default: the one that recognises the file")
    add_options(parser)
    parser.set_defaults(run=on_all_ranks(recover))


def recover(given: argparse.Namespace, team: vfd.Team) -> None:
    path = given.path.removesuffix(".vfd-journal")
    driver = reader_of(path, given.driver, given.option, team)
    found = vfd.recover(path, driver=driver, comm=team.comm)
    if team.rank == 0:
        outcome = "rolled back to its last commit" if found else "no journal, so nothing to do"
        print(f"{redacted(path)}: {outcome}")
