"""Drivers whose every threshold is moved to one side, so that small cases take each method."""

from dataclasses import replace

import vfd
from vfd.kit import Tuning

HUGE = 1 << 60
SIDES = {
    "sieve and exchange": Tuning(
        window=4096,
        max_gap=HUGE,
        max_sieved_piece=HUGE,
        min_pieces=1,
        max_exchanged_piece=HUGE,
        max_local_piece=HUGE,
        min_read_spread=0,
        max_aggregators=2,
        round_size=1 << 16,
    ),
    "merge": Tuning(
        min_pieces=HUGE, max_merged_piece=HUGE, min_pieces_to_merge=0, max_local_piece=HUGE
    ),
    "one by one": Tuning(min_pieces=HUGE, max_merged_piece=0),
    "symbolic stripes": Tuning(pieces_per_stripe=1, max_inline_data=0, message_size=3000),
    "spelled-out stripes": Tuning(pieces_per_stripe=HUGE, max_inline_data=HUGE),
}


def Tuned(driver, side):
    return replace(
        vfd.get_driver(driver) if isinstance(driver, str) else driver, tuning=SIDES[side]
    )
