"""What wrappers and handles state about ranks, and that a refusal costs no file."""

import os

import planted
import pytest
from helpers import driver_named, get, put

import vfd


class Rewriting(vfd.WrapperHandle):
    def write(self, addr, data, context):
        return super().write(addr, data, context)


class Silent(vfd.Wrapper):
    name, handle_class = "silent", Rewriting

    def wrap(self, inner, request):
        return self.handle_class(inner)


class Willing(vfd.Wrapper):
    name, works_in_parallel = "willing", True

    def wrap(self, inner, request):
        return Rewriting(inner)


class Watching(vfd.Wrapper):
    name = "watching"


class Unwilling(vfd.Wrapper):
    name, works_in_parallel = "unwilling", False


@pytest.mark.mpi(2)
@pytest.mark.parametrize("has_two_names", [False, True])
def test_a_refused_wrapper_leaves_the_old_file(comm, folder, has_two_names):
    put(folder / "f", b"old", comm=comm)
    if has_two_names and comm.rank == 0:  # Then it cannot be set aside.
        os.link(folder / "f", folder / "g")
    for driver in Silent(), Unwilling(), Willing(Silent()), Willing("memory"):
        with pytest.raises(vfd.OptionError, match="one process"):
            vfd.open(folder / "f", "w", driver=driver, comm=comm)
        assert get(folder / "f", comm=comm) == b"old"
    for driver in Willing(), Watching():
        put(folder / "f", b"new", driver, comm=comm)
        assert get(folder / "f", comm=comm) == b"new"


@pytest.mark.mpi(2)
def test_ranks_may_read_whole_blocks_but_not_write_them(comm, folder):
    put(folder / "f", b"old", comm=comm)
    boastful = planted.OneFile(planted.WholeBlocks)
    for driver, mode, why in (boastful, "r+", "alignment"), ("direct", "w", "one process"):
        with pytest.raises(vfd.OptionError, match=why):
            vfd.open(folder / "f", mode, driver=driver, comm=comm)
    assert get(folder / "f", boastful, comm=comm) == b"old"


class Cipher(vfd.Wrapper):
    name, works_in_parallel, above_journal = "cipher", True, True

    def wrap(self, inner, request):
        assert request.context.team.size == 2
        return planted.Negating(inner)


@pytest.mark.mpi(2)
@pytest.mark.parametrize("inner", ["mpio", "subfiling"])
def test_a_journal_beneath_a_wrapper_on_ranks(comm, folder, inner):
    driver, path = Cipher(driver_named(inner)), folder / "f"
    put(path, b"old", driver, comm=comm)
    writer = vfd.open(path, "w", driver=driver, comm=comm, journal=True)
    mine = writer.allocate(16) + 8 * comm.rank
    writer.write(mine, b"secret %d" % comm.rank, transfer="collective")
    writer.flush(sync=False)
    with vfd.open(path, driver=driver, comm=comm) as reader:
        writer.write(mine, b"SECRET")
        comm.Barrier()
        assert b"secret" not in (folder / "f.vfd-journal").read_bytes().lower()
        assert reader.read(0, 16) == b"secret 0secret 1"
        writer.flush(sync=False)
        assert reader.refresh() and not reader.refresh()
    writer.write(mine, b"undone")
    writer.abort()
    assert get(path, driver, comm=comm) == b"SECRET 0SECRET 1"
