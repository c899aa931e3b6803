"""Drivers whose every threshold is moved to one side, so that small cases take each method."""

from dataclasses import dataclass

import vfd
from vfd_drivers import _exchange, _rules
from vfd_drivers.subfiling import concentrator, handle

HUGE = 1 << 60
SIDES = {
    "sieve and exchange": {
        _rules: {"WINDOW": 4096, "GAP": HUGE, "LARGE": HUGE, "FEW": 1, "FINE": HUGE, "SPREAD": 0},
        _exchange: {"MOST_OWNERS": 2, "ROUND_BYTES": 1 << 16, "_LEAST_SHARE": 1 << 16},
    },
    "merge": {_rules: {"FEW": HUGE, "WHOLE": HUGE, "CROWD": 0, "BATCH": HUGE}},
    "one by one": {_rules: {"FEW": HUGE, "WHOLE": 0, "BATCH": 1}},
    "symbolic stripes": {
        _rules: {"CROSSINGS": HUGE},
        concentrator: {"_INLINE_BYTES": 0},
        handle: {"MESSAGE_BYTES": 3000},
    },
    "spelled-out stripes": {_rules: {"CROSSINGS": -HUGE}, concentrator: {"_INLINE_BYTES": HUGE}},
}


@dataclass(frozen=True)
class Tuned(vfd.Wrapper):
    """The suite runs in processes of its own, so the thresholds stay moved only there."""

    name = "tuned"
    side: str = ""

    def check(self, request):
        for module, values in SIDES[self.side].items():
            for name, value in values.items():
                assert hasattr(module, name), name
                setattr(module, name, value)
        super().check(request)
