"""Group G: random programs against a model."""

import numpy as np

import vfd
from vfd._request.buffers import Integers

from ._case import alone, case
from ._trial import Trial

_LARGEST = 6000


class Program:
    """Operations that all ranks choose alike from a seed, on a file and on an array."""

    OPERATIONS = ("scalars", "vector", "selection", "resize", "flush", "reopen")

    def __init__(self, t: Trial) -> None:
        self.t, self.file, self.model = t, t.create(500), np.zeros(500, np.uint8)

    def perform(self, operation: str, seed: int) -> None:
        getattr(self, operation)(np.random.default_rng(seed))
        self.t.holds(self.file, self.model)

    def _transfer(self, random: np.random.Generator) -> vfd.Transfer:
        return list(vfd.Transfer)[random.integers(3)]

    def _pieces(self, random: np.random.Generator, most: int) -> tuple[Integers, Integers]:
        """Cut the file at random, and give each piece new bytes and a rank, or leave it."""
        cuts = np.sort(random.integers(0, len(self.model) + 1, random.integers(2, most)))
        owners = random.integers(-1, self.t.size, len(cuts) - 1)
        for start, stop in zip(cuts[:-1][owners >= 0], cuts[1:][owners >= 0], strict=True):
            self.model[start:stop] = random.integers(0, 256, stop - start)
        order = random.permutation(len(owners))
        mine = order[owners[order] == self.t.rank]
        return cuts[mine], np.diff(cuts)[mine]

    def scalars(self, random: np.random.Generator) -> None:
        addrs, sizes = self._pieces(random, 6)
        transfer = self._transfer(random)
        for turn in range(5):
            addr, size = (addrs[turn], sizes[turn]) if turn < len(addrs) else (0, 0)
            self.file.write(addr, self.model[addr : addr + size], transfer=transfer)

    def vector(self, random: np.random.Generator) -> None:
        addrs, sizes = self._pieces(random, 200)
        vector = vfd.Vector(addrs, sizes, self.model, offsets=addrs)
        self.file.write_vector(vector, transfer=self._transfer(random))
        self.t.barrier()
        # Reads may overlap, and each rank's are its own.
        own = np.random.default_rng([int(random.integers(1 << 30)), self.t.rank])
        addrs = own.integers(0, len(self.model), own.integers(0, 40))
        sizes = np.minimum(own.integers(0, 300, len(addrs)), len(self.model) - addrs)
        got = np.full(sizes.sum(), 0xFF, np.uint8)
        self.file.read_vector(vfd.Vector(addrs, sizes, got), transfer=self._transfer(random))
        wanted = (self.model[addr : addr + size] for addr, size in zip(addrs, sizes, strict=True))
        self.t.equal(got, b"".join(map(bytes, wanted)), "a vector")

    def selection(self, random: np.random.Generator) -> None:
        dtype = np.dtype(f"u{2 ** random.integers(4)}")
        addr, inner = int(random.integers(20)), random.integers(1, 8, random.integers(3)).tolist()
        extent = ((len(self.model) - addr) // (dtype.itemsize * int(np.prod(inner))), *inner)
        stored = (
            self.model[addr:][: dtype.itemsize * int(np.prod(extent))].view(dtype).reshape(extent)
        )
        steps = random.choice([1, 1, 2, 3, -1, -2], len(extent)).tolist()
        key = tuple(slice(int(random.integers(2)) or None, None, step) for step in steps)
        region = stored[key]
        region[...] = random.integers(0, 256, region.shape)
        share = (
            *[slice(None)] * random.integers(len(extent)),
            slice(self.t.rank, None, self.t.size),
        )
        selection, mine = vfd.Selection(extent)[key][share], region[share]
        part = vfd.Part(addr, selection, mine.copy("F" if random.integers(2) else "C"))
        self.file.write_selection(part, transfer=self._transfer(random))
        self.t.barrier()
        got = np.full(region.shape, 7, dtype)
        whole = vfd.Part(addr, vfd.Selection(extent)[key], got)
        self.file.read_selection(whole, transfer=self._transfer(random))
        self.t.equal(got, region, "a selection")

    def resize(self, random: np.random.Generator) -> None:
        size = int(random.integers(100, _LARGEST))
        self.file.set_eoa(size)
        if size < len(self.model) or random.integers(2):
            self.file.truncate()
        self.model = np.append(self.model, np.zeros(size, np.uint8))[:size]

    def flush(self, random: np.random.Generator) -> None:
        self.file.flush(sync=False)

    def reopen(self, random: np.random.Generator) -> None:
        self.file.close()
        self.file = self.t.open("a" if random.integers(2) else "r+")

    def finish(self) -> None:
        self.file.close()
        self.t.stored(self.model)


@case("G shared program", range(3), transfers=False)
def shared_program(t: Trial, seed: int) -> None:
    """The ranks run 30 random writes, cuts, flushes and reopenings, drawn from that seed, and
    compare the whole file with a model after each.
    """
    random, program = np.random.default_rng(seed), Program(t)
    with program.file:
        for operation in random.choice(Program.OPERATIONS, 30):
            program.perform(operation, int(random.integers(1 << 30)))
        program.finish()


@alone("G state machine", needs="writable hypothesis")
def state_machine(t: Trial) -> None:
    """Hypothesis draws programs of writes, reads, cuts, flushes and reopenings, and compares the
    file with a model. It shrinks a failure to the short program that is shown.
    """
    from ._machine import explore

    explore(t)
