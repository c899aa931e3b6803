"""Group E, at large addresses. Every name starts with "E addresses", so that one can omit them."""

import os
import resource

import numpy as np

import vfd

from ._case import alone, case
from ._cases_options import size_options
from ._sparse import FORMS, Sparse, reach, require_reach
from ._trial import Trial, noise

_SCALES = {"4 KiB": 1 << 12, "1 MiB": 1 << 20, "16 MiB": 1 << 24, "4 GiB": 1 << 32}


@case("E addresses past 2**32")
def far(t: Trial) -> None:
    """Each rank writes just past 4 GiB by every kind of call. The start must stay a hole."""
    require_reach(t, 2**32 + 96 * t.size)
    data, base = noise(96, t.rank), 2**32 + 96 * t.rank
    with t.create(2**32 + 96 * t.size) as file:
        file.write(base, data[:32], **t.how)
        file.write_vector(vfd.Vector([base + 32, base + 48], 16, data[32:64]), **t.how)
        file.write_selection(
            vfd.Part(0, vfd.Selection(file.eoa)[base + 64 :][:32], data[64:]), **t.how
        )
        t.barrier()
        everyone = np.concatenate([noise(96, rank) for rank in range(t.size)])
        t.equal(file.read(2**32, len(everyone), **t.how), everyone, "the far bytes", 2**32)
        t.equal(file.read(0, len(everyone), **t.how), 0 * everyone, "the first bytes")
        t.equal(file.eof, file.eoa, "eof")


def _boundaries(t: Trial) -> list[int]:
    """Where a block may end, or an integer overflow, up to what the driver can afford."""
    round_numbers = {2**power for power in range(8, 42)} | {10**power for power in range(3, 13)}
    round_numbers |= {times << power for times in (3, 5, 25) for power in (20, 22, 24)}
    options = {times * size for size in size_options(t.driver).values() if size for times in (1, 2)}
    return sorted(n for n in round_numbers | options if 100 <= n <= reach(t).size - 100)


@alone("E addresses across every likely boundary, by", FORMS)
def boundaries(t: Trial, form: str) -> None:
    """Writes across each power of 2 and of 10, and the sizes in the driver's options, in rising
    order. Each side is read by itself. Then one side is rewritten, and all is read after reopening.
    """
    found, batch = _boundaries(t), reach(t).places // 2
    for first in range(0, len(found), batch):
        with Sparse(t) as sparse:
            for edge in found[first : first + batch]:
                sparse.write(edge - 41, 90, form)
                sparse.check_size()
                sparse.check_range(edge, edge + 49, form)
                sparse.check_range(edge - 60, edge, form)
                sparse.write(edge, 7, form)
            sparse.reopen()
            sparse.check()


@alone("E addresses after shrinking and growing, at a scale of", _SCALES)
def shrink_and_grow(t: Trial, name: str) -> None:
    """Writes at a few far-apart places, cuts some off, and grows the file again. What was cut off
    must be zeros, and what is then written at the same places must be there after reopening.
    """
    scale = _SCALES[name]
    require_reach(t, 3 * scale)
    places = [10, scale - 30, scale + 500, 2 * scale + 100]
    for cut in (0, scale, scale + 7):
        with Sparse(t) as sparse:
            for addr in places:
                sparse.write(addr, 60)
            if cut == scale:
                sparse.file.flush(sync=False)
                sparse.check()
            sparse.resize(cut)
            sparse.check_size()
            if cut:  # Otherwise the writes make it grow.
                sparse.resize(3 * scale - 1)
            for addr in places[::-1]:
                sparse.write(addr + 20, 10)
            sparse.check()
            sparse.reopen()
            sparse.check()


@alone("E addresses in a reopened file, at a scale of", ["4 KiB", "1 MiB", "16 MiB"])
def reopened(t: Trial, name: str) -> None:
    """Patches, shrinks, grows and replaces a file with holes, and reopens it after each step."""
    scale = _SCALES[name]
    require_reach(t, 3 * scale)
    places = [10, scale - 30, 2 * scale + 100]
    with Sparse(t) as sparse:
        for addr in places:
            sparse.write(addr, 60)
        sparse.reopen("r+")
        sparse.write(scale - 5, 9)
        for size in (scale + 9, 3 * scale):
            sparse.reopen("r+")
            sparse.check_size()
            sparse.resize(size)
        sparse.reopen("r+")
        sparse.check()
        sparse.write(places[-1], 60)
    with t.create(3 * scale) as file:
        t.equal(file.eof, 0, "the stored size after opening with w")
    with t.open("r") as file:
        for addr in places:
            t.equal(file.read(addr, 60), bytes(60), "the replaced file", addr)


@alone("E addresses at 300 places, with few descriptors to spare")
def many_places(t: Trial) -> None:
    """Writes every 128 KiB, while the process may open only 200 more files. A driver must bound
    the files that it keeps open, and lose nothing that its caches push out.
    """
    require_reach(t, 300 << 17)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    lower = min(max(map(int, os.listdir("/dev/fd"))) + 200, limits[0])
    resource.setrlimit(resource.RLIMIT_NOFILE, (lower, limits[1]))
    try:
        with Sparse(t) as sparse:
            for place in (*range(0, 300, 2), *range(299, 0, -2), 0, 2):
                sparse.write((place << 17) + sparse.size % 7, 30)
            sparse.reopen()
            sparse.check()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@alone("E addresses in a random program", range(2))
def far_program(t: Trial, seed: int) -> None:
    """Random writes, cuts and flushes near a few round addresses, with few reads in between, so
    that whatever the driver holds back piles up.
    """
    random = np.random.default_rng(seed)
    edges = [edge for edge in (4096, 2**16, 2**20, 2**22) if edge < reach(t).size] or [4096]
    with Sparse(t) as sparse:
        for step in random.integers(20, size=120):
            addr = int(random.choice(edges) + random.integers(-40, 40) * random.choice([0, 1, 100]))
            if step < 13:
                size = int(random.choice([1, 8, 96, 4096, 5000]))
                sparse.write(addr, size, FORMS[max(0, step - 10)])
            elif step < 15:
                sparse.resize(addr)
            elif step < 17:
                sparse.check_range(addr - 100, addr + 100)
            elif step == 17:
                sparse.check_size()
            elif step == 18:
                sparse.file.flush(sync=False)
            else:
                sparse.reopen("r+")
        sparse.reopen()
        sparse.check()
