"""What `install` was given, and how a file with `driver="mpio"` is opened by that."""

from __future__ import annotations

from dataclasses import dataclass

import vfd

from .._bridge.types import Anything
from .._core.options import Journal, Options
from .._file import File
from .drivers import driver_for
from .dropped import close_dropped


@dataclass
class Settings:
    driver: vfd.Driver | None = None
    journal: Journal = False
    is_installed: bool = False


settings = Settings()


class MpioFile(File):
    """What differs for a program that believes it has a parallel build of h5py."""

    @property
    def driver(self) -> str:
        return "mpio"

    @property
    def atomic(self) -> bool:
        return self.vfd_session.options.atomic

    @atomic.setter
    def atomic(self, value: bool) -> None:
        self.vfd_session.options.atomic = bool(value)

    def flush(self, *, sync: bool = True) -> None:
        super().flush(sync=sync)


class _MpioOptions(Options):
    def check(self, team: vfd.Team) -> None:
        super().check(team)
        with team.step("closing dropped files"):
            close_dropped(self.path, self.mode, team)
        self.driver = driver_for(self.driver, self.path, self.mode, team)


def parallel_options(
    path: Anything, mode: str, comm: Anything, info: Anything, keywords: dict[str, Anything]
) -> Options:
    driver, journal = settings.driver, False if mode == "r" else settings.journal
    if info and (driver is None or driver == vfd.get_driver("mpio")):
        driver = vfd.get_driver("mpio", hints=info)
    return _MpioOptions(
        path, mode, driver, comm, False, journal, "first", keywords, as_parallel_build=True
    )
