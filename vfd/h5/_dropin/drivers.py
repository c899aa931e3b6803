"""Which driver opens a file, for a program that names none of ours."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

import vfd

from .._store.store import innermost


def driver_for(
    chosen: vfd.Driver | None, path: str, mode: str, team: vfd.Team
) -> vfd.Driver | None:
    """Collective. `chosen` is what `install` was given."""
    if mode in ("r", "r+", "a"):
        name = team.from_first("which driver", lambda: _other_driver(chosen, path))
        chosen = chosen if name is None else vfd.get_driver(name)
    return _needing_no_other_rank(chosen)


def serial_driver_for(chosen: vfd.Driver | None, path: str, mode: str) -> vfd.Driver | None:
    """The same for a file with no communicator, which never needs MPI."""
    if chosen is None or chosen.name == "mpio":
        return None
    return None if mode in ("r", "r+", "a") and _other_driver(chosen, path) else chosen


def _other_driver(chosen: vfd.Driver | None, path: str) -> str | None:
    """The name of the driver that wrote a file, if `chosen` has to give way to that."""
    core = innermost(chosen)
    if chosen is not None and (core is None or chosen.recognises(path)):
        return None
    for name in vfd.available_drivers():
        with suppress(Exception):  # `vfd.open` warns of a broken plugin.
            if vfd.get_driver(name).recognises(path):
                return name
    has_a_format = core is not None and type(core).recognises is not vfd.Driver.recognises
    return "mpio" if has_a_format and os.path.exists(path) else None


def _needing_no_other_rank(driver: vfd.Driver | None) -> vfd.Driver | None:
    """Many libraries wait in MPI calls that hold the GIL, which stops subfiling's concentrators."""
    if isinstance(driver, vfd.Wrapper) and driver.inner is not None:
        inner = (
            driver.inner if isinstance(driver.inner, vfd.Driver) else vfd.get_driver(driver.inner)
        )
        return replace(driver, inner=_needing_no_other_rank(inner))
    if driver is not None and driver.name == "subfiling" and vars(driver)["independent"] is None:
        return replace(driver, **{"independent": "direct"})
    return driver
