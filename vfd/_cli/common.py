"""What the commands share: driver options, sizes, tables and progress."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vfd._driver.driver import Driver
from vfd._driver.registry import get_driver
from vfd._file.file import File
from vfd._file.opening import driver_of
from vfd._request.buffers import Bytes

from .parts import refuse_part

AddParser = Callable[..., argparse.ArgumentParser]
Options = list[tuple[str, str]]

_BLOCK = 4 << 20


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
    for outer in {key.partition(".")[0] for key, _ in options if "." in key}:
        inner = [(k.partition(".")[2], v) for k, v in options if k.startswith(f"{outer}.")]
        values[outer] = configured(str(values.get(outer, "posix")), inner)
    return get_driver(name, **values)


def reader_of(path: str, name: str | None, options: Options, *, joining: bool = False) -> Driver:
    """With no name, the options go to the driver that recognises the file."""
    if name is None or name.strip().lower() in ("subfiling", "family"):
        refuse_part(path, joining=joining)
    return configured(name or driver_of(path, None).name, options)


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return " ".join(f"{error.filename}: {error.strerror}".splitlines())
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


def blocks(file: File, doing: str) -> Iterator[tuple[int, Bytes]]:
    """The whole file, through one buffer, with a progress bar on a terminal."""
    buffer, began, drawn = np.empty(_BLOCK, np.uint8), time.monotonic(), 0.0
    shown = sys.stderr.isatty()
    try:
        for addr in range(0, file.eoa, _BLOCK):
            block = buffer[: file.eoa - addr]
            file.read_into(addr, block)
            yield addr, block
            done, now = addr + len(block), time.monotonic()
            if shown and (now - drawn > 0.1 or done == file.eoa):
                bar = "#" * (30 * done // file.eoa)
                speed = size_text(done / max(now - began, 1e-6))
                text = f"{doing} [{bar:.<30}] {100 * done // file.eoa:3}% {speed}/s"
                print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
                drawn = now
    finally:
        if drawn:
            print(file=sys.stderr)
