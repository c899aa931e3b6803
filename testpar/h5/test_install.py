"""`vfd run` and `vfd.h5.install`: the stock h5py as a parallel build."""

import textwrap

import h5py
import pytest
from helpers import names, run, stock_contents, succeeds

import vfd

HEAD = """
import os, sys, h5py, numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
"""


def vfd_run(folder, code, *options, ranks=2):
    (folder / "program.py").write_text(HEAD + textwrap.dedent(code))
    return run("-m", "vfd", "run", *options, ranks=ranks, cwd=folder)


def test_the_high_level_names(tmp_path):
    code = """
        assert h5py.get_config().mpi and sys.argv[1:] == ["--driver", "-x"]

        class Mine(h5py.File):
            def __init__(self, name, mode):
                super().__init__(name, mode, "mpio", comm=comm, info=MPI.Info(), rdcc_nbytes=999)
            def close(self):
                self.attrs["closed by"] = f"rank {rank}"
                super().close()

        f = Mine("f.h5", "w")
        assert isinstance(f, Mine) and isinstance(f, h5py.File) and f.driver == "mpio"
        f.atomic = True
        assert f.atomic and f.id.get_mpi_atomicity()
        assert f.id.get_access_plist().get_fapl_mpio()[0].size == 2
        f.create_dataset("d", (2,), "i4", chunks=(1,), rdcc_nbytes=999)[rank] = rank + 1
        f.close()
        with h5py.File("f.h5") as plain, h5py.File("f.h5", "r+", driver="mpio", comm=comm) as again:
            assert plain.driver == "subfiling" and plain["d"][1] == again["d"][1] == 2
        with h5py.File(f"own{rank}.h5", "w") as plain:
            assert plain.driver == "sec2" and os.path.exists(f"own{rank}.h5.vfd-journal")
        with h5py.File("own0.h5", "a", driver="mpio", comm=comm.Barrier() or comm) as ordinary:
            ordinary["x"] = 1
    """
    options = "--driver", "subfiling", "-o", "stripe_size=1K", "--journal"
    succeeds(vfd_run(tmp_path, code, *options, "program.py", "--driver", "-x"))
    with vfd.h5.File(tmp_path / "f.h5") as file:
        assert (file.driver, file.attrs["closed by"]) == ("subfiling", "rank 0")
    with h5py.File(tmp_path / "own0.h5") as file:
        assert "x" in file


def test_the_low_level_names(tmp_path):
    code = """
        from h5py import h5d, h5f, h5fd, h5p, h5s, h5t
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fapl_mpio(comm, MPI.INFO_NULL)
        together = h5p.create(h5p.DATASET_XFER)
        together.set_dxpl_mpio(h5fd.MPIO_COLLECTIVE)
        assert together.copy().get_dxpl_mpio() == h5fd.MPIO_COLLECTIVE

        fid = h5f.create(b"f.h5", h5f.ACC_TRUNC, fapl=access)
        created = h5p.create(h5p.DATASET_CREATE)
        created.set_chunk((2,))
        created.set_deflate(1)
        for name, dcpl in (b"plain", None), (b"packed", created):
            did = h5d.create(fid, name, h5t.NATIVE_INT32, h5s.create_simple((4,)), dcpl)
            space = did.get_space()
            space.select_hyperslab((rank,), (2,), (2,))
            did.write(h5s.create_simple((2,)), space, np.full(2, rank + 1), dxpl=together)
        fid.close()

        with h5py.File(h5f.open(b"f.h5", h5f.ACC_RDWR, fapl=access)) as f:
            dataset = h5py.Dataset(h5d.open(f.id, b"packed"))
            chunk = dataset.id.read_direct_chunk((0,))[1]
            copy = f.create_dataset_like("copy", dataset)
            copy.id.write_direct_chunk((2 * rank,), chunk, dxpl=together)
            with dataset.collective:
                dataset[rank] = 7
    """
    succeeds(vfd_run(tmp_path, code, "-m", "program"))
    with h5py.File(tmp_path / "f.h5") as file:
        assert file["plain"][:].tolist() == file["copy"][:].tolist() == [1, 2, 1, 2]
        assert file["packed"][:].tolist() == [7, 7, 1, 2]


