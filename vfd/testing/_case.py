"""The list of cases, and how one is added to it."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import vfd

F = TypeVar("F", bound=Callable[..., None])


@dataclass(frozen=True)
class Case:
    """One test of a driver.

    Attributes
    ----------
    label, title : str
        The two parts of its name. Users select cases by their labels, so those never change.
    body, arguments
        It is called with a `Trial` and the arguments. Its docstring is shown when it fails.
    needs : tuple of str
        Without these capabilities, "hypothesis" or "stored_bytes", the case is skipped.
    transfers : bool
        Whether it runs once in each transfer mode.
    ranks : int
        The fewest ranks that it makes sense on.
    alone : bool
        Whether it always runs in one process, without `mpiexec`.
    suits : callable or None
        If given, the case exists only for the drivers that this accepts.
    """

    label: str
    title: str
    body: Callable[..., None]
    arguments: tuple[Any, ...]
    needs: tuple[str, ...]
    transfers: bool
    ranks: int
    alone: bool
    suits: Callable[[vfd.Driver], object] | None

    @property
    def about(self) -> str:
        return " ".join(inspect.cleandoc(self.body.__doc__ or "").split())


CASES: list[Case] = []


def case(
    name: str,
    *choices: Iterable[Any],
    title: str = "",
    needs: str = "writable",
    transfers: bool = True,
    ranks: int = 0,
    alone: bool = False,
    suits: Callable[[vfd.Driver], object] | None = None,
) -> Callable[[F], F]:
    """Add a case for each combination of `choices`. `title` is formatted with the combination."""

    def add(body: F) -> F:
        for arguments in itertools.product(*choices):
            label, titled = " ".join([name, *map(str, arguments)]), title.format(*arguments)
            wants = tuple(needs.split())
            CASES.append(
                Case(label, titled, body, arguments, wants, transfers, ranks, alone, suits)
            )
        return body

    return add


once = partial(case, transfers=False)
alone = partial(case, transfers=False, alone=True)
