"""`vfd copy` and `vfd fuse`."""

import argparse
import errno
import os
from contextlib import suppress

import numpy as np

from vfd._driver.driver import Driver
from vfd._errors import OptionError
from vfd._file import opening as _opening
from vfd._file.file import File
from vfd._request.buffers import Bytes
from vfd._request.vector import Vector

from .common import AddParser, add_options, blocks, configured, reader_of, size_text

# Zeros are left out in units of this, and stay holes where the driver has them.
_HOLE = 64 << 10


def add_to(add_parser: AddParser) -> None:
    text = "copy a file to any driver or geometry"
    copying = add_parser("copy", help=text, description=text)
    copying.add_argument("source", metavar="SRC")
    copying.add_argument("target", metavar="DST")
    copying.add_argument("--driver", default="posix", help="of the copy; default: posix")
    add_options(copying, about="copy's driver")
    copying.add_argument("--source-driver", help="default: the one that recognises SRC")
    add_options(copying, "-s", "--source-option", about="source's driver")

    text = "join a subfiling set or a family into one ordinary file"
    fusing = add_parser("fuse", help=text, description=text)
    fusing.add_argument("source", metavar="PATH")
    fusing.add_argument("target", metavar="OUT")
    fusing.add_argument(
        "--driver", dest="source_driver", help="default: the one that recognises PATH"
    )
    add_options(fusing, about="source's driver")
    for parser, run in ((copying, _copy), (fusing, _fuse)):
        parser.add_argument("-f", "--force", action="store_true", help="replace an existing file")
        parser.set_defaults(run=run)


def _copy(given: argparse.Namespace) -> None:
    reader = reader_of(given.source, given.source_driver, given.source_option)
    _run(given, reader, configured(given.driver, given.option))


def _fuse(given: argparse.Namespace) -> None:
    _run(
        given,
        reader_of(given.source, given.source_driver, given.option, joining=True),
        configured("posix", []),
    )


def _run(given: argparse.Namespace, reader: Driver, writer: Driver) -> None:
    staged, path = writer.capabilities.staged, given.target
    if not writer.capabilities.persistent:
        raise OptionError(f"a copy in the {writer.name} driver would be gone when this ends")
    with _opening.open(given.source, driver=reader) as source:
        # A staged copy may take the place of its whole source, but no other may share a file.
        in_place = staged and os.path.realpath(path) == os.path.realpath(given.source)
        if not in_place and _identities(reader, given.source) & _identities(writer, path):
            raise OptionError(f"{path!r} is part of the source; copy to another name")
        try:
            target = _opening.open(path, "w" if given.force else "x", driver=writer, staged=staged)
        except FileExistsError:
            raise FileExistsError(errno.EEXIST, "it exists; --force replaces it", path) from None
        try:
            with target:
                _stream(source, target)
        except BaseException:
            if not staged:
                with suppress(OSError):
                    _opening.delete(path, driver=writer)
            raise
    print(f"{path}: {size_text(source.eoa)} written ({writer.name})")


def _identities(driver: Driver, path: str) -> set[tuple[int, int]]:
    files = list(filter(None, [driver.local_path(path)]))
    with suppress(OSError):
        files += driver.files(path)
    return {(info.st_dev, info.st_ino) for info in map(os.stat, filter(os.path.exists, files))}


def _stream(source: File, target: File) -> None:
    target.set_eoa(source.eoa)
    for addr, block in blocks(source, "copying"):
        target.write_vector(_without_holes(addr, block))


def _without_holes(addr: int, block: Bytes) -> Vector:
    used = np.bitwise_or.reduceat(block, np.arange(0, len(block), _HOLE)) > 0
    edges = np.flatnonzero(np.diff(used, prepend=False, append=False)) * _HOLE
    starts, stops = edges[::2], np.minimum(edges[1::2], len(block))
    return Vector(addr + starts, stops - starts, block, offsets=starts)
