"""Independent writers on several hosts of the mock cluster."""

import pytest
from test_cluster import cluster, job  # noqa: F401
from writers import require_alike, write_alone

pytestmark = [pytest.mark.cluster, pytest.mark.mpich]

# Only one rank opens the file. The others stand for any workers, and get `shared` as a pickle.
ONE_OWNER = """
    import writers
    if comm.rank == 0:
        with vfd.h5.File("f.h5", "w", journal=True) as file:
            with file.share(*writers.create_common(file)) as shared:
                comm.bcast(shared)
                comm.Barrier()
    else:
        shared = comm.bcast(None)
        for number in range(comm.rank - 1, writers.TASKS, comm.size - 1):
            writers.task(shared, 1, number)
        comm.Barrier()
"""
ALL_RANKS = """
    import writers
    with vfd.h5.File("set.h5", "w", comm=comm, driver=driver) as file:
        writers.share_out(file, 1, lambda work, tasks: map(work, tasks[comm.rank :: comm.size]))
    put("f.h5", get("set.h5", comm=comm), comm=comm)
"""


@pytest.mark.parametrize("code", [ONE_OWNER, ALL_RANKS], ids=["one owner", "on their own disks"])
def test_hosts_give_the_serial_file(cluster, code):  # noqa: F811
    job(cluster, "h1 h2 h3", code)
    write_alone(cluster.shared / "alone.h5", 1)
    require_alike(cluster.shared / "f.h5", cluster.shared / "alone.h5", 1)


def test_a_host_that_cannot_see_the_folder_says_so(cluster):  # noqa: F811
    code = """
        if comm.rank == 0:
            with vfd.h5.File(f"{local}/f.h5", "w") as file, file.share() as shared:
                comm.bcast(shared)
                assert "cannot see its folder" in comm.recv()
        else:
            try:
                comm.bcast(None).create_group("g").__enter__()
            except ValueError as error:
                comm.send(str(error), 0)
    """
    job(cluster, "h1 h2", code)


def test_what_was_finished_before_the_disk_was_full_is_kept(cluster):  # noqa: F811
    code = """
        import h5py, numpy, pytest
        path, finished = f"{local}/f.h5", []
        with vfd.h5.File(path, "w") as file, file.share() as shared:
            for size in (100_000, 5000, 1):
                with pytest.raises(OSError, match="No space"):
                    while True:
                        with shared.create_group(name := f"all/{len(finished)}") as group:
                            group["x"] = numpy.ones(size, "u1")
                        finished.append(name)
        with h5py.File(path) as file:
            assert len(file["all"]) == len(finished) > 5
            assert all(file[name]["x"][:].all() for name in finished)
        assert os.listdir(local) == ["f.h5"]
    """
    job(cluster, "h1", code, small_disk="h1")
