"""SWMR and `refresh` on ranks."""

import pytest

import vfd


@pytest.mark.mpi(2)
def test_with_a_journal_a_datasets_flush_commits_for_readers_on_ranks(comm, folder):
    with vfd.h5.File(folder / "f.h5", "w", comm=comm, journal=True) as writer:
        dataset = writer.create_dataset("d", (0,), "i4", maxshape=(None,), compression="gzip")
        writer.swmr_mode = True
        with (
            vfd.h5.File(folder / "f.h5", comm=comm, swmr=True) as together,
            vfd.h5.File(folder / "f.h5", swmr=True) as alone,
        ):
            seen = together["d"], alone["d"]
            for step in 1, 2:
                dataset.append([comm.rank])
                dataset.flush()
                for each in seen:
                    each.refresh()
                    assert each[:].tolist() == [0, 1] * step
                comm.Barrier()


@pytest.mark.mpi(2)
def test_without_one_swmr_is_refused_and_the_file_goes_on(comm, folder):
    with vfd.h5.File(folder / "f.h5", "w", comm=comm, libver="latest") as writer:
        with pytest.raises(vfd.OptionError, match="SWMR"):
            writer.swmr_mode = True
        writer["x"] = 1
    with pytest.raises(vfd.OptionError, match="SWMR"):
        vfd.h5.File(folder / "f.h5", comm=comm, swmr=True)
