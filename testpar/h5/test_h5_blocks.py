"""Writes that wait for a block to end, against all that could miss them, and meetings in blocks."""

import zlib
from contextlib import suppress
from unittest import mock
from warnings import catch_warnings

import h5py
import pytest
from helpers import tuned
from test_h5_parallel import create, stock

import vfd

mpi, each = pytest.mark.mpi, pytest.mark.parametrize


@mpi(2)
@each("whole_file", [False, True])
def test_another_files_copy_has_the_blocks_writes(comm, folder, whole_file):
    with create(comm, folder) as file, vfd.h5.File(folder / "copy.h5", "w", comm=comm) as other:
        dataset = file.create_dataset("d", (2,), "i4", compression="gzip")
        with (file if whole_file else dataset).collective:
            dataset[comm.rank] = comm.rank + 1
            other.copy(dataset, "d")
        assert other["d"][...].tolist() == [1, 2]


@mpi(2)
def test_one_rank_cannot_copy_a_dataset_whose_writes_wait(comm, folder):
    with create(comm, folder) as file, vfd.h5.File(folder / f"{comm.rank}.h5", "w") as own:
        dataset = file.create_dataset("d", (2,), "i4", compression="gzip")
        with dataset.collective:
            dataset[comm.rank] = comm.rank + 1
            with pytest.raises(NotImplementedError, match="after the collective block"):
                own.copy(dataset, "d")
        own.copy(dataset, "d")
        assert own["d"][...].tolist() == [1, 2]


@mpi(2)
@each("filters", [None, "gzip"])
def test_a_later_write_beats_those_of_a_broken_inner_block(comm, folder, filters):
    with create(comm, folder) as file:
        inner = file.create_dataset("inner", (2, 100), "i4", compression=filters)
        with file.create_dataset("outer", (2,), "i4").collective:
            with suppress(LookupError), inner.collective:
                for column in range(0, 100, 2):
                    inner[comm.rank, column] = 1
                raise LookupError
            inner[comm.rank] = 2
    with stock(comm, folder) as file:
        assert (file["inner"][...] == 2).all()


@mpi(2)
def test_a_subclass_reads_its_own_waiting_writes(comm, folder):
    class Field(h5py.Dataset):
        pass

    with create(comm, folder) as file:
        dataset = file.create_dataset("d", (2,), "i4", compression="gzip")
        field = Field(dataset.id)
        with dataset.collective:
            field[comm.rank] = 5
            field[comm.rank] += 1
        assert dataset[...].tolist() == field[...].tolist() == [6, 6]


@mpi(2)
def test_chunks_outside_the_shape_do_not_count_as_space(comm, folder):
    if comm.rank == 0:
        with h5py.File(folder / "f.h5", "w", libver="latest") as file:
            dataset = file.create_dataset("d", (2, 4), "i4", chunks=(1, 2), maxshape=(9, None))
            for corner in (0, 0), (1, 0), (0, 4), (1, 4):
                dataset.id.write_direct_chunk(corner, bytes(8))
    comm.Barrier()
    with vfd.h5.File(folder / "f.h5", "r+", comm=comm) as file, file["d"].collective:
        file["d"][comm.rank] = comm.rank + 1
    with stock(comm, folder) as file:
        assert file["d"][...].tolist() == [[1] * 4, [2] * 4]


@mpi(2)
@each("layout", [{}, {"compression": 0}], ids=["contiguous", "gzip"])
def test_deleting_and_creating_in_a_loop_reuses_space(comm, folder, layout):
    with create(comm, folder) as file:
        for number in range(20):
            file.pop("d", None)
            with file.collective:
                file.create_dataset("d", (2, 1 << 16), "u1", **layout)[comm.rank] = number
    with stock(comm, folder) as file:
        assert (file["d"][...] == 19).all() and file.id.get_filesize() < 5 << 17


