"""`vfd mv`, `vfd rm` and `vfd clean`."""

import argparse
import errno
import os
import sys

import vfd
from vfd._file import leftovers, moving
from vfd._file.opening import driver_of
from vfd._file.paths import as_path
from vfd.kit import is_on_local_disk

from .common import (
    AddParser,
    add_command,
    add_options,
    destination,
    exists,
    is_pattern,
    members,
    on_all_ranks,
    reader_of,
)
from .parts import refuse_separate_files


def add_to(add_parser: AddParser) -> None:
    text = "rename a file, with its subfiles, members, journal and side files"
    mv = add_command(add_parser, "mv", text, "vfd mv run.h5 archive/")
    mv.add_argument("source", metavar="SRC")
    mv.add_argument("target", metavar="DST", help="a new name, or a folder, on SRC's file system")
    mv.add_argument("-f", "--force", action="store_true", help="replace an existing file")
    mv.set_defaults(run=_move)

    text = "remove files, with their subfiles, members, journals and side files"
    rm = add_command(add_parser, "rm", text, "vfd rm run.h5 'part%d.h5'", parallel=True)
    rm.add_argument("paths", metavar="PATH", nargs="+")
    rm.set_defaults(run=on_all_ranks(_remove))
    for parser in mv, rm:
        parser.add_argument("--driver", help="default: the one that recognises the file")
        add_options(parser)

    text = "list what no file in a folder needs: sets without a stub, and dead writers' leavings"
    clean = add_command(add_parser, "clean", text, "vfd clean results --force")
    clean.add_argument("folder", nargs="?", default=os.curdir, help="default: the current one")
    clean.add_argument("-f", "--force", action="store_true", help="remove what is listed")
    clean.set_defaults(run=_clean)


def _move(given: argparse.Namespace) -> None:
    source = as_path(given.source)
    driver = driver_of(source, reader_of(source, given.driver, given.option, whole=True))
    if os.path.isdir(source) and not driver.recognises(source):
        raise vfd.OptionError(f"{source!r} is a folder; a plain `mv` moves that, and all in it")
    target = as_path(destination(source, given.target))
    if given.driver is None and members(source):
        if not is_pattern(target):
            raise vfd.OptionError(f"a family's new name needs a %d, and {target!r} has none")
        for pattern in source, target:
            refuse_separate_files(pattern, members(pattern))
    try:
        moving.move(source, target, driver, replace=given.force)
    except FileExistsError as error:
        if given.force:
            raise
        raise exists(error.filename) from None


def _remove(given: argparse.Namespace, team: vfd.Team) -> None:
    # All are looked at first, so that a wrong one is refused before any has gone.
    drivers = {
        path: reader_of(path, given.driver, given.option, team, whole=True) for path in given.paths
    }
    team.from_first("looking", lambda: _look_before_removing(drivers, given.driver))
    for path, driver in drivers.items():
        vfd.delete(path, driver=driver, comm=team.comm)


def _look_before_removing(drivers: dict[str, vfd.Driver], named: str | None) -> None:
    for path, driver in drivers.items():
        if named is None:
            refuse_separate_files(path, members(path))
        if not (os.path.lexists(path) or driver.access(path).exists or driver.files(path)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _clean(given: argparse.Namespace) -> None:
    folder, count = given.folder, 0
    os.listdir(folder)  # An error names the folder as it was given.
    real = os.path.realpath(folder)
    for leftover in leftovers.clean(folder, remove=given.force, locks_show=is_on_local_disk(real)):
        shown = [
            os.path.normpath(os.path.join(folder, os.path.basename(file)))
            if os.path.dirname(file) == real
            else file
            for file in leftover.files
        ]
        if leftover.doubt:
            print(f"vfd: keeping {shown[0]}: {leftover.doubt}", file=sys.stderr)
            continue
        print(*shown, sep="\n")
        count += len(shown)
    total = f"{count} file{'s' * (count != 1)}"
    outcome = f"removed {total}" if given.force else f"--force would remove {total}"
    print(f"vfd: {outcome if count else 'nothing to remove'}", file=sys.stderr)
