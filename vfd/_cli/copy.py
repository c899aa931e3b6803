"""`vfd copy` and `vfd fuse`."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from vfd._driver.driver import Driver
from vfd._driver.wrapper import chain, core_of, local_file
from vfd._errors import OptionError
from vfd._file import opening as _opening
from vfd._file.choosing import chosen
from vfd._file.file import File
from vfd._file.paths import beside, if_supported, redacted
from vfd._ranks.team import Team
from vfd._request.buffers import Bytes
from vfd._request.vector import Vector
from vfd.kit import caching_file_system

from .common import (
    AddParser,
    add_command,
    add_options,
    blocks,
    configured,
    destination,
    exists,
    on_all_ranks,
    open_source,
    reader_of,
    size_text,
)

# Zeros are left out in units of this, and stay holes where the driver has them.
_HOLE = 64 << 10


def add_to(add_parser: AddParser) -> None:
    text = "copy a file to any driver or geometry"
    example = "vfd copy run.h5 striped.h5 --driver subfiling -o subfile_count=8"
    copying = add_command(add_parser, "copy", text, example, parallel=True)
    copying.add_argument("source", metavar="SRC")
    copying.add_argument("target", metavar="DST")
    copying.add_argument("--driver", help="of the copy; default: posix, or a URL's own")
    add_options(copying, about="copy's driver")
    copying.add_argument("--source-driver", help="default: the one that recognises SRC")
    add_options(copying, "-s", "--source-option", about="source's driver")

    text = "join a subfiling set or a family into one ordinary file"
    example = "vfd fuse 'part%d.h5' whole.h5 --driver family"
    fusing = add_command(add_parser, "fuse", text, example, parallel=True)
    fusing.add_argument("source", metavar="PATH")
    fusing.add_argument("target", metavar="OUT")
    fusing.add_argument(
        "--driver", dest="source_driver", help="default: the one that recognises PATH"
    )
    add_options(fusing, about="source's driver")
    for parser, run in ((copying, _copy), (fusing, _fuse)):
        parser.add_argument("-f", "--force", action="store_true", help="replace an existing file")
        parser.set_defaults(run=on_all_ranks(run))


def _copy(given: argparse.Namespace, team: Team) -> None:
    reader = reader_of(given.source, given.source_driver, given.source_option, team)
    _run(given, reader, configured(given.driver or _plain(given.target), given.option), team)


def _fuse(given: argparse.Namespace, team: Team) -> None:
    reader = reader_of(given.source, given.source_driver, given.option, team, whole=True)
    _run(given, reader, configured(_plain(given.target), []), team)


def _plain(path: str) -> str:
    """The driver for a new file when none is named. A URL has its own."""
    return chosen(path, None, Team(), existing=False).name


def _run(given: argparse.Namespace, reader: Driver, writer: Driver, team: Team) -> None:
    path = given.target = team.from_first(
        "where to", lambda: destination(given.source, given.target)
    )
    if not writer.capabilities.persistent:
        raise OptionError(f"a copy in the {writer.name} driver would be gone when this ends")
    with open_source(given.source, reader, team) as source:
        team.from_first("what is replaced", lambda: _check_replaced(given, reader, writer))
        mode = team.from_first("permissions", lambda: _permissions(reader, given.source))
        if team.from_first("who writes", lambda: _can_share(writer, path)):
            _write(given, source, writer, mode, team)
        else:
            # The other ranks only serve rank 0's reads.
            team.from_first("copying", lambda: _write(given, source, writer, mode, Team()))
    if team.rank == 0:
        print(f"{redacted(path)}: {size_text(source.eoa)} written ({writer.name})")


def _check_replaced(given: argparse.Namespace, reader: Driver, writer: Driver) -> None:
    """Raise if the copy would write over any of its source, or unasked over a file beside it."""
    source, target = given.source, given.target
    sides = [file for file in _side_files(writer, target) if os.path.isfile(file)]
    # The framework clears away what an earlier writer of the target left.
    real = os.path.realpath(target)
    written = [
        *sides,
        beside(real, "new"),
        beside(real, "old"),
        beside(real, "journal", hidden=False),
    ]
    # A staged copy may take the place of its whole source, since it does so only once it is done.
    if not (writer.capabilities.staged and os.path.realpath(target) == os.path.realpath(source)):
        written += _files(writer, target)
    originals = _files(reader, source)
    identities = {(s.st_dev, s.st_ino) for s in map(os.stat, filter(os.path.exists, originals))}
    for file in filter(os.path.exists, written):
        if ((found := os.stat(file)).st_dev, found.st_ino) in identities:
            raise OptionError(f"{file!r} is part of the source; copy to another name")
    if sides and not given.force:
        raise exists(sides[0])


def _files(driver: Driver, path: str) -> list[str]:
    files = list(filter(None, [driver.local_path(path)]))
    with suppress(OSError):
        files += driver.files(path)
    return files


def _side_files(driver: Driver, path: str) -> list[str]:
    """What the driver's wrappers write besides the file."""
    core = core_of(driver)
    own = set(_files(core or configured("posix", []), path))
    files = [file for file in _files(driver, path) if file not in own]
    for layer in chain(driver):
        files += getattr(layer, "side_files", lambda path: [])(path)
    return files


def _can_share(writer: Driver, path: str) -> bool:
    """Whether several ranks can write the copy together."""
    core = core_of(writer)
    one_file = core is None or core.name in ("posix", "mpio")
    return writer.capabilities.parallel and not (one_file and caching_file_system(path))


def _permissions(reader: Driver, path: str) -> int | None:
    local = local_file(reader, path)
    return os.stat(local).st_mode & 0o777 if local and os.path.isfile(local) else None


@contextmanager
def _no_wider_than(mode: int | None) -> Iterator[None]:
    """Keep those who may not read the source from reading the copy while it is being made."""
    if mode is None:
        yield
        return
    before = os.umask(0o077)
    # A folder that the driver makes needs the right to enter it where there is the right to read.
    os.umask(~(mode | (mode & 0o044) >> 2) & 0o077)
    try:
        yield
    finally:
        os.umask(before)


def _write(
    given: argparse.Namespace, source: File, writer: Driver, mode: int | None, team: Team
) -> None:
    staged, path, how = writer.capabilities.staged, given.target, "w" if given.force else "x"
    with _no_wider_than(mode):
        try:
            target = _opening.open(path, how, driver=writer, comm=team.comm, staged=staged)
        except FileExistsError as error:
            raise exists(error.filename or path) from None
        try:
            # The step tells all ranks the cause if one fails to write.
            with target, target.team.step("writing the copy"):
                target.set_eoa(source.eoa)
                for addr, block in blocks(source, "copying", target.team, readers=team.size):
                    target.write_vector(_without_holes(addr, block))
        except BaseException:
            if not staged and team.rank == 0:
                with suppress(OSError):
                    _opening.delete(path, driver=writer)
            raise
    if mode is not None:
        for file in filter(os.path.isfile, team.from_first("files", lambda: _files(writer, path))):
            with if_supported():
                os.chmod(file, mode)


def _without_holes(addr: int, block: Bytes) -> Vector:
    used = np.bitwise_or.reduceat(block, np.arange(0, len(block), _HOLE)) > 0
    edges = np.flatnonzero(np.diff(used, prepend=False, append=False)) * _HOLE
    starts, stops = edges[::2], np.minimum(edges[1::2], len(block))
    return Vector(addr + starts, stops - starts, block, offsets=starts)
