"""What holds for a whole lifetime: the driver, the format, the kind of lock and the users."""

import os
from dataclasses import dataclass

from helpers import striped

import vfd

GROUP, USERS = 60100, (60101, 60102)
LOCKS = "ordinary", "nfs", "gpfs"
# Seeds take them in turn. Those that can keep a journal have more to go wrong.
DRIVERS = (
    *("posix", "subfiling", "family", "posix", "log", "memory", "subfiling"),
    *("posix", "faults", "splitter", "subfiling", "posix", "mpio"),
)


@dataclass(frozen=True)
class Setting:
    driver: str
    hdf5: bool
    locks: str = "ordinary"
    two_users: bool = False

    @classmethod
    def draw(cls, seed, random):
        locks, two_users = random.choice(LOCKS), random.random() < 0.3
        return cls(DRIVERS[seed % len(DRIVERS)], seed % 2 == 1, locks, two_users and can_be_users())

    @property
    def can_stage(self):
        """And so keep a journal."""
        return self.driver not in ("family", "memory", "splitter")

    def file_name(self, stem):
        return f"{stem}%d" if self.driver == "family" else stem

    def get_driver(self, creating):
        """An old file may be an outsider's, so a set is left to be recognised."""
        if self.driver == "subfiling":
            return striped(stripe_size=4096) if creating else None
        options = {
            "family": {"member_size": 4096},
            "memory": {"backing_store": True},
            "faults": {"short": 3000},
        }
        return vfd.get_driver(self.driver, **options.get(self.driver, {}))


def can_be_users():
    """Root in a container may have no other users to become."""
    with open("/proc/self/uid_map") as file:
        ranges = [map(int, line.split()) for line in file]
    return os.geteuid() == 0 and any(a <= USERS[0] and USERS[1] < a + n for a, _, n in ranges)
