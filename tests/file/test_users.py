"""Two users on one file: permissions, and locks of each kind that file systems have."""

import codecs
import errno
import fcntl
import os
import stat
import struct
import tempfile

import pytest
from crashes import files_of
from forks import Child, in_child
from helpers import get, names, put, striped
from locks import flock_as_on_nfs

import vfd
import vfd.h5

ANN, BOB, MEMBER, STRANGER, GROUP = 61001, 61002, 61003, 61004, 61000
ACL = "system.posix_acl_access"
# On GPFS flock succeeds, but a process on another node knows nothing of it.
FLOCKS = {"local": fcntl.flock, "nfs": flock_as_on_nfs, "gpfs": lambda fd, operation: None}
FAMILY = vfd.get_driver("family", member_size=1000)
DRIVERS = {"posix": "posix", "subfiling": striped(), "family": FAMILY}
DRIVERS |= {name: vfd.get_driver(name) for name in ("log", "splitter")}
OLD, NEW = b"1" * 2500, b"2" * 3500

pytestmark = pytest.mark.slow
both_drivers = pytest.mark.parametrize("driver", ["posix", striped()], ids=["posix", "subfiling"])


def become(user, groups):
    os.setgroups(groups)
    os.setresgid(user, user, 0)
    os.setresuid(user, user, 0)  # The saved id gives no rights, but it is the way back.
    os.umask(0o077)


def as_user(user, work, *arguments, groups=(GROUP,)):
    ours, umask = os.getgroups(), os.umask(0o077)
    try:
        become(user, groups)
        return work(*arguments)
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(ours)
        os.umask(umask)


@pytest.fixture(scope="module", autouse=True)
def _users():
    try:
        in_child(as_user, ANN, os.getuid)
    except OSError:
        pytest.skip("only root can act as other users")
    with tempfile.TemporaryDirectory() as folder:  # They may be unable to import anything.
        for name, driver in DRIVERS.items():
            put(f"{folder}/{name}", OLD, driver)
        codecs.lookup("utf-8-sig")
        vfd.h5.File(f"{folder}/hdf5", "w").close()


@pytest.fixture(autouse=True)
def _in_the_groups_folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 0, GROUP)
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        yield


