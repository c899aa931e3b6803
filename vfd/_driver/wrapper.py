"""Drivers that sit on another driver. The one at the bottom of such a chain is its *core*."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

from vfd._driver.aligning import aligned
from vfd._driver.driver import Access, Capabilities, Driver, OpenRequest
from vfd._driver.forwarding import (
    PassingTheOutcome,
    WrapperHandle,
    give_up,
    hears_the_outcome,
    may_change_bytes,
)
from vfd._driver.handle import Handle, classes_named_by
from vfd._driver.registry import get_driver
from vfd._errors import OptionError


@dataclass(frozen=True)
class Wrapper(Driver):
    """A driver that adds something to another. Subclass it, and override `wrap`.

    It has the capabilities of the inner driver, except `thread_safe`. Set the class variable
    `works_in_parallel` to say whether several ranks may share a file through it. If you do not,
    they may unless its handle overrides `read` or `write`.

    Set `above_journal` to have a journal lie beneath the wrapper, so that it holds only the bytes
    that the wrapper stores. All that changes must then be stored through the inner handle.

    To own files beside the data, override `recognises`, and add them to `files`. Their names must
    contain the file's name. The framework then opens such a file through this wrapper when no
    driver is named, renames those files when a staged file is committed, and removes them.

    Parameters
    ----------
    inner : Driver or str, optional
        By default it is chosen as `vfd.open` would choose a driver.
    """

    inner: Driver | str | None = None
    works_in_parallel: ClassVar[bool | None] = None
    above_journal: ClassVar[bool] = False

    def wrap(self, inner: Handle, request: OpenRequest) -> Handle:
        """Return the handle to put over the inner driver's, usually a `WrapperHandle`."""
        return WrapperHandle(inner)

    @property
    def capabilities(self) -> Capabilities:
        # A subclass's own state is not known to be safe for threads, nor its blocks for ranks.
        able, works = inner_of(self).capabilities, self.works_in_parallel
        if works is None:
            works = able.parallel and not _expected_to_change_bytes(type(self).wrap)
        return replace(able, thread_safe=False, parallel=able.parallel and works)

    def open(self, request: OpenRequest) -> Handle:
        handle = inner_of(self).open(request)
        try:
            with request.team.step(f"open {self.name}"):
                handle = inner = aligned(handle, request.mode, request.team.size)
                handle = self.wrap(inner, request)
                if hears_the_outcome(inner) and not hears_the_outcome(handle):
                    handle = aligned(handle, request.mode, request.team.size)
                    handle = PassingTheOutcome(handle, inner)
                if request.team.size > 1 and handle is not inner:
                    self._require_parallel(handle)
        except Exception:
            give_up(handle, request.mode)
            raise
        return handle

    def _require_parallel(self, handle: Handle) -> None:
        """For a handle whose class could not be foreseen from `wrap`."""
        if may_change_bytes(type(handle)) and is_silent_on_ranks(self):
            raise NotParallelError(
                f"the {self.name} wrapper overrides read or write, so it works in one process "
                "only, unless it says works_in_parallel = True"
            )

    def check(self, request: OpenRequest) -> None:
        inner_of(self).check(request)

    def delete(self, path: str) -> None:
        inner_of(self).delete(path)

    def clear(self, path: str) -> None:
        """Nothing: the framework removes the files that a wrapper recognises and lists."""

    def access(self, path: str) -> Access:
        return inner_of(self).access(path)

    def local_path(self, path: str) -> str | None:
        return inner_of(self).local_path(path)

    def can_lock(self, path: str) -> bool:
        return inner_of(self).can_lock(path)

    def files(self, path: str) -> list[str]:
        return inner_of(self).files(path)

    def describe(self, path: str) -> dict[str, int | str]:
        return inner_of(self).describe(path)


class NotParallelError(OptionError):
    """A wrapper that had stated nothing has turned out to change bytes."""


def is_silent_on_ranks(driver: Driver) -> bool:
    """Whether it is a wrapper of which only the handle can tell if it works in parallel."""
    if not isinstance(driver, Wrapper) or driver.works_in_parallel is not None:
        return False
    return type(driver).capabilities is Wrapper.capabilities


@cache
def _expected_to_change_bytes(wrap: Callable[..., Handle]) -> bool:
    """For a wrapper that states nothing. It can only refuse: a "no" is checked on the handle."""
    return any(map(may_change_bytes, classes_named_by(wrap)))


def inner_of(wrapper: Wrapper) -> Driver:
    inner = wrapper.inner
    return inner if isinstance(inner, Driver) else get_driver(inner or "posix")


def chain(driver: Driver | None) -> list[Driver]:
    """A driver and those beneath it, outermost first, as far as they have been chosen."""
    if isinstance(driver, Wrapper) and driver.inner is not None:
        return [driver, *chain(inner_of(driver))]
    return [] if driver is None else [driver]


def core_of(driver: Driver | None) -> Driver | None:
    """The driver under all wrappers, or None where that is still to be chosen."""
    return next((layer for layer in chain(driver) if not isinstance(layer, Wrapper)), None)


def completed(driver: Driver | None, choose: Callable[[], Driver]) -> Driver:
    """The chain with `choose()` in the place of a driver that was left open."""
    if not isinstance(driver, Wrapper):
        return choose() if driver is None else driver
    inner = completed(None if driver.inner is None else inner_of(driver), choose)
    return driver if inner is driver.inner else replace(driver, inner=inner)


def local_file(driver: Driver, path: str) -> str | None:
    """The driver's `local_path`, if the driver has said that it uses local files."""
    core = core_of(driver) or get_driver("posix")
    able = core.capabilities
    says_so = able.locking or able.staged or core.can_lock(path)
    if says_so or type(core).local_path is not Driver.local_path:
        return driver.local_path(path)
    return None
