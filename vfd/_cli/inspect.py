"""`vfd info` and `vfd verify`."""

import argparse
import hashlib
import json
import os

from vfd._file import opening as _opening
from vfd._file.file import File

from .common import AddParser, add_options, blocks, one_line, print_table, reader_of, size_text


def add_to(add_parser: AddParser) -> None:
    for name, run, text in (
        ("info", info, "show a file's driver, size, geometry and files"),
        ("verify", verify, "check that a file is whole, and read all of it"),
    ):
        parser = add_parser(name, help=text, description=text)
        parser.add_argument("path")
        parser.add_argument("--driver", help="default: the one that recognises the file")
        add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(run=run)


def _open(given: argparse.Namespace) -> File:
    return _opening.open(given.path, driver=reader_of(given.path, given.driver, given.option))


def info(given: argparse.Namespace) -> None:
    with _open(given) as file:
        driver, size = file.driver, file.eoa
    geometry = driver.describe(given.path)
    files = {path: os.path.getsize(path) for path in driver.files(given.path)}
    if given.json:
        listed = [{"path": path, "size": stored} for path, stored in files.items()]
        facts = {"path": given.path, "driver": driver.name, "size": size}
        print(json.dumps(facts | {"geometry": geometry, "files": listed}, indent=2))
        return
    rows = [("driver", driver.name), ("size", f"{size} ({size_text(size)})"), *geometry.items()]
    print_table([*rows, ("files", len(files))], left=2)
    print_table([(f"  {path}", stored) for path, stored in files.items()])


def verify(given: argparse.Namespace) -> None:
    digest = hashlib.sha256()
    try:
        with _open(given) as file:
            for _, block in blocks(file, "verifying"):
                digest.update(block.data)
    except Exception as error:
        if given.json:
            print(json.dumps({"path": given.path, "ok": False, "error": one_line(error)}, indent=2))
        raise
    if given.json:
        facts = {"path": given.path, "ok": True, "driver": file.driver.name, "size": file.eoa}
        print(json.dumps(facts | {"sha256": digest.hexdigest()}, indent=2))
    else:
        print(
            f"{given.path}: ok ({file.driver.name}, {file.eoa} bytes, SHA-256 {digest.hexdigest()})"
        )
