"""The driver's options, and HDF5's environment variables for those that are not given."""

import os
from dataclasses import dataclass, replace
from typing import Self

import vfd
import vfd.kit

from .sets import hosts
from .sets.finder import Finder
from .sets.geometry import LARGEST_STRIPE, MOST_SUBFILES

_LIMITS = {
    "stripe_size": LARGEST_STRIPE,
    "subfile_count": MOST_SUBFILES,
    "concentrators_per_node": MOST_SUBFILES,
    "concentrator_stride": 1 << 31,
    "concentrators": MOST_SUBFILES,
    "threads": 256,
}
# By the number that HDF5's selection criteria give each.
_PLACEMENTS = {"0": "concentrators_per_node", "1": "concentrator_stride", "3": "concentrators"}
_CRITERIA = "H5FD_SUBFILING_IOC_SELECTION_CRITERIA"
_VARIABLES = {
    "stripe_size": "H5FD_SUBFILING_STRIPE_SIZE",
    "concentrators_per_node": "H5FD_SUBFILING_IOC_PER_NODE",
    "threads": "H5FD_IOC_THREAD_POOL_SIZE",
    "subfile_dir": "H5FD_SUBFILING_SUBFILE_PREFIX",
    "config_dir": "H5FD_SUBFILING_CONFIG_FILE_PREFIX",
}


@dataclass(frozen=True)
class Settings(vfd.Driver):
    stripe_size: int | None = None
    subfile_count: int | None = None
    concentrators_per_node: int | None = None
    concentrator_stride: int | None = None
    concentrators: int | None = None
    threads: int | None = None
    subfile_dir: str | None = None
    config_dir: str | None = None
    tuning: vfd.kit.Tuning | None = None
    independent: str | None = None

    def __post_init__(self) -> None:
        for option, most in _LIMITS.items():
            if (value := getattr(self, option)) is not None and not 1 <= value <= most:
                raise vfd.OptionError(f"subfiling option {option}={value}: must be 1 to {most}")
        if sum(getattr(self, option) is not None for option in _PLACEMENTS.values()) > 1:
            raise vfd.OptionError(f"give only one of {', '.join(_PLACEMENTS.values())}")
        if self.independent is not None:
            way = str(self.independent).strip().lower()
            if way not in ("concentrators", "direct"):
                text = f"independent={self.independent!r}: expected concentrators or direct"
                raise vfd.OptionError(f"subfiling option {text}")
            object.__setattr__(self, "independent", way)
        for option in ("subfile_dir", "config_dir"):
            if folder := getattr(self, option):
                object.__setattr__(self, option, os.path.expanduser(folder))

    def with_variables(self, *, writing: bool) -> Self:
        """These options, with HDF5's environment variables for those that were not given."""
        try:
            return self._read_variables()
        except vfd.OptionError:
            if writing:
                raise
            # A reader can do without all but the folders, which the finder reads by itself.
            return self

    def _read_variables(self) -> Self:
        texts = {option: (name, _variable(name)) for option, name in _VARIABLES.items()}
        if any(getattr(self, option) for option in _PLACEMENTS.values()):
            del texts["concentrators_per_node"]
        # A bare number belongs to the placement that the program chose, and HDF5's default of one
        # for each node ignores it. Each of our placement options carries its own number.
        elif (criteria := _variable(_CRITERIA)) and not criteria.isdigit():
            kind, _, number = map(str.strip, criteria.partition(":"))
            if kind not in _PLACEMENTS:
                raise vfd.OptionError(f"{_CRITERIA}={criteria!r}: expected n, 0:n, 1:n or 3:n")
            if kind != "0" or not texts["concentrators_per_node"][1]:
                del texts["concentrators_per_node"]
                texts[_PLACEMENTS[kind]] = _CRITERIA, number or "1"
        found = {}
        for option, (name, text) in texts.items():
            if text and getattr(self, option) is None:
                try:
                    found[option] = getattr(vfd.get_driver("subfiling", **{option: text}), option)
                except vfd.OptionError as error:
                    raise vfd.OptionError(f"{name}: {error}") from None
        return replace(self, **found)

    def placement(self) -> hosts.Rule:
        if self.concentrator_stride:
            return "stride", self.concentrator_stride
        if self.concentrators:
            return "total", self.concentrators
        return "per_node", self.concentrators_per_node or 1

    def finder(self) -> Finder:
        return Finder(
            (self.config_dir, _variable(_VARIABLES["config_dir"])),
            (self.subfile_dir, _variable(_VARIABLES["subfile_dir"])),
        )


def _variable(name: str) -> str | None:
    return os.path.expanduser(os.environ.get(name, "").strip()) or None
