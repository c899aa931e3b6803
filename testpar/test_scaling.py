"""The message counts that docs/scaling.md gives, counted on the real calls."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from helpers import call_on_rank

import vfd
from vfd._ranks import team as _team
from vfd.testing._runner import run_jobs

SENDS = ("Send", "send", "Isend", "isend")
COLLECTIVES = ("Iallreduce", "allreduce", "bcast", "gather", "allgather", "Dup", "Split_type")


def counting(counts):
    """A class for the file's communicator that counts what goes through it."""

    def counted(name):
        def call(self, *arguments, **keywords):
            counts["sends" if name in SENDS else "collectives"] += 1
            return getattr(mpi.Intracomm, name)(self, *arguments, **keywords)

        return call

    mpi = vfd.load_mpi()
    return type("Counting", (mpi.Intracomm,), {name: counted(name) for name in SENDS + COLLECTIVES})


def count_messages(comm, folder):
    counts, duplicate, ranks, owners = Counter(), _team._duplicate, comm.size, 4

    def cost(call, *arguments, **keywords):
        """(collective calls on each rank, messages of all ranks together)."""
        comm.Barrier()
        counts.clear()
        comm.Barrier()
        call(*arguments, **keywords)
        comm.Barrier()
        found = counts["collectives"], comm.allreduce(counts["sends"])
        return found

    columns = vfd.Selection((512, ranks))[:, comm.rank]
    part = vfd.Part(0, columns, np.ones(512))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_team, "_duplicate", lambda given: counting(counts)(duplicate(given)))
        how = {"driver": vfd.get_driver("mpio", tuning={"max_aggregators": owners}), "comm": comm}
        files = []
        assert cost(lambda: files.append(vfd.open(folder / "f", "w", **how))) == (8, 0)
        with files[0] as file:
            assert cost(file.allocate, 8 * 512 * ranks) == (0, 0)
            assert cost(file.write_selection, part) == (0, 0)
            assert cost(file.write, comm.rank, b"x", transfer="collective") == (3, 0)
            exchanged = 2 * min(ranks, owners) * (ranks - 1)
            assert cost(file.write_selection, part, transfer="collective") == (8, exchanged)
            assert cost(file.flush) == (3, 0)
            assert cost(file.close) == (5, 0)
        driver = vfd.get_driver("subfiling", stripe_size=512, concentrators=2)
        with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
            file.allocate(8 * 512 * ranks)
            assert cost(file.write_selection, part) == (0, 2 * 2 * (ranks - 1))
            assert cost(file.read_selection, part, transfer="collective")[0] == 8


@pytest.mark.parametrize(
    "ranks", [2, 4, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 16))]
)
def test_the_model_of_messages(ranks):
    (outcome,) = run_jobs({"count": partial(call_on_rank, count_messages, {})}, ranks, 60)
    assert outcome.status == "passed", outcome.detail
