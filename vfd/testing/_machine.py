"""The Hypothesis state machine. Every address and size is drawn, so that a failure shrinks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, Phase, settings, stateful
from hypothesis import strategies as st

import vfd
from vfd._request.buffers import Integers

from ._report import Calls
from ._trial import Trial, noise

_ADDRESSES = st.integers(0, 70_000) | st.sampled_from([2**n for n in range(6, 17)])
_SIZES = st.integers(1, 9000) | st.sampled_from([512, 4096])
_PIECES = st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 600)), min_size=1, max_size=20)
_ROWS, _WIDTHS, _GAPS = st.integers(1, 40), st.integers(1, 64), st.integers(0, 600)


class Machine(stateful.RuleBasedStateMachine):
    """Only the rules that read do so, since a read may make a driver store what it held back."""

    def __init__(self, t: Trial) -> None:
        super().__init__()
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

    @stateful.rule(addr=_ADDRESSES, size=_SIZES)
    def write(self, addr: int, size: int) -> None:
        self._cover(addr + size)
        self.file.write(addr, self._new_bytes(np.arange(addr, addr + size)))

    @stateful.rule(addr=_ADDRESSES, size=_SIZES)
    def read(self, addr: int, size: int) -> None:
        self._cover(addr + size)
        self.t.equal(self.file.read(addr, size), self.model[addr : addr + size], "the file", addr)

    @stateful.rule(addr=_ADDRESSES, gaps_and_sizes=_PIECES)
    def write_vector(self, addr: int, gaps_and_sizes: list[tuple[int, int]]) -> None:
        addrs, sizes, places = self._vector(addr, gaps_and_sizes)
        self.file.write_vector(vfd.Vector(addrs, sizes, self._new_bytes(places)))

    @stateful.rule(addr=_ADDRESSES, gaps_and_sizes=_PIECES)
    def read_vector(self, addr: int, gaps_and_sizes: list[tuple[int, int]]) -> None:
        addrs, sizes, places = self._vector(addr, gaps_and_sizes)
        got = np.full(len(places), 0xFF, np.uint8)
        self.file.read_vector(vfd.Vector(addrs, sizes, got))
        self.t.equal(got, self.model[places], "the vector's buffer")

    @stateful.rule(addr=_ADDRESSES, rows=_ROWS, width=_WIDTHS, gap=_GAPS)
    def write_selection(self, addr: int, rows: int, width: int, gap: int) -> None:
        selection, places = self._rows(addr, rows, width, gap)
        data = np.frombuffer(self._new_bytes(places), np.uint8).reshape(rows, width)
        self.file.write_selection(vfd.Part(addr, selection, data))

    @stateful.rule(addr=_ADDRESSES, rows=_ROWS, width=_WIDTHS, gap=_GAPS)
    def read_selection(self, addr: int, rows: int, width: int, gap: int) -> None:
        selection, places = self._rows(addr, rows, width, gap)
        got = np.full((rows, width), 0xFF, np.uint8)
        self.file.read_selection(vfd.Part(addr, selection, got))
        self.t.equal(got, self.model[places], "the selection's array")

    @stateful.rule(size=_ADDRESSES)
    def truncate(self, size: int) -> None:
        self._cover(size)
        self.model = self.model[:size]
        self.file.set_eoa(size)
        self.file.truncate()
        self.t.equal(self.file.eof, size, "the stored size")

    @stateful.rule()
    def flush(self) -> None:
        self.file.flush(sync=False)

    @stateful.rule(mode=st.sampled_from(["r+", "a", "w"]))
    def reopen(self, mode: str) -> None:
        self.file.close()
        self.file = self.t.open(mode)
        self.model = self.model[: 0 if mode == "w" else None]
        self.t.equal(self.file.eof, len(self.model), "the stored size")

    def teardown(self) -> None:
        self.file.close()
        self.t.stored(self.model)


def explore(t: Trial) -> None:
    chosen = settings(
        max_examples=12,
        stateful_step_count=15,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    stateful.run_state_machine_as_test(lambda: Machine(t), settings=chosen)  # type: ignore[arg-type, no-untyped-call, unused-ignore]
