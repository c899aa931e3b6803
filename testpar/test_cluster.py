"""Several hosts with disks of their own, on the mock cluster."""

import hashlib
import json
import shutil

import pytest
from cluster import HOSTS, Cluster, why_not
from helpers import get, names, noise

import vfd

pytestmark = [pytest.mark.cluster, pytest.mark.mpich]

SIZE = 300_000
PRELUDE = f"""
    import errno, os, socket, vfd, warnings
    from helpers import get, noise, put
    from mpi4py import MPI
    comm, host, local, SIZE = MPI.COMM_WORLD, socket.gethostname(), os.environ["LOCAL"], {SIZE}
    driver = vfd.get_driver("subfiling", stripe_size="8K", subfile_dir=local)

    def save(seed, **how):
        put("f", noise(SIZE, seed), driver, comm=comm, **how)

    def holds(seed, driver=None):
        assert get("f", driver, comm=comm) == noise(SIZE, seed)

    def on_disks():
        comm.Barrier()
        return comm.allgather(sorted(os.listdir(local)))
"""


@pytest.fixture
def cluster(tmp_path):
    if reason := why_not(tmp_path):
        pytest.skip(reason)
    return Cluster(tmp_path)


def job(cluster, hosts, code, **keywords):
    done = cluster.script(hosts, PRELUDE, code, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def command(cluster, hosts, *arguments, status=0):
    done = cluster.run(hosts, "-m", "vfd", *arguments, "--parallel")
    assert done.returncode == status, done.stdout + done.stderr
    assert len(done.stderr.splitlines()) == status, done.stderr
    return done.stdout + done.stderr


def stocked(cluster):
    """The hosts that have anything on their disks."""
    return [host for host in HOSTS if names(cluster.disk(host))]


def test_any_order_and_placement_of_the_hosts_opens_the_set(cluster):
    job(cluster, "h1 h2 h3", "save(0)")
    assert stocked(cluster) == ["h1", "h2", "h3"]
    code = """
        for placement in {}, {"concentrators": 1}, {"concentrator_stride": 2}:
            holds(0, vfd.get_driver("subfiling", **placement))
        with vfd.open("f", "r+", comm=comm) as file:
            file.write_same(0, noise(SIZE, 1))
    """
    job(cluster, "h4 h3 h3 h1 h2", code)
    job(cluster, "h2 h3 h1", "holds(1)")
    for host in "h1", "h2":  # Each then has a file with the name of the other's subfile.
        for file in cluster.disk(host).iterdir():
            shutil.copy(file, cluster.disk("h3"))
    code = """
        direct = vfd.get_driver("subfiling", independent="direct")
        with vfd.open("f", "r+", driver=direct, comm=comm) as file:
            file.write(comm.rank * 75_000, noise(SIZE, 2)[comm.rank * 75_000 :][:75_000])
        holds(2)
        holds(2, direct)
    """
    job(cluster, "h1 h2 h3 h3", code)
    with pytest.raises(vfd.DamagedError, match=r"hosts h1, h2, h3.*--parallel"):
        vfd.open(cluster.shared / "f")


@pytest.mark.parametrize("ending", ["file.close()", "os.kill(os.getpid(), 9)"])
def test_two_checkpoints_are_never_mixed(cluster, ending):
    job(cluster, "h1 h2 h3", "save(0)")
    code = f"""
        file = vfd.open("f", "w", driver=driver, comm=comm)
        file.write_same(file.allocate(SIZE), noise(SIZE, 1))
        {ending}
    """
    assert "could not reach host h2 " in cluster.script("h1 h4 h3", PRELUDE, code).stderr
    assert "needs host h4," in command(cluster, "h1 h2 h3", "verify", "f", status=1)
    code = """
        vfd.open("f", "r+", comm=comm).close()
        holds(1)
        vfd.delete("f", comm=comm)
    """
    assert job(cluster, "h1 h2 h3 h4", code) == ""
    assert stocked(cluster) == names(cluster.shared) == []


def test_an_old_copy_beside_the_config_does_not_win(cluster):
    job(cluster, "h1 h2", "save(0)")
    for host in HOSTS:
        shutil.copytree(cluster.disk(host), cluster.shared, dirs_exist_ok=True)
    assert get(cluster.shared / "f") == noise(SIZE, 0)
    code = """
        with vfd.open("f", "r+", comm=comm) as file:
            file.write_same(0, noise(SIZE, 1))
        holds(1)
    """
    job(cluster, "h1 h2", code)
    with pytest.raises(vfd.DamagedError, match=r"hosts h1, h2.*another writing"):
        vfd.open(cluster.shared / "f")


def test_every_way_of_removing_clears_every_host(cluster):
    code = """
        for seed, staged in enumerate([False, False, True, True]):
            save(seed, staged=staged)
            assert list(map(len, on_disks())) == [2, 2, 2, 2]
        before = on_disks()
        try:
            with vfd.open("f", "w", driver=driver, comm=comm, staged=True):
                raise KeyError
        except KeyError:
            assert on_disks() == before
        holds(3)
        for staged in False, True:
            put("f", b"plain", comm=comm, staged=staged)
            assert not any(on_disks())
            save(4)
        vfd.delete("f", comm=comm)
    """
    assert job(cluster, "h1 h2 h2 h3", code) == ""
    assert stocked(cluster) == names(cluster.shared) == []


def test_a_later_job_clears_what_could_not_be_reached(cluster):
    job(cluster, "h1 h2 h3", "save(0)")
    with pytest.warns(RuntimeWarning, match="could not reach hosts h1, h2, h3 "):
        vfd.delete(cluster.shared / "f")
    killed = """
        file = vfd.open("f", "w", driver=driver, comm=comm, staged=True)
        os.kill(os.getpid(), 9)
    """
    cluster.script("h2 h4", PRELUDE, killed)
    assert stocked(cluster) == ["h1", "h2", "h3", "h4"]
    job(cluster, "h4 h3 h2 h1", "save(1); assert list(map(len, on_disks())) == [2] * 4")
    assert len(names(cluster.shared)) == 2


def test_a_moved_stub_keeps_its_subfiles_and_a_copied_one_cannot_harm_them(cluster):
    code = """
        import shutil
        if comm.rank == 0:
            os.mkdir("run")
        comm.Barrier()
        put("run/f", noise(SIZE, 0), driver, comm=comm)
        if comm.rank == 0:
            shutil.copytree("run", "backup")
        comm.Barrier()
        assert get("backup/f", comm=comm) == noise(SIZE, 0)
        vfd.delete("backup/f", comm=comm)
        if comm.rank == 0:
            os.rename("run", "earlier")
            os.mkdir("run")
        comm.Barrier()
        for seed in 1, 2:
            put("run/f", noise(SIZE, seed), driver, comm=comm)
        assert get("earlier/f", comm=comm) == noise(SIZE, 0)
    """
    job(cluster, "h1 h2", code)


def test_the_commands(cluster):
    job(cluster, "h1 h2 h3", "put('f', noise(9 << 20), driver, comm=comm)")
    data, hosts = noise(9 << 20), "h3 h1 h2"
    facts = json.loads(command(cluster, hosts, "info", "f", "--json"))
    assert facts["geometry"]["hosts"] == "h1,h2,h3"
    assert [f["size"] for f in facts["files"] if f["path"].endswith("_of_3")] == [3 << 20] * 3
    assert command(cluster, hosts, "verify", "f").count(hashlib.sha256(data).hexdigest()) == 1
    command(cluster, hosts, "fuse", "f", "whole")
    command(cluster, hosts, "copy", "f", "m%d", "--driver", "family", "-o", "member_size=5M")
    scatter = "--driver", "subfiling", "-o", f"subfile_dir={cluster.local}"
    command(cluster, "h4 h1", "copy", "m%d", "g", "--source-driver", "family", *scatter)
    assert "needs host h2," in command(cluster, "h1 h3", "drain", "f", status=1)
    command(cluster, hosts, "drain", "f")
    assert stocked(cluster) == ["h1", "h4"]
    command(cluster, "h1 h4", "drain", "g")
    assert stocked(cluster) == []
    assert [get(cluster.shared / name) == data for name in ("whole", "f", "g")] == [True] * 3


def test_a_set_on_several_hosts_is_moved_kept_and_removed(cluster):
    def alone(*words):
        done = cluster.run("h1", "-m", "vfd", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    job(cluster, "h1 h2", "save(0)")
    (cluster.shared / "to").mkdir()
    alone("mv", "f", "to/g")
    assert [alone("clean", "--force", folder) for folder in ("to", cluster.local)] == ["", ""]
    digest = hashlib.sha256(noise(SIZE, 0)).hexdigest()
    assert digest in command(cluster, "h2 h1", "verify", "to/g")
    command(cluster, "h2 h1", "rm", "to/g")
    assert (stocked(cluster), names(cluster.shared / "to")) == ([], [])


def test_a_host_that_dies_in_a_drain(cluster):
    job(cluster, "h1 h2", "save(0)")
    for fatal in "fsync", "unlink":  # While it copies, and while it removes the originals.
        code = f"""
            real = os.{fatal}
            def die(what):
                name = what if isinstance(what, str) else os.readlink(f"/proc/self/fd/{{what}}")
                if host == "h2" and name.endswith((".part", "_of_2")):
                    os.kill(os.getpid(), 9)
                real(what)
            holds(0)
            print("whole", flush=True)
            os.{fatal} = die
            driver.drain("f", comm)
        """
        done = cluster.script("h1 h2", PRELUDE, code)
        assert done.returncode and "whole" in done.stdout and "h2" in stocked(cluster)
    assert get(cluster.shared / "f") == noise(SIZE, 0)
    command(cluster, "h1 h2", "drain", "f")
    assert (stocked(cluster), get(cluster.shared / "f")) == ([], noise(SIZE, 0))


def test_a_lost_host(cluster):
    code = """
        file = vfd.open("f", "w", driver=driver, comm=comm)
        file.write_same(file.allocate(SIZE), noise(SIZE, 0))
        file.flush()
        if host == "h2":
            os.kill(os.getpid(), 9)
        file.close()
    """
    assert cluster.script("h1 h2 h3", PRELUDE, code).returncode
    job(cluster, "h1 h2 h3", "holds(0)")
    for file in cluster.disk("h2").iterdir():
        file.unlink()
    assert "missing from host h2" in command(cluster, "h1 h2 h3", "info", "f", status=1)
    job(cluster, "h1 h3", "save(1); holds(1); assert list(map(len, on_disks())) == [2, 2]")


def test_a_killed_writers_journal_is_rolled_back_on_other_ranks(cluster):
    code = """
        save(0)
        file = vfd.open("f", "r+", comm=comm, journal=True)
        file.write(comm.rank * 100_000, noise(100_000, 1))
        comm.Barrier()
        os.kill(os.getpid(), 9)
    """
    assert cluster.script("h1 h2 h3", PRELUDE, code).returncode
    job(
        cluster,
        "h3 h2 h1",
        'holds(0); assert os.path.exists("f.vfd-journal"); driver.drain("f", comm)',
    )
    assert get(cluster.shared / "f") == noise(SIZE, 0)
    assert stocked(cluster) == list(cluster.shared.glob("*journal*")) == []


def test_a_full_disk_on_one_host(cluster):
    code = """
        def runs_out(work):
            try:
                work()
            except OSError as error:
                return error.errno == errno.ENOSPC and "on host h2" in str(error)

        save(0)
        before = on_disks()
        assert runs_out(lambda: put("f", noise(6 << 20), driver, comm=comm, staged=True))
        assert on_disks() == before
        if host == "h2":
            with open(f"{local}/filler", "wb", buffering=0) as filler:
                filler.write(bytes(2 << 20))
        before = on_disks()
        assert runs_out(lambda: save(1, staged=True))
        assert on_disks() == before
        vfd.open("f", "r+", comm=comm).close()
        holds(0)
    """
    job(cluster, "h1 h2 h3", code, small_disk="h2")


def test_a_file_that_only_rank_0_can_see(cluster):
    code = """
        for name in "mpio", "posix":
            try:
                vfd.open(f"{local}/f", "w", driver=name, comm=comm)
            except FileNotFoundError as error:
                assert "on host h2 cannot see" in str(error)
            else:
                raise AssertionError
    """
    job(cluster, "h1 h2", code)
    assert stocked(cluster) == []


def test_several_hosts_are_warned_once_of_client_caches(cluster):
    code = """
        import vfd.kit._mounts
        vfd.kit._mounts._type_of = lambda device: "nfs4"
        warnings.simplefilter("always")
        put("striped", b"data", "subfiling", comm=comm)
        one_host = comm.Split(host == "h1")
        put(host, b"data", comm=one_host)
        comm.Barrier()
        assert get("h1", comm=comm) == b"data"
        for name in "mpio", "posix", "mpio":
            put("f", b"data", name, comm=comm)
    """
    output = job(cluster, "h1 h1 h2", code)
    assert output.count("safe choice") == 1 and "writing 'f'" in output


def test_no_byte_of_a_collective_transfer_moves_twice(cluster):
    code = """
        import numpy as np
        moved = {"preadv": 0, "pwrite": 0}
        for call in moved:
            def counted(*arguments, call=call, real=getattr(os, call)):
                count = real(*arguments)
                moved[call] += count
                return count
            setattr(os, call, counted)

        whole = np.arange(64**3).reshape(64, 64, 64)
        index = np.s_[:, :, 32 * comm.rank : 32 * comm.rank + 32]
        mine, got = vfd.Selection(whole.shape)[index], np.zeros_like(whole[index])
        for how in "posix", driver, vfd.get_driver("subfiling", stripe_size="1M"):
            with vfd.open("f", "w", driver=how, comm=comm) as file:
                addr = file.allocate(2048 + whole.nbytes) + 2048
                file.truncate()
                for move, array, wanted in (
                    (file.write_selection, whole[index], [0, whole.nbytes]),
                    (file.read_selection, got, [whole.nbytes, 0]),
                ):
                    moved.update(preadv=0, pwrite=0)
                    move(vfd.Part(addr, mine, array), transfer="collective")
                    assert [comm.allreduce(count) for count in moved.values()] == wanted, moved
            assert (got == whole[index]).all()
    """
    job(cluster, "h1 h2", code)
