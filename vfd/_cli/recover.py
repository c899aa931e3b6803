"""`vfd recover`."""

import argparse

import vfd

from .common import AddParser, add_options, reader_of

_ABOUT = "roll a file back to its last commit, after its journalled writer has died"


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "recover", help=_ABOUT, description=_ABOUT, epilog="example: vfd recover results.h5"
    )
    parser.add_argument("path", help="the file, or its journal")
    parser.add_argument("--driver", help="default: the one that recognises the file")
    add_options(parser)
    parser.set_defaults(run=recover)


def recover(given: argparse.Namespace) -> None:
    path = given.path.removesuffix(".vfd-journal")
    found = vfd.recover(path, driver=reader_of(path, given.driver, given.option))
    print(f"{path}: {'rolled back to its last commit' if found else 'no journal; nothing to do'}")