@pytest.fixture(params=FLOCKS)
def flock(request, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", FLOCKS[request.param])
    return request.param


def anns_file(driver, mode=0o660):
    put("f", OLD, driver)
    for name in names("."):
        os.chown(name, ANN, GROUP)
        os.chmod(name, mode)


def share_with_bob_alone():
    entries = [(1, 6, -1), (2, 6, BOB), (4, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        for name in names("."):
            os.setxattr(name, ACL, acl)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("this file system has no access control lists")


def rights(user, groups=(GROUP,)):
    """What the user may do with the files in the folder. It is one thing, if all are alike."""

    def may(name):
        return "r" * os.access(name, os.R_OK) + "w" * os.access(name, os.W_OK)

    return as_user(user, lambda: {may(name) for name in names(".")}, groups=groups)


def writing(user, mode="r+", groups=(GROUP,), **keywords):
    """Its steps: write, flush and write, and close."""
    become(user, groups)
    with vfd.open("f", mode, **keywords) as file:
        file.set_eoa(len(NEW))
        yield file.write(0, NEW)
        file.flush(sync=False)
        yield file.write(0, NEW)
    yield


WAYS = [
    *((name, {}) for name in DRIVERS),
    *((name, {"staged": True}) for name in ("posix", "subfiling", "log")),
    *((name, {"journal": True}) for name in ("posix", "subfiling")),
]


@pytest.mark.parametrize("driver, how", WAYS, ids=str)
@pytest.mark.parametrize("user", [ANN, BOB])
@pytest.mark.parametrize("shared", ["by ACL", "by group"])
def test_a_replacement_and_its_side_files_are_open_to_the_same_users(driver, how, user, shared):
    anns_file(driver := DRIVERS[driver])
    if by_acl := shared == "by ACL":
        share_with_bob_alone()
    groups = {ANN: (GROUP,), BOB: () if by_acl else (GROUP,)}
    with Child(lambda: writing(user, "w", groups[user], driver=driver, **how)) as writer:
        for _ in range(3):
            writer.step()
            assert rights(ANN) == rights(BOB, groups[BOB]) == {"rw"}
            assert rights(MEMBER) == {"" if by_acl else "rw"}
    assert rights(STRANGER, ()) == {""}
    assert get("f", driver) == NEW


def test_a_new_mirror_is_open_to_the_users_of_its_file():
    anns_file("posix")
    as_user(ANN, put, "f", NEW, "splitter")
    assert names(".") == ["f", "f.mirror"]
    assert (rights(BOB), rights(STRANGER, ())) == ({"rw"}, {""})


def test_a_mirror_that_is_there_already_stays_as_private_as_it_was():
    anns_file("splitter", 0o664)
    os.chmod("f.mirror", 0o600)
    as_user(ANN, put, "f", NEW, "splitter")
    assert stat.S_IMODE(os.stat("f.mirror").st_mode) == 0o600


def test_mode_w_under_a_wrapper_keeps_extended_attributes():
    anns_file("posix")
    try:
        os.setxattr("f", "user.project", b"vfd")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    as_user(ANN, put, "f", NEW, "log")
    assert os.getxattr("f", "user.project") == b"vfd"


INTRUSIONS = {
    "recover": lambda: vfd.recover("f"),
    "delete": lambda: vfd.delete("f"),
    "r+": lambda: vfd.open("f", "r+"),
    "a, unlocked": lambda: vfd.open("f", "a", locking=False),
    "w": lambda: vfd.open("f", "w"),
    "w, unlocked": lambda: vfd.open("f", "w", locking=False),
    "journal": lambda: vfd.open("f", "w", journal=True),
    "staged": lambda: vfd.open("f", "w", staged=True),
    "subfiling": lambda: vfd.open("f", "w", driver="subfiling"),
    "log": lambda: vfd.open("f", "w", driver=vfd.get_driver("log", log_path=os.devnull)),
    "memory": lambda: vfd.open("f", "w", driver=vfd.get_driver("memory", backing_store=True)),
    "hdf5": lambda: vfd.h5.File("f", "w"),
}


def let_in(intrusions):
    found = []
    for name in intrusions:
        try:
            INTRUSIONS[name]()
            found.append(name)
        except BlockingIOError:
            pass
    return found


@both_drivers
@pytest.mark.parametrize("locking", [True, False])
def test_nobody_gets_past_a_live_journalled_writer(flock, driver, locking):
    anns_file(driver)
    with Child(lambda: writing(ANN, journal=True, locking=locking)) as writer:
        writer.step()
        before = files_of(".")
        assert as_user(BOB, let_in, INTRUSIONS) == []
        assert files_of(".") == before and as_user(BOB, get, "f") == OLD
        writer.step(), writer.step()
    assert get("f") == NEW


@both_drivers
@pytest.mark.parametrize("flock", ["gpfs"], indirect=True)
@pytest.mark.parametrize("how", [{"journal": True}, {"staged": True}], ids=str)
def test_where_flock_does_not_reach_a_replacement_yields_to_a_later_writer(flock, driver, how):
    anns_file(driver)
    with Child(lambda: writing(ANN, "w", driver=driver, **how)) as writer:
        writer.step()
        as_user(BOB, lambda: put("f", b"Bob's", driver, **how))
        with pytest.raises(OSError):
            writer.step(), writer.step()
    assert get("f") == b"Bob's"


@both_drivers
@pytest.mark.parametrize("flock", ["local", "nfs"], indirect=True)
@pytest.mark.parametrize("how", [{}, {"staged": True}, {"journal": True}], ids=str)
def test_any_writer_keeps_out_another_users_where_flock_reaches(flock, driver, how):
    anns_file(driver)
    with Child(lambda: writing(ANN, "w", driver=driver, **how)) as writer:
        writer.step()
        assert as_user(BOB, let_in, ["r+", "w", "staged", "journal", "delete"]) == []
        writer.step(), writer.step()
    assert get("f") == NEW


@both_drivers
@pytest.mark.parametrize("mode", ["r+", "w"])
def test_another_user_reads_and_recovers_what_a_killed_writer_left(flock, driver, mode):
    anns_file(driver)
    with Child(lambda: writing(ANN, mode, driver=driver, journal=True)) as writer:
        writer.step()
    assert as_user(BOB, get, "f") == OLD
    as_user(BOB, lambda: vfd.open("f", "r+", journal=True).close())
    assert as_user(ANN, get, "f") == OLD
    assert not [name for name in names(".") if "vfd-" in name]


@both_drivers
def test_a_user_who_may_only_read_cannot_recover(flock, driver):
    anns_file(driver, 0o640)
    with Child(lambda: writing(ANN, journal=True)) as writer:
        writer.step()
    before = files_of(".")
    with pytest.raises(PermissionError):
        as_user(BOB, vfd.recover, "f")
    assert as_user(BOB, get, "f") == OLD and files_of(".") == before


@both_drivers
@pytest.mark.parametrize("how", ["staged", "journal", "delete"])
@pytest.mark.parametrize("folder_mode", [0o777 | stat.S_ISVTX, 0o755], ids=["sticky", "read-only"])
def test_a_folder_that_forbids_a_replacement_says_so_before_the_work(driver, how, folder_mode):
    anns_file(driver)
    os.chmod(".", folder_mode)
    before = files_of(".")
    with pytest.raises(PermissionError):
        as_user(BOB, let_in, [how])
    assert files_of(".") == before


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("mode", ["r+", "w"])
@pytest.mark.parametrize("folder_mode", [0o777 | stat.S_ISVTX, 0o755], ids=["sticky", "read-only"])
def test_in_such_a_folder_a_plain_writer_succeeds_or_changes_nothing(driver, mode, folder_mode):
    def write():
        with vfd.open("f", mode, driver=driver) as file:
            file.write(0 if file.eoa else file.allocate(len(OLD)), NEW[: len(OLD)])

    anns_file(driver := DRIVERS[driver])
    os.chmod(".", folder_mode)
    try:
        as_user(BOB, write)
        expected = NEW[: len(OLD)]
    except PermissionError:
        expected = OLD
    assert as_user(ANN, get, "f", None if driver is not FAMILY else driver) == expected


@both_drivers
def test_where_there_are_no_locks_a_writer_that_was_rolled_back_cannot_commit(monkeypatch, driver):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(fcntl, "fcntl", no_locks)
    anns_file(driver)
    with Child(lambda: writing(ANN, journal=True)) as writer:
        writer.step()
        assert as_user(BOB, vfd.recover, "f")
        with pytest.raises(vfd.DamagedError):
            writer.step()
    assert get("f") == OLD
