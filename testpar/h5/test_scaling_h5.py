"""The counts for HDF5 files and the journal in docs/scaling.md, taken on the real calls."""

from collections import Counter

import pytest
from test_scaling import counting

import vfd
from vfd._ranks import team as _team


@pytest.mark.mpi(2, 4)
@pytest.mark.parametrize("journal", [False, True])
def test_collectives_do_not_grow_with_the_ranks(comm, folder, journal):
    counts, duplicate, found = Counter(), _team._duplicate, {}

    def count(name, call, *arguments, **keywords):
        counts.clear()
        result = call(*arguments, **keywords)
        found[name] = counts["collectives"]
        return result

    def write_in_a_block(dataset):
        with dataset.collective:
            dataset[comm.rank] = 1

    def make_own_groups():
        with file.share() as shared:
            for number in range(comm.rank + 1):
                with shared.create_group(f"{comm.rank}/{number}") as group:
                    group["x"] = number

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_team, "_duplicate", lambda given: counting(counts)(duplicate(given)))
        file = count("open", vfd.h5.File, folder / "f.h5", "w", comm=comm, journal=journal)
        plain = count("create", file.create_dataset, "plain", (comm.size,), "i4")
        count("attribute", plain.attrs.create, "a", "text")
        count("data=", file.create_dataset, "data", data=[1])
        count("block", write_in_a_block, plain)
        packed = file.create_dataset("packed", (comm.size,), "i4", chunks=(1,), compression=1)
        count("filtered block", write_in_a_block, packed)
        count("share", make_own_groups)
        count("flush", file.flush)
        count("close", file.close)
    expected = {
        "open": 15,
        "create": 0,
        "attribute": 0,
        "data=": 2,
        "block": 1,
        "filtered block": 8,
    }
    expected |= {"flush": 6, "close": 14} if journal else {"flush": 5, "close": 10}
    expected["share"] = 22 if journal else 25
    assert found == expected, found
