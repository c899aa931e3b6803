"""Cases that random lifetimes have met, but that no seed is sure to meet again."""

import errno
import pickle

import numpy as np
import pytest

import vfd
import vfd.h5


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