def test_access_lists_keep_what_they_were_given(tmp_path):
    code = """
        from h5py import h5f, h5fd, h5p

        def for_mpio(comm):
            access = h5p.create(h5p.FILE_ACCESS)
            access.set_fapl_mpio(comm, MPI.Info())
            return access

        own = comm.Dup()
        access = for_mpio(own).copy()
        for _ in range(2100):  # MPICH has 2048 communicators.
            for_mpio(own)
        own.Free()
        h5f.create(b"f.h5", fapl=access).close()
        access.set_fapl_core(backing_store=False)
        assert access.get_driver() == h5fd.CORE

        own, info = comm.Dup(), MPI.Info.Create({"cb_nodes": "1"})
        with h5py.File("f.h5", "w", driver="mpio", comm=own, info=info) as f:
            own.Free()
            found, hints = f.id.get_access_plist().get_fapl_mpio()
            assert (found.size, hints.get("cb_nodes")) == (2, "1")
            dataset = f.create_dataset("d", (2,), "i4", compression=1)
            with h5py._hl.dataset.CollectiveContext(dataset):
                dataset[rank] = 1
            assert dataset[:].sum() == 2
        if h5py.version.version_tuple >= (3, 16):  # It used to need all of its arguments.
            assert h5py._hl.files.make_fapl("mpio", comm=comm).get_driver() == h5fd.MPIO
        with h5py.File(f"own{rank}.h5", "w") as plain:
            assert type(plain) is h5py.File
    """
    succeeds(vfd_run(tmp_path, code, "program.py"))


def test_flush_syncs_and_a_stock_reader_keeps_nobody_out(tmp_path):
    code = """
        import os
        synced, fsync = [], os.fsync
        os.fsync = lambda fd: synced.append(fd) or fsync(fd)
        with h5py.File("f.h5", "r+", driver="mpio", comm=comm) as f:
            f["x"] = 1
            f.flush()
            assert synced
            with h5py.File("f.h5") as reader:
                assert "x" in reader
    """
    h5py.File(tmp_path / "f.h5", "w").close()
    with h5py.File(tmp_path / "f.h5"):
        succeeds(vfd_run(tmp_path, code, "--driver", "posix", "program.py"))
    assert "x" in stock_contents(tmp_path / "f.h5")


def test_no_rank_needs_anothers_python_to_write_a_set(tmp_path):
    """Rank 0 waits as a compiled library may: with the GIL held, so its concentrator stops."""
    code = """
        import ctypes, os, time
        for mode in "w", "r+":
            if rank == 0:
                os.mkfifo(mode)
            with h5py.File("f.h5", mode, driver="mpio", comm=comm) as f:
                dataset = f.require_dataset("d", (2,), "i4")
                if rank == 0:
                    ctypes.PyDLL(None).open(mode.encode(), os.O_RDONLY)
                else:
                    time.sleep(0.2)
                    dataset[1] += 1
                    open(mode, "w").close()
    """
    succeeds(vfd_run(tmp_path, code, "--driver", "subfiling", "program.py"))
    with vfd.h5.File(tmp_path / "f.h5") as file:
        assert file["d"][1] == 2


def test_files_that_are_dropped_or_flushed_and_closed_by_their_ids(tmp_path):
    code = """
        import pytest

        class Mine(h5py.Dataset):
            pass

        def add(name):
            f = h5py.File("f.h5", "a", driver="mpio", comm=comm)
            dataset = Mine(f.create_dataset(name, (2,), "i4", compression=1).id)
            with dataset.collective:
                dataset[rank] = 1
            return f

        add("dropped")
        with pytest.warns(RuntimeWarning, match="never closed"):
            h5py.File("f.h5").close()
        f = add("flushed")
        for _ in range(3):
            h5py.File("f.h5", "r", driver="mpio", comm=comm)["dropped"][()]
        assert len(sys.modules["vfd.h5._core.session"].open_sessions()) == 2
        with h5py.File(f"template{rank}.h5", "w") as template:
            template.create_dataset("g/unwritten", (2,), "i4")
            template.copy("g", f)
        f["g/unwritten"][rank] = 1
        del f["g"]
        empty = f.create_dataset(None, (2,), "i4", compression=1).ref
        rank and h5py.h5r.dereference(empty, f.id)
        with pytest.raises(BlockingIOError, match="still has the file open"):
            add("refused")
        h5py.h5f.flush(f.id)
        with h5py.File("f.h5") as plain:
            assert list(plain) == ["dropped", "flushed"]
        f["closed"] = 1
        f.id.close()
        with h5py.File("f.h5") as plain:
            assert plain["closed"][()] == plain["dropped"][1] == 1
    """
    succeeds(vfd_run(tmp_path, code, "program.py"))


def test_one_ranks_exception_ends_the_job_with_its_traceback(tmp_path):
    result = vfd_run(tmp_path, "1 / rank; comm.Barrier()", "program.py")
    assert result.status != 0
    assert "ZeroDivisionError" in result.output


@pytest.mark.parametrize(
    "options, words",
    [(["absent.py"], "No such file"), (["--driver", "memory", "program.py"], "one process only")],
)
def test_what_cannot_run_is_refused(tmp_path, options, words):
    result = vfd_run(tmp_path, "open('ran', 'w')", *options, ranks=None)
    assert (result.status, words in result.output) == (1, True)
    assert names(tmp_path) == ["program.py"]
