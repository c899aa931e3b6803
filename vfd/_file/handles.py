"""Opening and closing a driver's handle on all ranks, so that a failure on one hangs none."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from vfd._driver.aligning import aligned
from vfd._driver.driver import Driver, OpenRequest
from vfd._driver.forwarding import TakingTurns, give_up, hears_the_outcome
from vfd._driver.handle import Context, Handle
from vfd._driver.wrapper import NotParallelError
from vfd._errors import logged
from vfd._ranks.team import Team


class _Closed(Handle):
    """What a file has in place of its handle once that is closed."""

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return self.size()

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        return self.size()

    def truncate(self, size: int) -> None:
        self.size()

    def size(self) -> int:
        raise ValueError("the file is closed")


CLOSED = _Closed()


def open_handle(driver: Driver, request: OpenRequest, team: Team) -> Handle:
    """The handle that it returns is safe for threads."""
    handle = None
    try:
        with team.step("open: the handle"):
            handle = driver.open(request)
            handle = aligned(handle, request.mode, team.size)
    except Exception:
        drop_handle(handle, request, team)
        raise
    return handle if driver.capabilities.thread_safe else TakingTurns(handle)


def drop_handle(handle: Handle | None, request: OpenRequest, team: Team) -> None:
    """After a failure. It is a step, so that ranks without a handle meet those that close one."""
    with logged(f"closing {request.path!r} after a failure"), team.step("open: giving up"):
        if handle is not None:
            give_up(handle, request.mode)


def close_handle(handle: Handle, mode: str, team: Team, *, keep: bool) -> None:
    """`keep` tells a writer that the file is complete."""
    try:
        if mode != "r" and hears_the_outcome(handle):
            with team.step("close: the outcome"):
                handle.commit() if keep else handle.abort()
    finally:
        with team.step("close: the handle"):
            handle.close()


def rehearse(driver: Driver, request: OpenRequest, team: Team) -> None:
    """Raise if a wrapper's handle does not suit ranks. Reading shows that, and does no harm."""
    try:
        with in_use(driver, replace(request, mode="r"), team):
            pass
    except NotParallelError:
        raise
    except Exception:
        with logged(f"reading {request.path!r} before replacing it"):
            raise


@contextmanager
def in_use(driver: Driver, request: OpenRequest, team: Team) -> Iterator[Handle]:
    handle = open_handle(driver, request, team)
    try:
        yield handle
    except Exception:
        drop_handle(handle, request, team)
        raise
    close_handle(handle, request.mode, team, keep=True)
