"""`vfd conform`."""

import argparse
import sys
import time
from collections import Counter

from .common import AddParser, add_options, configured, print_table

_SHOWN_FAILURES = 5
_MOST_RANKS = 64


def add_to(add_parser: AddParser) -> None:
    text = "run the conformance suite on a driver"
    parser = add_parser("conform", help=text, description=text)
    parser.add_argument("driver")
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
    parser.set_defaults(run=run)


def run(given: argparse.Namespace) -> None:
    from .. import testing

    driver, ranks, began = configured(given.driver, given.option), given.ranks, time.monotonic()
    if ranks and not driver.capabilities.parallel:
        print(f"{driver.name} is a serial driver, so it is tested in one process")
        ranks = None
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
