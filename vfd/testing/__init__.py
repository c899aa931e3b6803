"""The conformance suite: every case that a driver must pass, in one process or under MPI."""

from ._plan import GROUPS
from ._runner import Outcome
from ._suite import Conformance, run

__all__ = ["GROUPS", "Conformance", "Outcome", "run"]