@mpi(2)
@each("absent", [False, True])
def test_a_late_rank_does_not_end_the_meetings_of_later_blocks(comm, folder, absent):
    def block(seconds, *, in_turn):
        meetings._settings = meetings._settings._replace(meeting_ms=1000 * seconds)
        with mock.patch.object(meetings, "all_move_now", recorded), dataset.collective:
            if in_turn and comm.rank == 1:
                comm.Barrier()  # Rank 0 has given up by now.
            if not (in_turn and absent and comm.rank == 1):
                dataset[:, comm.rank] = seconds + 1
            if in_turn and comm.rank == 0:
                comm.Barrier()
        return met.pop() if met else False

    def recorded(*arguments, **keywords):
        met.append(honest(*arguments, **keywords))
        return met[-1]

    with tuned(meeting_ms=1), create(comm, folder) as file:
        dataset, met = file.create_dataset("d", (300, 2, 512), "f8"), []
        meetings = file.vfd_session.store.meetings
        honest = meetings.all_move_now
        assert not block(0.01, in_turn=True)
        assert block(20, in_turn=False) and block(20, in_turn=False)
        assert (dataset[...] == 21).all()


@mpi(2, 3)
@each("landing", ["flush", "close", "share", "block", "exit"])
@each("how", [{}, {"journal": True}, {"staged": True}])
def test_a_write_outside_a_block_waits(comm, folder, landing, how):
    expected = [[rank + 1] * 9 for rank in range(comm.size)]
    with vfd.h5.File(folder / "f.h5", "w", comm=comm, **how) as file:
        dataset = file.create_dataset("d", (comm.size, 9), "i4", compression="gzip")
        with pytest.warns(RuntimeWarning, match="a barrier is not enough") as caught:
            dataset[comm.rank, :4] = comm.rank + 1
            file["d"][comm.rank, 4:] = comm.rank + 1
        assert len(caught) == 1 and dataset[comm.rank].tolist() == expected[comm.rank]
        if landing == "flush":
            file.flush()
        elif landing in ("share", "block"):
            with file.share() if landing == "share" else dataset.collective:
                pass
        if landing == "close":
            file.commit() if "staged" in how else file.close()
        elif landing != "exit":
            assert dataset[...].tolist() == expected
    with stock(comm, folder) as file:
        assert file["d"][...].tolist() == expected


@mpi(2)
@each("first", [0, 1])
def test_waiting_writes_keep_the_order_that_the_ranks_gave_them(comm, folder, first):
    with create(comm, folder) as file, catch_warnings(action="ignore"):
        dataset = file.create_dataset("d", (4,), "i4", chunks=(2,), compression="gzip")
        if comm.rank == first:
            dataset[:] = 1
        comm.Barrier()
        if comm.rank != first:
            dataset[0] = 2
        with dataset.collective:
            if comm.rank != first:
                dataset[1] = 3
        if comm.rank == first:
            dataset[3] = 1
        dataset.id.write_direct_chunk((2,), zlib.compress(b"\4\0\0\0" * 2))
        assert dataset[:].tolist() == [2, 3, 4, 4]


@mpi(2)
def test_waiting_writes_that_an_exit_drops_are_told_of(comm, folder):
    with pytest.warns(RuntimeWarning) as caught, suppress(SystemExit), create(comm, folder) as file:
        file.create_dataset("d", (2,), "i4", compression="gzip")[comm.rank] = 1
        raise SystemExit(3)
    assert any("writes are lost" in str(each.message) for each in caught)


@mpi(2)
def test_reading_many_waiting_writes_does_not_make_them_newer(comm, folder):
    with create(comm, folder) as file, catch_warnings(action="ignore"):
        dataset = file.create_dataset("d", (30,), "i4", compression="gzip")
        for rank in (0, 1):
            if comm.rank == rank:
                dataset[0] = rank + 1
            comm.Barrier()
        for index in range(1, 30) if comm.rank == 0 else ():
            dataset[index] = index
            assert dataset[: index + 1].tolist() == [1, *range(1, index + 1)]
        file.flush()
        assert dataset[:].tolist() == [2, *range(1, 30)]


@mpi(2)
@each("found_by", ["close", "share"])
def test_ranks_that_differ_leave_no_deleted_dataset_open(comm, folder, found_by):
    with create(comm, folder) as file:
        file.create_dataset("d", (900, 900), "i1", chunks=(10, 900))
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET)
    with (
        pytest.raises(vfd.MismatchError) as caught,
        vfd.h5.File(folder / "f.h5", "r+", comm=comm) as file,
    ):
        del file["d"]
        file.attrs["rank"] = comm.rank
        file.vfd_session.store.metadata.clear()  # As in a large file, freeing it must read.
        if found_by == "share":
            file.share().__enter__()
    assert not any("failed too" in note for note in getattr(caught.value, "__notes__", ()))
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET) <= before
    with stock(comm, folder) as file:
        assert list(file) == ["d"]
