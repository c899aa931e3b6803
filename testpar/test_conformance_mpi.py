"""The parallel drivers pass the suite on 1 to 4 ranks, and on both sides of every threshold."""

import pytest
from helpers import striped
from tuned import Tuned

import vfd
from vfd.testing import Conformance

COLLECTIVE = "^[A-DFH].*collective$|^G shared|^E holes"
# The cases that kill a writer start their own processes, so one number of ranks is enough for them.
BUT_THE_KILLS = "^[A-M]|^N HDF5"


class TestMpio(Conformance):
    driver, ranks = "mpio", (None, 2)


@pytest.mark.slow
class TestSeveralSubfiles(Conformance):
    driver, ranks = striped(concentrators=2), (2,)


@pytest.mark.slow
class TestMpioOnTheOtherRanks(TestMpio):
    ranks, only = (1, 3, 4), BUT_THE_KILLS


@pytest.mark.slow
class TestSeveralSubfilesOnTheOtherRanks(TestSeveralSubfiles):
    ranks, only = (1, 3, 4), BUT_THE_KILLS


@pytest.mark.slow
class TestDirectSubfiles(Conformance):
    driver, ranks = striped(concentrators=2, independent="direct"), (2,)
    only = "^[A-D].*independent|^E|^G"


@pytest.mark.slow
class TestOneSubfile(Conformance):
    driver, ranks, only = striped(subfile_count=1), (1, 3), BUT_THE_KILLS


@pytest.mark.slow
class TestPosix(Conformance):
    driver, ranks = "posix", (2, 3)


@pytest.mark.slow
class TestStackedWrappers(Conformance):
    ranks = (2,)
    driver = vfd.get_driver("log", inner=vfd.get_driver("faults", inner="splitter"))


@pytest.mark.slow
class TestAlwaysExchanged(Conformance):
    driver, ranks, only = Tuned("mpio", "sieve and exchange"), (3,), COLLECTIVE


@pytest.mark.slow
class TestAlwaysMerged(Conformance):
    driver, ranks, only = Tuned("mpio", "merge"), (3,), COLLECTIVE


@pytest.mark.slow
class TestOnlyMpiIo(Conformance):
    driver, ranks, only = vfd.get_driver("mpio", collective="mpi-io"), (3,), COLLECTIVE


@pytest.mark.slow
class TestNoMpiIo(TestOnlyMpiIo):
    driver = vfd.get_driver("mpio", collective="exchange", tuning="min_pieces_to_merge=0")


@pytest.mark.slow
class TestAlwaysExchangedStripes(TestOnlyMpiIo):
    driver, only = Tuned(striped(concentrators=2), "sieve and exchange"), "^[A-D].*collective$"


@pytest.mark.slow
class TestNeverMerged(Conformance):
    driver, ranks, only = Tuned("mpio", "one by one"), (3,), COLLECTIVE


@pytest.mark.slow
class TestSymbolicStripes(Conformance):
    driver, ranks, only = Tuned(striped(), "symbolic stripes"), (2,), "^[A-DH].*independent|^G sh"


@pytest.mark.slow
class TestSpelledOutStripes(TestSymbolicStripes):
    driver = Tuned(striped(), "spelled-out stripes")
