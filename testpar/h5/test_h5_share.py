"""Ranks as independent writers."""

import io
from contextlib import nullcontext, suppress
from unittest import mock

import numpy as np
import pytest
from helpers import driver_named, names
from test_h5_parallel import create, stock
from writers import require_alike, share_out, write_alone

import vfd

mpi, each, slow = pytest.mark.mpi, pytest.mark.parametrize, pytest.mark.slow


def compare(comm, folder, driver, how, libver):
    def own_part(work, numbers):
        return map(work, numbers[comm.rank :: comm.size])

    path, seed = folder / "f.h5", comm.size + len(driver)
    with vfd.h5.File(path, "w", comm=comm, driver=driver_named(driver), libver=libver, **how) as f:
        share_out(f, seed, own_part)
    if comm.rank == 0:
        assert not [name for name in names(folder) if "vfd-" in name]
        write_alone(folder / "alone.h5", seed, libver=libver)
        require_alike(path, folder / "alone.h5", seed)


@mpi(2)
def test_ranks_give_the_serial_file(comm, folder):
    compare(comm, folder, "mpio", {}, "earliest")


@slow
@mpi(3)
@each(
    ("driver", "how", "libver"),
    [
        ("posix", {"journal": True}, "latest"),
        ("mpio", {"staged": True}, "v110"),
        ("subfiling", {}, "latest"),
        ("subfiling", {"journal": True}, "earliest"),
    ],
)
def test_so_they_do_on_each_driver(comm, folder, driver, how, libver):
    compare(comm, folder, driver, how, libver)


@mpi(2)
def test_all_ranks_can_go_on_with_what_one_has_made(comm, folder):
    with create(comm, folder) as file:
        file.attrs["before"] = "text"
        with file.share() as shared, shared.create_group(f"r{comm.rank}") as group:
            group.attrs["who"] = f"rank {comm.rank}"
            group.create_dataset("unwritten", (2,), "i4")
            group.create_dataset("sparse", (2, 2), "i4", chunks=(1, 2), maxshape=(None, 2))[0] = 5
            with pytest.raises(io.UnsupportedOperation, match="shared now"):
                file.create_group("all")
        assert file[f"r{1 - comm.rank}"].attrs["who"] == f"rank {1 - comm.rank}"
        file["r1"].attrs["more"] = "text"
        file["r1/unwritten"][comm.rank] = 1
        file["r1/sparse"].append(np.full((1, 2), 7))
        del file["r0/sparse"]
        file["r0/new"] = np.arange(9)
    with stock(comm, folder) as file:
        assert file["r1/unwritten"][:].tolist() == [1, 1]
        assert file["r1/sparse"][:, 0].tolist() == [5, 0, 7, 7]


@mpi(2)
def test_one_ranks_exception_keeps_the_work_of_all(comm, folder):
    with create(comm, folder) as file:
        expected = pytest.raises(KeyError) if comm.rank else nullcontext()
        with expected, file.share() as shared:
            with shared.create_group(f"r{comm.rank}"):
                pass
            if comm.rank:
                raise KeyError
        with pytest.raises(ValueError, match="finished twice"), file.share() as shared:  # noqa: SIM117
            with shared.create_group("both"):
                pass
    with stock(comm, folder) as file:
        assert list(file) == ["both", "r0", "r1"]


@mpi(2)
def test_a_failed_rank_does_not_wait_for_ever_for_one_that_waits_for_it(comm, folder):
    patience = mock.patch("vfd._file.lending.lender.PATIENCE_SECONDS", 0.05)
    with (
        patience,
        pytest.raises(KeyError if comm.rank else vfd.Error),
        create(comm, folder) as file,
    ):
        try:
            with file.share():
                comm.recv(source=1) if comm.rank == 0 else {}["key"]
        finally:
            if comm.rank:
                comm.send(None, 0)


@mpi(2)
def test_ranks_must_name_the_same_datasets(comm, folder):
    with suppress(vfd.MismatchError), create(comm, folder) as file:
        file["a"] = file["b"] = [0]
        with pytest.raises(vfd.MismatchError), file.share("ab"[comm.rank]):
            pytest.fail("it began")
