"""What the commands share: driver options, ranks, sizes, tables and progress."""

import argparse
import errno
import os
import pkgutil
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vfd._driver import claims
from vfd._driver.driver import Driver
from vfd._driver.options import converted
from vfd._driver.registry import driver_class, get_driver
from vfd._driver.wrapper import Wrapper
from vfd._errors import OptionError
from vfd._file import opening as _opening
from vfd._file.file import File
from vfd._file.paths import redacted
from vfd._ranks.mpi import load_mpi
from vfd._ranks.owned import together
from vfd._ranks.team import Team
from vfd._request.buffers import Bytes

from .parts import refuse_part

AddParser = Callable[..., argparse.ArgumentParser]
Options = list[tuple[str, str]]

_BLOCK = 4 << 20
_DRIVER_OPTION = re.compile(r"inner|.*driver", re.I)
_PATTERN = re.compile(r"%0?\d{0,2}[diu]")


def add_command(
    add_parser: AddParser, name: str, text: str, example: str, *, parallel: bool = False
) -> argparse.ArgumentParser:
    parser = add_parser(
        name,
        help=text,
        description=text,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if parallel:
        about = "run under mpiexec, with a rank on each host that has subfiles on its own disk"
        parser.add_argument("--parallel", action="store_true", help=about)
    return parser


def on_all_ranks(
    run: Callable[[argparse.Namespace, Team], None],
) -> Callable[[argparse.Namespace], int]:
    """Give a command its team. A failure is then that of all ranks, and rank 0 reports it."""

    def command(given: argparse.Namespace) -> int:
        comm = load_mpi().COMM_WORLD if given.parallel else None
        try:
            with together(comm) as team:
                run(given, team)
        except Exception:
            if comm is None or comm.rank == 0:
                raise
            return 1
        return 0

    return command


def add_options(parser: argparse.ArgumentParser, *flags: str, about: str = "driver") -> None:
    parser.add_argument(
        *flags or ("-o", "--option"),
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help=f"an option of the {about}; may be repeated",
    )


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key.strip(), value.strip()


def configured(name: str, options: Options) -> Driver:
    """`inner=subfiling inner.stripe_size=1M` sets up a wrapper's inner driver."""
    values: dict[str, object] = {key: value for key, value in options if "." not in key}
    nested = {key.partition(".")[0] for key, _ in options if "." in key}
    nested |= {key for key, value in options if _DRIVER_OPTION.fullmatch(key) and ":" in value}
    for outer in nested:
        inner = [(k.partition(".")[2], v) for k, v in options if k.startswith(f"{outer}.")]
        values[outer] = configured(str(values.get(outer, "posix")), inner)
    if ":" not in name:
        return get_driver(name, **values)
    if isinstance(found := imported(name), Driver) and not options:
        return found
    # It is not registered: it may have inherited its name, which would count as a clash.
    kind = class_named(name)
    return kind(**converted(kind, values))


def class_named(name: str) -> type[Driver]:
    """By a driver's own name, or as MODULE:CLASS."""
    found = imported(name) if ":" in name else driver_class(name)
    if not (isinstance(found, type) and issubclass(found, Driver)):
        raise TypeError(f"{name} is not a subclass of vfd.Driver")
    return found


def imported(name: str) -> Any:
    """What MODULE:NAME stands for. The module may be in the working directory, or be a file."""
    module, colon, attribute = name.strip().rpartition(":")
    if not colon:
        raise ValueError(f"expected MODULE:NAME, not {name!r}")
    folder, module = os.path.split(module.removesuffix(".py"))
    if (folder := os.path.abspath(folder)) not in sys.path:
        sys.path.insert(0, folder)
    return pkgutil.resolve_name(f"{module}:{attribute}")


def reader_of(
    path: str,
    name: str | None,
    options: Options,
    team: Team | None = None,
    *,
    whole: bool = False,
) -> Driver:
    """With no name, the options go to the driver that recognises the file.

    A command that needs the `whole` of a file refuses even a doubtful member of a family.
    """
    _refuse_dash(path)

    def choose() -> str:
        if name is None or name.strip().lower() in ("subfiling", "family"):
            refuse_part(path, whole=whole)
        if name:
            return name
        owner = _opening.driver_of(path, None)
        if members(path) and isinstance(owner, Wrapper):  # Its side file may be an older family's.
            raise OptionError(
                f"{path!r} has a side file of the {owner.name} wrapper; name that driver with the "
                "option inner=family, or else the family driver"
            )
        return "family" if members(path) else owner.name

    return configured((team or Team()).from_first("which driver", choose), options)


def members(path: str) -> list[str]:
    """The files that a %d pattern stands for, unless it is itself the name of a file."""
    if "://" in path or os.path.lexists(path) or not is_pattern(path):
        return []
    with suppress(OSError, OptionError):
        return get_driver("family").files(path)
    return []


def is_pattern(path: str) -> bool:
    return bool(_PATTERN.search(os.path.basename(path)))


def destination(source: str, target: str) -> str:
    """As for `cp` and `mv`, a folder stands for the source's name in it."""
    _refuse_dash(target)
    if not (target.endswith("/") or (os.path.isdir(target) and not claims.claims(target))):
        return target
    name = source.partition("?")[0] if "://" in source else source
    return os.path.join(target, os.path.basename(name.rstrip("/")))


def _refuse_dash(path: str) -> None:
    if path == "-":
        raise OptionError("standard input and output cannot be used; for a file named -, give ./-")


def exists(path: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "it exists; --force replaces it", path)


def open_source(path: str, driver: Driver, team: Team) -> File:
    """Collective. If the driver is for one process, each rank opens the file by itself."""
    with team.step("opening the source"):
        comm = team.comm if driver.capabilities.parallel else None
        return _opening.open(path, driver=driver, comm=comm)


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return " ".join(f"{redacted(str(error.filename))}: {error.strerror}".splitlines())
    return " ".join(str(error).splitlines()) or type(error).__name__


def size_text(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 6)
    return f"{size / 1024**power:.1f} {' KMGTPE'[power]}iB" if power else f"{size:.0f} B"


def print_table(rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]
        print("  ".join(padded).rstrip())


def blocks(file: File, doing: str, team: Team, readers: int) -> Iterator[tuple[int, Bytes]]:
    """Collective: the file's blocks, dealt to the first `readers` ranks, through one buffer each.

    A terminal is shown a progress bar.
    """
    buffer, began, drawn = np.empty(_BLOCK, np.uint8), time.monotonic(), 0.0
    shown = team.rank == 0 and sys.stderr.isatty()
    try:
        for first in range(0, file.eoa, readers * _BLOCK):
            addr, done = first + team.rank * _BLOCK, min(first + readers * _BLOCK, file.eoa)
            block = buffer[: max(0, done - addr)]
            with team.step(doing):
                file.read_into(addr, block)
            if len(block):
                yield addr, block
            now = time.monotonic()
            if shown and (now - drawn > 0.1 or done == file.eoa):
                bar = "#" * (30 * done // file.eoa)
                speed = size_text(done / max(now - began, 1e-6))
                text = f"{doing} [{bar:.<30}] {100 * done // file.eoa:3}% {speed}/s"
                print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
                drawn = now
    finally:
        if drawn:
            print(file=sys.stderr)
