"""The conformance suite catches planted bugs, passes correct drivers, and explains itself."""

import re
from dataclasses import dataclass

import planted
import pytest
from helpers import ROOT, succeeds
from helpers import run as run_python
from planted import BUGS

import vfd
from vfd._cli import main
from vfd.testing import Conformance, run
from vfd.testing._case import CASES
from vfd.testing._plan import plan
from vfd.testing._runner import run_jobs

# These start other processes, or shrink a program.
SLOW = [name for name, (_, only, ranks) in BUGS.items() if ranks or only[0] in "KGN"]
QUICK = [name for name in BUGS if name not in SLOW]


def failures_of(names):
    """For each bug, the reports of its failing cases. All share one process, or one mpiexec."""
    found = {name: [] for name in names}
    for ranks in (None, 2):
        jobs = {
            f"{name} {entry.name}": entry
            for name, (driver, only, wanted) in BUGS.items()
            if name in names and wanted == ranks
            for entry in plan(driver, ranks, only, None, way_round(name))
        }
        for outcome in run_jobs(jobs, ranks, 60):
            if outcome.status == "failed":
                found[outcome.name.split()[0]].append(outcome.detail)
    return found


def way_round(name):
    return planted.plain_bytes if name == "InvertsBothWays" else None


class TestQuickBugs:
    @pytest.fixture(scope="class")
    @classmethod
    def failures(cls):
        return failures_of(QUICK)

    @pytest.mark.parametrize("bug", QUICK)
    def test_it_is_caught(self, failures, bug):
        assert failures[bug]


@pytest.mark.slow
class TestSlowBugs:
    @pytest.fixture(scope="class")
    @classmethod
    def failures(cls):
        return failures_of(SLOW)

    @pytest.mark.parametrize("bug", SLOW)
    def test_it_is_caught(self, failures, bug):
        assert failures[bug]

    def test_the_state_machine_shrinks(self, failures):
        steps = re.findall(r"state\.(\w+)\((.*)\)", failures["TruncateOvertakesWrites"][0])
        (write, where), *rest = steps
        assert write.startswith("write") and set(re.findall(r"\d+", where)) == {"0", "1"}
        assert rest == [("truncate", "size=0"), ("teardown", "")]

    def test_waiting_for_the_world_is_caught(self):
        driver = planted.OneFile(planted.WaitsForTheWorld)
        (outcome,) = run(driver, 2, only="F a file of the last rank", timeout=2)
        assert outcome.status == "failed" and "COMM_WORLD" in outcome.detail


# Without its bug, each planted driver passes.


@pytest.mark.slow
class TestOneFile(Conformance):
    only = "^E addresses across|^[I-N]"
    driver, stored_bytes = planted.OneFile(), planted.plain_bytes


@pytest.mark.slow
class TestOneFileOnRanks(Conformance):
    driver, ranks, only = planted.OneFile(), (2,), "^F a (file|rank)|^M closed"


@pytest.mark.slow
class TestBuffered(Conformance):
    driver, only = planted.Serial(planted.Buffered), "^[GIKL]"


@pytest.mark.slow
class TestBlocks(Conformance):
    driver, only = planted.InBlocks(), "^E addr|^[JK]"


@pytest.mark.slow
class TestObjects(Conformance):
    driver, only = planted.Objects(), "^E staged|^I files"


@pytest.mark.slow
class TestAWrapperThatChangesBytes(Conformance):
    only = "^B.*independent|^[IL]"
    driver, stored_bytes = planted.Negated(), planted.negated_bytes


@pytest.mark.slow
class TestAWrapperAboveTheJournal(Conformance):
    driver, only = planted.Framer(), "^N"


class TestAReadOnlyDriver(Conformance):
    driver, plant = planted.ReadOnly(), planted.plant_elsewhere


def test_without_a_way_round_that_check_is_skipped():
    outcomes = run(planted.Negated(), only="^I the storage|^B1.*independent")
    assert [outcome.status for outcome in outcomes] == ["passed", "skipped"]
    assert "stored_bytes" in outcomes[1].detail


def test_a_failure_tells_the_case_the_request_and_the_bytes():
    driver = planted.OneFile(planted.InvertsBothWays)
    (outcome,) = run(driver, only="B1 whole, independent", stored_bytes=planted.plain_bytes)
    assert outcome.detail.startswith("The case: Each rank writes pieces")
    assert "file.write_vector(<vector: 4096 bytes at 0>, transfer=INDEPENDENT)" in outcome.detail
    assert re.search(r"expected  01 00 01 00.*\n +got +ff 00 ff 00", outcome.detail)


def test_every_case_says_what_it_does():
    assert [case.label for case in CASES if not case.about] == []


@pytest.mark.parametrize(
    "only, count",
    [
        ("A1", 6),
        ("B3", 6),
        ("^A.*three subfiles", 18),
        ("^[A-D].*collective, one", 46),
        ("A1 whole, independent", 2),
        ("E addresses past 2**32", 6),
    ],
)
def test_released_patterns_select_their_cases(only, count):
    assert len(plan(vfd.get_driver("subfiling"), 2, only)) == count


def test_conform_takes_a_class_and_a_way_round():
    arguments = "planted:InBlocks -o block_size=4K --stored-bytes planted:plain_bytes -k B1.*indep"
    result = run_python("-m", "vfd", "conform", *arguments.split(), cwd=ROOT / "tests")
    assert result.status == 1 and "the storage: expected 4096 bytes, got 16" in result.output


def test_conform_lists_its_cases():
    lines = succeeds(run_python("-m", "vfd", "conform", "memory", "--list")).splitlines()
    assert lines[0] == "A1 whole: read a block as one piece, independent"
    assert any(re.match("K a writer.*skipped.*persistent", line) for line in lines)


@pytest.mark.parametrize(
    "name", ["posix", "direct", "mpio", "subfiling", "memory", "family", "fsspec", "log", "faults"]
)
def test_drivers_explains_every_option(name, capsys):
    assert main(["drivers", name]) == 0
    text = capsys.readouterr().out
    assert "does not explain" not in text
    assert all(f"\n  {option}" in text for option in vars(vfd.get_driver(name)))


@dataclass(frozen=True)
class Documented(vfd.Wrapper):
    """Summary.

    Parameters
    ----------
    rows, columns : int
        How many,
        at most.
    """

    name = "documented"
    rows: int = 1
    columns: int = 2


def test_options_may_share_an_entry_or_be_inherited(capsys):
    from vfd._cli.drivers import _explain

    _explain(Documented)
    text = capsys.readouterr().out
    assert "columns=2  (int)\n      How many, at most.\n" in text
    assert "would choose a driver" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "page, kind",
    [("recipes", "Scrambler"), ("recipes", "Objects")],
)
def test_the_manuals_drivers_pass(tmp_path, page, kind):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    code = next(code for code in examples if f"class {kind}(" in code)
    (tmp_path / "recipe.py").write_text(re.split(r"^with ", code, flags=re.M)[0])
    arguments = "conform", f"recipe:{kind}", "-k", "^[EGI-N]"
    succeeds(run_python("-m", "vfd", *arguments, cwd=tmp_path, limit=120))
