"""The Hypothesis state machine. Every address and size is drawn, so that a failure shrinks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import vfd
from vfd._request.buffers import Integers

from ._case import F
from ._report import Calls
from ._trial import Failure, Trial, noise

_ADDRESSES = st.integers(0, 70_000) | st.sampled_from([2**n for n in range(6, 17)])
_SIZES = st.integers(1, 9000) | st.sampled_from([512, 4096])
_PIECES = st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 600)), min_size=1, max_size=20)
_ROWS, _WIDTHS, _GAPS = st.integers(1, 40), st.integers(1, 64), st.integers(0, 600)

_Step = tuple[str, dict[str, Any]]  # A method of `Machine`, and its arguments.
_STEPS: list[st.SearchStrategy[_Step]] = []


def _rule(**arguments: st.SearchStrategy[Any]) -> Callable[[F], F]:
    def add(method: F) -> F:
        _STEPS.append(st.tuples(st.just(method.__name__), st.fixed_dictionaries(arguments)))
        return method

    return add


class Machine:
    """Only the rules that read do so, since a read may make a driver store what it held back."""

    def __init__(self, t: Trial) -> None:
        self.t = replace(t, calls=Calls())
        self.file, self.model, self.writes = self.t.open("w"), np.zeros(0, np.uint8), 0

    def _cover(self, stop: int) -> None:
        """Allocate up to there, if the file is shorter."""
        if stop > len(self.model):
            self.file.set_eoa(stop)
            self.model = np.append(self.model, np.zeros(stop - len(self.model), np.uint8))

    def _new_bytes(self, places: Integers) -> bytes:
        self.writes += 1
        self.model[places] = data = noise(len(places), self.writes)
        return data.tobytes()

    def _vector(
        self, addr: int, pieces: list[tuple[int, int]]
    ) -> tuple[Integers, Integers, Integers]:
        """The addresses, the sizes, and the address of every byte, for (gap, size) pairs."""
        gaps, sizes = np.transpose(pieces)
        addrs = addr + np.cumsum(gaps + sizes) - sizes
        self._cover(int(addrs[-1] + sizes[-1]))
        return addrs, sizes, np.concatenate(list(map(np.arange, addrs, addrs + sizes)))

    def _rows(self, addr: int, rows: int, width: int, gap: int) -> tuple[vfd.Selection, Integers]:
        self._cover(addr + rows * (width + gap))
        places = addr + np.add.outer(np.arange(rows) * (width + gap), np.arange(width))
        return vfd.Selection((rows, width + gap))[:, :width], places.ravel()

    @_rule(addr=_ADDRESSES, size=_SIZES)
    def write(self, addr: int, size: int) -> None:
        self._cover(addr + size)
        self.file.write(addr, self._new_bytes(np.arange(addr, addr + size)))

    @_rule(addr=_ADDRESSES, size=_SIZES)
    def read(self, addr: int, size: int) -> None:
        self._cover(addr + size)
        self.t.equal(self.file.read(addr, size), self.model[addr : addr + size], "the file", addr)

    @_rule(addr=_ADDRESSES, gaps_and_sizes=_PIECES)
    def write_vector(self, addr: int, gaps_and_sizes: list[tuple[int, int]]) -> None:
        addrs, sizes, places = self._vector(addr, gaps_and_sizes)
        self.file.write_vector(vfd.Vector(addrs, sizes, self._new_bytes(places)))

    @_rule(addr=_ADDRESSES, gaps_and_sizes=_PIECES)
    def read_vector(self, addr: int, gaps_and_sizes: list[tuple[int, int]]) -> None:
        addrs, sizes, places = self._vector(addr, gaps_and_sizes)
        got = np.full(len(places), 0xFF, np.uint8)
        self.file.read_vector(vfd.Vector(addrs, sizes, got))
        self.t.equal(got, self.model[places], "the vector's buffer")

    @_rule(addr=_ADDRESSES, rows=_ROWS, width=_WIDTHS, gap=_GAPS)
    def write_selection(self, addr: int, rows: int, width: int, gap: int) -> None:
        selection, places = self._rows(addr, rows, width, gap)
        data = np.frombuffer(self._new_bytes(places), np.uint8).reshape(rows, width)
        self.file.write_selection(vfd.Part(addr, selection, data))

    @_rule(addr=_ADDRESSES, rows=_ROWS, width=_WIDTHS, gap=_GAPS)
    def read_selection(self, addr: int, rows: int, width: int, gap: int) -> None:
        selection, places = self._rows(addr, rows, width, gap)
        got = np.full((rows, width), 0xFF, np.uint8)
        self.file.read_selection(vfd.Part(addr, selection, got))
        self.t.equal(got, self.model[places], "the selection's array")

    @_rule(size=_ADDRESSES)
    def truncate(self, size: int) -> None:
        self._cover(size)
        self.model = self.model[:size]
        self.file.set_eoa(size)
        self.file.truncate()
        self.t.equal(self.file.eof, size, "the stored size")

    @_rule()
    def flush(self) -> None:
        self.file.flush(sync=False)

    @_rule(mode=st.sampled_from(["r+", "a", "w"]))
    def reopen(self, mode: str) -> None:
        self.file.close()
        self.file = self.t.open(mode)
        self.model = self.model[: 0 if mode == "w" else None]
        self.t.equal(self.file.eof, len(self.model), "the stored size")

    def teardown(self) -> None:
        self.file.close()
        self.t.stored(self.model)


def _failure_of(t: Trial, program: list[_Step]) -> Exception | None:
    try:
        state = Machine(t)
        try:
            for name, arguments in program:
                getattr(state, name)(**arguments)
            state.teardown()
        finally:
            state.file.abort()
    except Exception as error:
        return error
    return None


def explore(t: Trial) -> None:
    steps = st.lists(st.one_of(_STEPS))  # It has about five, so a program is three such lists.
    failures: list[tuple[list[_Step], Exception]] = []

    @settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(steps, steps, steps))
    def run(parts: tuple[list[_Step], ...]) -> None:
        if error := _failure_of(t, program := list(chain(*parts))):
            failures.append((program, error))
            raise Failure

    try:
        run()
    except Exception:
        if not failures:
            raise
    if failures:
        raise _shortest(t, *failures[-1])


def _shortest(t: Trial, program: list[_Step], error: Exception) -> Exception:
    """The error with its program. Hypothesis may stop shrinking before needless steps are gone."""
    for number in reversed(range(len(program))):
        if found := _failure_of(t, shorter := program[:number] + program[number + 1 :]):
            program, error = shorter, found
    for name, arguments in [*program, ("teardown", {})]:
        error.add_note(f"state.{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})")
    return error
