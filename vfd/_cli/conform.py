"""`vfd conform`."""

import argparse
import sys
import time
from collections import Counter

from .common import AddParser, add_command, add_options, configured, imported, print_table

_SHOWN_FAILURES = 5
_MOST_RANKS = 64


def add_to(add_parser: AddParser) -> None:
    text = "run the conformance suite on a driver"
    example = "vfd conform my_module:MyDriver -o block_size=4K -k '^E' -x"
    parser = add_command(add_parser, "conform", text, example)
    parser.add_argument("driver", help="a driver's name, or its class as MODULE:CLASS")
    parser.add_argument(
        "-n",
        "--ranks",
        type=int,
        choices=range(1, _MOST_RANKS + 1),
        metavar="RANKS",
        help="run under mpiexec; default: one process without MPI",
    )
    add_options(parser)
    parser.add_argument(
        "-k", dest="only", default="", help="only cases whose name matches this regex"
    )
    parser.add_argument("-x", "--fail-fast", action="store_true", help="stop at the first failure")
    parser.add_argument("--timeout", type=float, default=60, help="seconds per case; default: 60")
    parser.add_argument("--dir", help="where to make the files; default: the temporary folder")
    parser.add_argument(
        "--stored-bytes",
        metavar="MODULE:FUNCTION",
        help="a way round the driver: it takes a path, and returns the closed file's bytes",
    )
    parser.add_argument(
        "--plant",
        metavar="MODULE:FUNCTION",
        help="for a read-only driver: it takes a path and bytes, and returns the path to open",
    )
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.set_defaults(run=run)


def run(given: argparse.Namespace) -> None:
    from .. import testing
    from ..testing._plan import plan

    stored_bytes, plant = (name and imported(name) for name in (given.stored_bytes, given.plant))
    driver, ranks, began = configured(given.driver, given.option), given.ranks, time.monotonic()
    if ranks and not driver.capabilities.parallel:
        print(f"{driver.name} is a serial driver, so it is tested in one process")
        ranks = None
    if given.list:
        for entry in plan(driver, ranks, given.only, plant, stored_bytes):
            print(f"{entry.name} (skipped: {why})" if (why := entry.lacking()) else entry.name)
        return
    print(f"{driver.name}, {f'{ranks} ranks' if ranks else 'one process without MPI'}", flush=True)

    def progress(outcome: testing.Outcome, done: int, total: int) -> None:
        mark = {"passed": ".", "failed": "F", "skipped": "s"}[outcome.status]
        ends_line = done % 70 == 0 or done == total
        print(mark, end=f"  {done}/{total}\n" if ends_line else "", flush=True)

    outcomes = testing.run(
        driver,
        ranks,
        only=given.only,
        timeout=given.timeout,
        folder=given.dir,
        fail_fast=given.fail_fast,
        progress=progress,
        plant=plant,
        stored_bytes=stored_bytes,
    )
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    for outcome in failures[:_SHOWN_FAILURES]:
        print(f"\nFAILED {outcome.name}\n{outcome.detail}")
    for outcome in failures[_SHOWN_FAILURES:]:
        print(f"FAILED {outcome.name}")
    print()
    for reason, count in Counter(o.detail for o in outcomes if o.status == "skipped").items():
        print(f"skipped {count}: {reason}")
    statuses = ("passed", "failed", "skipped")
    rows: list[list[object]] = [["group", *statuses]]
    for group, title in {**testing.GROUPS, "": "total"}.items():
        counts = Counter[str](o.status for o in outcomes if o.name.startswith(group))
        rows.append([f"{group} {title}".strip(), *(counts[status] for status in statuses)])
    print_table(rows)
    print(f"in {time.monotonic() - began:.1f} s")
    sys.stdout.flush()
    if failures:
        raise RuntimeError(f"{driver.name} failed {len(failures)} of {len(outcomes)} cases")
