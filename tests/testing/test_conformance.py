"""Every built-in driver passes the suite in one process, and the suite can fail."""

from dataclasses import dataclass

import pytest
from planted_calls import PLANTED
from tuned import Tuned

import vfd
from vfd.testing import Conformance, run
from vfd_drivers.remote import FsspecDriver

# These stores would really hold four gibibytes, or a million members.
NOT_FAR = r"^(?!E addresses)"


class TestPosix(Conformance):
    driver = "posix"


@pytest.mark.slow
class TestSubfiling(Conformance):
    driver = "subfiling"


@pytest.mark.slow
class TestDirect(Conformance):
    driver, only = "direct", "^(?!.*collective)"


class TestMemory(Conformance):
    driver = "memory"


@pytest.mark.slow
class TestMemoryWithBackingStore(Conformance):
    driver = vfd.get_driver("memory", backing_store=True)


@pytest.mark.slow
class TestFamily(Conformance):
    driver = "family"


@pytest.mark.slow
class TestFamilyOfSmallMembers(Conformance):
    driver = vfd.get_driver("family", member_size=1000)
    only = r"^(?!E addresses|H)"


@pytest.mark.slow
class TestFsspecLocal(Conformance):
    driver = "fsspec"


@dataclass(frozen=True)
class InFsspecMemory(FsspecDriver):
    capabilities = vfd.Capabilities(persistent=False)

    def _store(self, url):
        return super()._store(f"memory://{url}")


@pytest.mark.slow
class TestFsspecMemory(Conformance):
    driver = InFsspecMemory()
    only = NOT_FAR


@pytest.mark.slow
class TestStackedWrappers(Conformance):
    driver = vfd.get_driver(
        "log", inner=vfd.get_driver("faults", short=5000, inner=vfd.get_driver("splitter"))
    )


@pytest.mark.slow
class TestAlwaysSieved(Conformance):
    driver, only = Tuned("posix", "sieve and exchange"), "^[A-M]"


@pytest.mark.slow
class TestNeverSieved(Conformance):
    driver, only = Tuned("posix", "one by one"), "^[A-M]"


@pytest.mark.parametrize(
    "bug, ranks, only, sign",
    [
        ("drops_the_last_piece", None, "", "B3"),
        ("ignores_high_address_bits", None, "^E", "past 2**32"),
        ("keeps_bytes_after_a_shrink", None, "^E", "truncate"),
        ("w_does_not_truncate", None, "^E", "E mode w"),
        ("writes_a_byte_too_many", None, "", "B"),
        ("hangs", 2, "A1.*independent", "_hangs"),
        ("crashes_on_one_rank", 2, "", "rank 1 hung or crashed"),
    ],
)
def test_a_planted_bug_is_found(bug, ranks, only, sign):
    timeout = 1 if bug == "hangs" else 60
    last = run(PLANTED[bug], ranks, only=only, fail_fast=True, timeout=timeout)[-1]
    assert last.status == "failed"
    assert sign in f"{last.name} {last.detail}"


def test_the_rest_still_runs_after_a_crash():
    outcomes = run(PLANTED["crashes_on_one_rank"], 2, only="(A1|B1).*independent")
    assert [outcome.status for outcome in outcomes] == ["failed", "passed"]
