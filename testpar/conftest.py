"""Runs each test marked `mpi` on its ranks. All tests of one rank count share one `mpiexec`."""

from functools import partial

import pytest
from helpers import call_on_rank

from vfd.testing._runner import run_jobs

TIME_LIMIT = 60
_outcomes = {}


@pytest.fixture
def comm(request):
    """In the test itself, the communicator. Here, the number of ranks."""
    return request.param


@pytest.fixture
def folder():
    """In the test itself, an empty folder that all ranks share."""


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("mpi"):
        metafunc.parametrize("comm", mark.args, indirect=True, ids="{}ranks".format)


def _job(item):
    given = {name: value for name, value in item.callspec.params.items() if name != "comm"}
    return partial(call_on_rank, item.function, given)


def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("mpi"):
        return None
    if pyfuncitem.nodeid not in _outcomes:
        ranks = pyfuncitem.callspec.params["comm"]
        jobs = {
            item.nodeid: _job(item)
            for item in pyfuncitem.session.items
            if item.get_closest_marker("mpi") and item.callspec.params["comm"] == ranks
        }
        _outcomes.update({outcome.name: outcome for outcome in run_jobs(jobs, ranks, TIME_LIMIT)})
    outcome = _outcomes[pyfuncitem.nodeid]
    if outcome.status != "passed":
        pytest.fail(outcome.detail, pytrace=False)
    return True
