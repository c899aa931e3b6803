"""A pytest plugin for other people's suites. It writes what passed, and how files were opened."""

import functools
import json
import os
from collections import Counter

import h5py

passed, failed, opened = set(), set(), Counter()
_stock = h5py.File.__init__


@functools.wraps(_stock)
def _counting(self, name, *arguments, **keywords):
    _stock(self, name, *arguments, **keywords)
    if isinstance(name, str | bytes | os.PathLike) and not keywords.get("configure"):
        opened["vfd" if hasattr(self, "vfd_session") else self.driver] += 1


h5py.File.__init__ = _counting


def pytest_collection_modifyitems(items):
    """Leave out what has passed in the tally that `TALLY_BUT` names."""
    if earlier := os.environ.get("TALLY_BUT"):
        with open(earlier) as stream:
            done = set(json.load(stream)["passed"])
        items[:] = [item for item in items if _name(item.nodeid) not in done]


def _name(node):
    """Without the path to the package, which depends on the working directory."""
    return node.rpartition("tests/")[2]


def pytest_runtest_logreport(report):
    if report.failed:
        failed.add(_name(report.nodeid))
    elif report.passed and report.when == "call":
        passed.add(_name(report.nodeid))


def pytest_sessionfinish():
    with open("tally.json", "w") as out:
        json.dump({"passed": sorted(passed - failed), "opened": opened}, out)
