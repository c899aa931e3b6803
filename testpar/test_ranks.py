"""Raw files on several ranks: what the conformance suite cannot see from outside a driver."""

import ctypes
import errno
import gc
import os
import resource
import threading
import time
from collections import Counter

import numpy as np
import pytest
from helpers import DATA, driver_named, get, names, noise, put, script, striped, succeeds
from numpy.testing import assert_array_equal

import vfd
from vfd_drivers.mpio.handle import MpioHandle
from vfd_drivers.subfiling import subfiles

mpi, each = pytest.mark.mpi, pytest.mark.parametrize
DRIVERS = ["mpio", "subfiling", "posix"]


def open_subfiles():
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return sum("_of_" in link for link in links)


@mpi(4)
@each(
    "options, variable, expected",
    [
        ({}, "", [1, 0, 0, 0]),
        ({"concentrators_per_node": 2}, "3:4", [1, 1, 0, 0]),
        ({"concentrator_stride": 3}, "", [1, 0, 0, 1]),
        ({"concentrators": 2}, "", [1, 0, 1, 0]),
        ({"concentrators": 9, "threads": 1}, "", [1, 1, 1, 1]),
        ({"concentrators": 4, "subfile_count": 10}, "", [3, 3, 2, 2]),
        ({"concentrators": 4, "subfile_count": 2}, "", [1, 1, 0, 0]),
        ({}, "0:3", [1, 1, 1, 0]),
        ({}, "1:2", [1, 0, 1, 0]),
        ({}, " 3 : 4", [1, 1, 1, 1]),
    ],
)
def test_placement_and_only_concentrators_open_subfiles(comm, folder, options, variable, expected):
    driver = vfd.get_driver("subfiling", stripe_size=512, subfile_dir=folder / "sub", **options)
    data = noise(4 * 3000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("H5FD_SUBFILING_IOC_SELECTION_CRITERIA", variable)
        with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
            file.allocate(len(data))
            file.write(3000 * comm.rank, data[3000 * comm.rank :][:3000])
            assert comm.allgather(open_subfiles()) == expected
            threads = sum(t.name == "vfd concentrator" for t in threading.enumerate())
            assert threads == (1 + options.get("threads", 4) if expected[comm.rank] else 0)
    assert get(folder / "f") == data
    assert len(names(folder / "sub")) == sum(expected)


@mpi(2, 4)
@each("name", ["one_subfile", "three_subfiles"])
def test_hdf5s_sets_on_any_number_of_ranks(comm, name):
    with vfd.h5.File(DATA / "hdf5_sets" / name / "ref.h5", comm=comm) as file:
        assert file["grid"][comm.rank, 7] == comm.rank * 100 + 7


@mpi(3)
def test_damage_is_raised_on_all_ranks(comm, folder):
    put(folder / "f", noise(9000), striped(), comm=comm)
    (victim,) = folder.glob("*_3_of_3")
    comm.Barrier()
    for harm in (lambda: os.truncate(victim, 7), victim.unlink):
        if comm.rank == 0:
            harm()
        with pytest.raises(vfd.DamagedError, match="_3_of_3"):
            vfd.open(folder / "f", driver=striped(concentrators=3), comm=comm)


@mpi(2)
def test_a_later_write_wins_and_a_whole_stripe_works(comm, folder):
    with vfd.open(folder / "f", "w", driver=striped(), comm=comm) as file:
        file.allocate(2048)
        for value in range(200):
            file.write(512 + 512 * comm.rank, bytes([value]) * 512)
    assert get(folder / "f") == bytes(512) + bytes([199]) * 1024 + bytes(512)


@mpi(2)
def test_two_concentrators_ask_each_other_at_once(comm, folder):
    size = 1 << 16
    with vfd.open(
        folder / "f", "w", driver=striped(stripe_size=size, concentrators=2), comm=comm
    ) as file:
        file.allocate(2 * size)
        theirs = size * (1 - comm.rank)
        for turn in range(100):
            data = noise(size, 2 * turn + comm.rank)
            file.write(theirs, data)
            assert file.read(theirs, size) == data


@mpi(2)
@each("apart", [False, True])
def test_direct_transfers_do_not_need_the_concentrators_interpreter(comm, folder, apart):
    library = vfd.load_mpi()
    barrier = ctypes.PyDLL(library.__file__).MPI_Barrier  # It waits with the GIL held.
    barrier.argtypes = [ctypes.c_void_p]
    path, data = folder / "run" / "f", noise(9000)
    path.parent.mkdir(exist_ok=True)
    driver = striped(independent=" Direct", subfile_dir=folder / "scratch" if apart else None)
    for mode in "w", "r+", "r":
        with vfd.open(path, mode, driver=driver, comm=comm) as file:
            file.set_eoa(9000)
            if comm.rank == 1:
                time.sleep(0.05)
                if mode != "r":
                    file.write(0, data)
                assert (file.read(0, 9000), file.read(7, 2), file.eof) == (data, data[7:9], 9000)
            barrier(library._handleof(comm))
    assert get(path) == data


@mpi(3)
def test_direct_writes_leave_each_others_gaps_alone(comm, folder):
    whole = np.arange(3 * 3000)
    driver = striped(stripe_size="8K", independent="direct")
    with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
        file.allocate(whole.nbytes)
        for turn in range(5):
            mine = vfd.Selection(len(whole))[comm.rank :: 3]
            file.write_selection(vfd.Part(0, mine, whole[comm.rank :: 3] + turn))
            comm.Barrier()
            assert file.read(0, whole.nbytes) == (whole + turn).tobytes()
            comm.Barrier()


@mpi(4)
def test_a_slow_disk_does_not_fill_a_concentrators_memory(comm, folder):
    held, most, write = Counter(), Counter(), subfiles.Subfile.write

    class CountedParcel(vfd.kit.Parcel):
        def pieces(self):
            held[threading.current_thread()] = len(self.data)
            most["bytes"] = max(most["bytes"], held.total())
            return super().pieces()

    def slow_write(*arguments):
        time.sleep(0.01)
        return write(*arguments)

    size, driver = 24 << 20, vfd.get_driver("subfiling", threads=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vfd.kit, "Parcel", CountedParcel)
        patch.setattr(subfiles.Subfile, "write", slow_write)
        with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
            file.allocate(4 * size)
            file.write(comm.rank * size, np.full(size, comm.rank, "u1"))
            comm.Barrier()
            assert file.read(4 * size - 1, 1) == b"\3"
    assert comm.rank or 0 < most["bytes"] <= 2 * vfd.kit.Tuning().message_size + 1


@mpi(3)
@each("driver", [*DRIVERS, "only MPI-IO's calls"])
@each("width", [1, 5000, 200_000])
@each("limited", ["first", "all"])
def test_a_real_file_size_limit_reaches_all_ranks(comm, folder, driver, width, limited):
    if driver in DRIVERS:
        bypassed = width > 1 and vfd.kit.is_on_local_disk(str(folder))
        driver, by_mpi_io = driver_named(driver), driver == "mpio" and not bypassed
    else:
        driver, by_mpi_io = vfd.get_driver("mpio", collective="exchange"), True
    shape = (400_000 // width, 3, width)
    mine = vfd.Selection(shape)[:, comm.rank]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
        file.allocate(8 * np.prod(shape))
        file.truncate()
        part = vfd.Part(0, mine, np.full(mine.shape, comm.rank + 1))
        if limited == "all" or comm.rank == 0:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
        try:
            with pytest.raises(OSError) as caught:
                file.write_selection(part, transfer="collective")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        # Open MPI does not tell the cause.
        vague = by_mpi_io and vfd.load_mpi().get_vendor()[0] == "Open MPI"
        assert caught.value.errno == (errno.EIO if vague else errno.EFBIG)
        file.write_selection(part, transfer="collective")
    assert_array_equal(np.frombuffer(get(folder / "f"), int).reshape(shape)[-1, :, -1], [1, 2, 3])


@mpi(2)
def test_a_write_that_mpi_io_loses_is_an_error(comm, folder):
    mine, before = (
        vfd.Selection((40, 2, 5000))[:, comm.rank],
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    driver = vfd.get_driver("mpio", collective="mpi-io")
    with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
        file.allocate(8 * 40 * 2 * 5000)
        file.truncate()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
        try:
            with pytest.raises(OSError):
                file.write_selection(vfd.Part(0, mine, np.ones(mine.shape)), transfer="collective")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


@mpi(2)
def test_mpi_io_is_given_hints_but_never_data_sieving(comm, folder):
    driver = vfd.get_driver("mpio", hints={"cb_buffer_size": 1 << 20, "romio_ds_write": "enable"})
    with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
        info = file._handle.inner._file.Get_info()
        assert info["cb_buffer_size"] == str(1 << 20)
        assert info.get("romio_ds_write", "disable") == "disable"
        info.Free()
    with pytest.raises(vfd.OptionError, match="hint"):
        vfd.open(folder / "f", "w", driver=vfd.get_driver("mpio", hints={"k" * 99: 1}), comm=comm)


@mpi(2)
@each("collective", ["auto", "MPI_IO", "exchange"])
@each("width", [1, 8192])
def test_the_user_chooses_who_merges(comm, folder, collective, width):
    mine, calls = vfd.Selection((40, 2, width))[:, comm.rank], []
    data, move_all = np.full(mine.shape, comm.rank + 1), MpioHandle._move_all
    driver, got = (
        vfd.get_driver("mpio", collective=collective, tuning="max_local_piece=1M"),
        np.zeros_like(data),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MpioHandle, "_move_all", lambda *given: calls.append(1) or move_all(*given))
        with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
            file.allocate(2 * data.nbytes)
            file.write_selection(vfd.Part(0, mine, data), transfer="collective")
            file.read_selection(vfd.Part(0, mine, got), transfer="collective")
    assert (got == data).all()
    assert (np.frombuffer(get(folder / "f"), int).reshape(40, 2, width) == [[1], [2]]).all()
    by_default = width > 1 and vfd.load_mpi().get_vendor()[0] != "Open MPI"
    assert bool(calls) == {"auto": by_default, "MPI_IO": True, "exchange": False}[collective]


@mpi(2)
def test_a_choice_that_is_unknown_or_differs_is_refused(comm, folder):
    with pytest.raises(vfd.OptionError, match="auto, mpi-io, exchange"):
        vfd.get_driver("mpio", collective="romio")
    for name in DRIVERS:
        driver = vfd.get_driver(name, tuning={"max_aggregators": comm.rank + 1})
        with pytest.raises(vfd.MismatchError, match="max_aggregators"):
            vfd.open(folder / "f", "w", driver=driver, comm=comm)


def test_awkward_names_and_an_unshared_file_as_across_nodes(tmp_path):
    """Open MPI's `sm` component works only within a node, so leaving it out stands for several."""
    code = """
        import os, vfd, helpers
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        held = [open(os.devnull) for _ in range(3 * comm.rank)]
        for name in "a:b", "nfs:x", "données", "n" * 250:
            helpers.put(name, b"data", "mpio", comm=comm)
            assert helpers.get(name, "mpio", comm=comm) == helpers.get(name) == b"data"
            vfd.delete(name, comm=comm)
        assert os.listdir() == []
        comm.Barrier()
        os.mkdir(f"disk{comm.rank}")
        os.chdir(f"disk{comm.rank}")
        try:
            vfd.open("/proc/self/cwd/f", "w", comm=comm)
        except FileNotFoundError as error:
            print(error)
    """
    output = succeeds(script(code, ranks=2, cwd=tmp_path, env={"OMPI_MCA_sharedfp": "^sm"}))
    assert output.count("cannot see the file that rank 0 has") == 2


@mpi(4)
@each("driver", DRIVERS)
def test_a_cartesian_communicator(comm, folder, driver):
    grid, whole = comm.Create_cart([2, 2]), np.arange(60).reshape(6, 10)
    row, column = grid.coords
    index = np.s_[3 * row : 3 * row + 3, 5 * column : 5 * column + 5]
    how = {"driver": driver_named(driver), "comm": grid}
    vfd.npy.save(folder / "f", np.asfortranarray(whole[index]), shape=(6, 10), index=index, **how)
    assert_array_equal(vfd.npy.load(folder / "f", comm=grid), whole)
    grid.Free()


@mpi(3)
def test_npy_from_uneven_strided_and_empty_shares(comm, folder):
    whole = np.arange(7 * 9, dtype=">f4").reshape(7, 9)
    index = [np.s_[:, ::2], np.s_[:0], np.s_[::-1, 1::2]][comm.rank]
    ghosts = np.pad(whole[index], 2)
    vfd.npy.save(folder / "f.npy", ghosts[2:-2, 2:-2], shape=whole.shape, index=index, comm=comm)
    assert_array_equal(np.load(folder / "f.npy"), whole)
    assert_array_equal(vfd.npy.load(folder / "f.npy", index, comm=comm), whole[index])
    with pytest.raises(vfd.SelectionError):
        vfd.npy.load(folder / "f.npy", 5 + comm.rank, comm=comm)
    for kind, array, keywords in (
        (ValueError, whole, {}),
        (vfd.SelectionError, whole[: 7 - (comm.rank == 2)], {"shape": (7, 9), "index": ...}),
        (vfd.MismatchError, whole.astype(f"u{2**comm.rank}"), {"shape": (7, 9), "index": ...}),
    ):
        with pytest.raises(kind):
            vfd.npy.save(folder / "f.npy", array, comm=comm, **keywords)
    assert_array_equal(np.load(folder / "f.npy"), whole)


class Unpicklable(LookupError):
    def __init__(self, *, lock):
        super().__init__("with a lock")
        self.lock = lock


@mpi(3)
def test_the_lowest_ranks_error_keeps_its_type_even_if_pickle_cannot_carry_it(comm):
    with pytest.raises(Unpicklable, match="with a lock") as caught, vfd.together(comm):
        if comm.rank:
            raise Unpicklable(lock=threading.Lock()) if comm.rank == 1 else ValueError()
    assert caught.value.rank == 1


@mpi(2)
def test_a_serial_driver_or_a_bad_communicator_is_refused(comm, folder):
    with pytest.raises(vfd.OptionError, match="one process only"):
        vfd.open(folder / "f", "w", driver="family", comm=comm)
    with pytest.raises(vfd.DriverNotFoundError):
        vfd.open(folder / "f", "w", driver="mpio" + "x" * comm.rank, comm=comm)
    with pytest.raises(TypeError, match="intracommunicator"):
        vfd.open(folder / "f", "w", comm=vfd.load_mpi().COMM_NULL)
    assert names(folder) == []


@mpi(2)
@each("driver", ["mpio", pytest.param("subfiling", marks=pytest.mark.slow)])
def test_nothing_is_left_after_3000_opens(comm, folder, driver):
    """MPICH has only about 2,000 communicators, so leaking one each time fails by itself."""

    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    put(folder / "f", b"x", driver, comm=comm)
    before = held()
    for _ in range(3000):
        vfd.open(folder / "f", comm=comm).close()
    assert held() == before


@mpi(2)
@pytest.mark.slow
@each("driver", ["mpio", "posix", "subfiling"])
@each("extra", [-8, 0, 8])
def test_transfers_around_two_gibibytes(comm, folder, driver, extra):
    count = (2**31 + extra) // 8 * comm.rank
    data = np.arange(count)
    with vfd.open(folder / "f", "w", driver=driver, comm=comm) as file:
        file.allocate(2**31 + 8 + 3)
        file.write(3, data, transfer="collective" if extra else "independent")
        data[:] = -1
        file.read_into(3, data, transfer="collective" if extra <= 0 else "independent")
    assert not count or (data[0] == 0 and data[-1] == count - 1)
    assert data.sum() == count * (count - 1) // 2


@mpi(2)
def test_sys_exit_in_a_collective_block_ends_all_ranks(comm):
    with pytest.raises(SystemExit, match="bad input"), vfd.in_rank_order(comm):
        if comm.rank == 0:
            raise SystemExit("bad input")


@pytest.mark.mpi(2)
def test_a_rank_that_fails_meets_one_that_gives_many_values(comm):
    with vfd.together(comm) as team:
        assert team.largest("many", *range(comm.rank, 20 + comm.rank)) == list(range(1, 21))
        with pytest.raises((KeyError, vfd.MismatchError)):
            if comm.rank:
                with team.step("many"):
                    raise KeyError
            else:
                team.largest("many", *range(20))
