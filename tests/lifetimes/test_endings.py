"""Cases that random lifetimes have met, but that no seed is sure to meet again."""

import errno
import gc
import pickle

import numpy as np
import pytest
from h5py._objects import phil
from helpers import script, succeeds

import vfd
import vfd.h5
from vfd.h5._bridge import collector


def test_a_pickle_does_not_share_a_plain_reader_whose_file_has_changed(tmp_path):
    with vfd.h5.File(path := tmp_path / "f", "w") as file:
        file["x"] = np.ones(100_000)
    with vfd.h5.File(path) as reader:
        pickled = pickle.dumps(reader)
        with pickle.loads(pickled) as twin:
            assert twin.vfd_session.store is reader.vfd_session.store
        with vfd.open(path, "r+") as writer:
            writer.write(reader["x"].id.get_offset(), np.full(100_000, 2.0))
        with pytest.raises(vfd.DamagedError) as raised:
            pickle.loads(pickled)
        assert raised.value.errno == errno.ESTALE


def test_a_dropped_file_closes_at_once_after_a_collection_under_h5pys_lock(tmp_path):
    file = vfd.h5.File(tmp_path / "f", "w")
    dataset = file.create_dataset("x", (10,), "u1", chunks=(5,))
    dataset[0] = 1
    underneath = file.vfd_session.store.file
    with phil:
        gc.collect()
    del file, dataset
    assert underneath.closed


def test_a_collection_under_h5pys_lock_leaves_a_file_in_a_cycle_for_later(tmp_path):
    cycle = [vfd.h5.File(tmp_path / "f", "w")]
    cycle.append(cycle)
    underneath = cycle[0].vfd_session.store.file
    with phil:
        del cycle
        gc.collect()
        assert not underneath.closed
    collector.let_go()
    assert underneath.closed


@pytest.mark.parametrize("flushes", [False, True])
def test_close_unlocks_a_file_that_hdf5_will_not_let_go_of(tmp_path, flushes):
    """It runs in a process of its own, since HDF5 still has the file at exit."""
    code = f"""
        import os, sys, pytest, vfd, vfd.h5
        path = sys.argv[1]
        with vfd.h5.File(path, "w") as file:
            file["x"] = 1
        file = vfd.h5.File(path, "r+", journal=True)
        os.truncate(path, 0)
        with pytest.raises(ValueError, match="symbol table"):
            file.create_dataset("y", (2,), "u1")
        if {flushes}:
            pytest.raises(vfd.DamagedError, file.flush)
        pytest.raises(vfd.DamagedError, file.close)
        with vfd.h5.File(path, "w") as file:
            file["z"] = 3
    """
    succeeds(script(code, tmp_path / "f"))


def test_a_child_that_exits_spares_its_parent_if_mpi4py_is_not_to_finalise(tmp_path):
    code = """
        import os, sys, mpi4py, vfd
        mpi4py.rc.finalize = False
        file = vfd.open(sys.argv[1], "w", driver="mpio")
        if not os.fork():
            sys.exit(0)
        assert os.wait()[1] == 0
        file.write(file.allocate(4), b"data")
        file.close()
        vfd.load_mpi().Finalize()
    """
    assert succeeds(script(code, tmp_path / "f")) == ""
    assert (tmp_path / "f").read_bytes() == b"data"
