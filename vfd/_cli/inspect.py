"""`vfd info` and `vfd verify`."""

import argparse
import errno
import hashlib
import json
import os

from vfd._driver.driver import Driver
from vfd._driver.wrapper import core_of
from vfd._errors import DamagedError
from vfd._file.file import File
from vfd._file.paths import redacted
from vfd._ranks.team import Team

from .common import (
    AddParser,
    add_command,
    add_options,
    blocks,
    on_all_ranks,
    one_line,
    open_source,
    print_table,
    reader_of,
    size_text,
)
from .lengths import recorded_length
from .parts import is_part


def add_to(add_parser: AddParser) -> None:
    for name, run, text, example in (
        ("info", info, "show a file's driver, size, geometry and files", "vfd info run.h5 --json"),
        ("verify", verify, "check that a file is whole, and read all of it", "vfd verify run.h5"),
    ):
        parser = add_command(add_parser, name, text, example, parallel=True)
        parser.add_argument("path")
        parser.add_argument("--driver", help="default: the one that recognises the file")
        add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(run=on_all_ranks(run))


def _open(given: argparse.Namespace, team: Team) -> File:
    return open_source(given.path, reader_of(given.path, given.driver, given.option, team), team)


def info(given: argparse.Namespace, team: Team) -> None:
    with _open(given, team) as file:
        driver, size, journal = file.driver, file.eoa, bool(file.journal)
    files = _stored_sizes(driver, given.path, team)
    if team.rank:
        return
    geometry = driver.describe(given.path)
    if given.json:
        listed = [{"path": path, "size": stored} for path, stored in files.items()]
        facts = {
            "path": redacted(given.path),
            "driver": driver.name,
            "size": size,
            "journal": journal,
        }
        print(json.dumps(facts | {"geometry": geometry, "files": listed}, indent=2))
        return
    rows = [("driver", driver.name), ("size", f"{size} ({size_text(size)})"), *geometry.items()]
    found = "yes: the size is the last commit's. If no writer is running, `vfd recover` rolls back"
    rows.append(("journal", found if journal else "no"))
    print_table([*rows, ("files", len(files))], left=2)
    print_table([(f"  {path}", stored) for path, stored in files.items()])


def _stored_sizes(driver: Driver, path: str, team: Team) -> dict[str, int]:
    """Collective: the size of each file, measured by a rank that can see it."""
    locate = getattr(core_of(driver), "locate_files", None)
    ranks: dict[str, int] = locate(path, team) if locate else {}
    with team.step("measuring"):
        mine = {file: os.path.getsize(file) for file, rank in ranks.items() if rank == team.rank}
        if team.rank == 0:
            others = [file for file in driver.files(path) if file not in ranks]
            mine |= {file: os.path.getsize(file) for file in filter(os.path.exists, others)}
    parts = [mine] if team.comm is None else team.comm.gather(mine) or []
    return dict.fromkeys(ranks, 0) | {file: size for part in parts for file, size in part.items()}


def _require_length(file: File, path: str) -> None:
    """A part that the user has asked for by itself is rightly shorter than its file."""
    kind, length = recorded_length(file)
    if file.eoa < length and not is_part(path):
        text = f"it was cut short: it has {file.eoa} bytes, but its {kind} header needs {length}"
        raise DamagedError(errno.EIO, text, path)


def verify(given: argparse.Namespace, team: Team) -> None:
    digest = hashlib.sha256()
    try:
        with _open(given, team) as file:
            team.from_first("the recorded length", lambda: _require_length(file, given.path))
            # A hash takes its bytes in order, so rank 0 reads them all and the others serve it.
            for _, block in blocks(file, "verifying", team, readers=1):
                digest.update(block.data)
    except Exception as error:
        if given.json and team.rank == 0:
            print(
                json.dumps(
                    {"path": redacted(given.path), "ok": False, "error": one_line(error)}, indent=2
                )
            )
        raise
    if team.rank:
        return
    if given.json:
        facts = {
            "path": redacted(given.path),
            "ok": True,
            "driver": file.driver.name,
            "size": file.eoa,
        }
        print(json.dumps(facts | {"sha256": digest.hexdigest()}, indent=2))
    else:
        print(
            f"{redacted(given.path)}: ok "
            f"({file.driver.name}, {file.eoa} bytes, SHA-256 {digest.hexdigest()})"
        )
