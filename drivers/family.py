"""Members of a fixed size, numbered from 0, as HDF5's family driver writes them."""

from __future__ import annotations

import errno
import io
import os
import re
from dataclasses import dataclass
from typing import ClassVar

import vfd
import vfd.kit

from . import posix

_DEFAULT_SIZE = 2**31 - 1  # h5py's.
_MOST_MEMBERS = 1 << 20
_KEPT_OPEN = 64
_NUMBER = re.compile(r"%%|(%0?\d{0,2}[diu])")


@dataclass(frozen=True)
class _Names:
    """A path with one %d in it. Every other character is literal, but for %% as in printf."""

    before: str
    number: str
    after: str

    @classmethod
    def of(cls, path: str) -> _Names:
        found = [match for match in _NUMBER.finditer(path) if match[1]]
        if not found:
            stem, suffix = os.path.splitext(path)
            return cls(f"{stem}-", "%06d", suffix)
        before, after = path[: found[0].start()], path[found[0].end() :]
        if len(found) > 1 or os.sep in after:
            raise vfd.OptionError(f"a family needs one %d, in the file's own name: {path!r}")
        return cls(before.replace("%%", "%"), found[0][1], after.replace("%%", "%"))

    def __getitem__(self, index: int) -> str:
        return f"{self.before}{self.number % index}{self.after}"

    def present(self) -> list[int]:
        folder, start = os.path.split(self.before)
        pattern = re.compile(rf"{re.escape(start)} *([0-9]{{1,99}}){re.escape(self.after)}")
        matches = filter(None, map(pattern.fullmatch, os.listdir(folder or ".")))
        return sorted(int(m[1]) for m in matches if os.path.basename(self[int(m[1])]) == m[0])


@dataclass(frozen=True)
class FamilyDriver(vfd.Driver):
    """Members of a fixed size, named by a %d pattern.

    The path has one %d in its last part, such as "part%03d.h5". A plain name gets "-%06d" before
    its suffix. The members are those of h5py's family driver.

    Parameters
    ----------
    member_size : int or str, optional
        The size of every member but the last, such as "1G". The default is h5py's, 2**31 - 1.
        Once a family has two members, it is taken from the files.
    tuning : vfd.kit.Tuning or str, optional
        The thresholds of the sieve, such as "window=4M".

    Examples
    --------
    >>> file = vfd.open("part%d.bin", "w", driver=vfd.get_driver("family", member_size="1G"))
    """

    name: ClassVar[str] = "family"
    capabilities = vfd.Capabilities(locking=True)
    member_size: int | None = None
    tuning: vfd.kit.Tuning | None = None

    def __post_init__(self) -> None:
        if self.member_size is not None and not 1 <= self.member_size < 2**63:
            raise vfd.OptionError(f"family option member_size={self.member_size}: must be above 0")

    def check(self, request: vfd.OpenRequest) -> None:
        names = _Names.of(request.path)
        if request.mode == "w":
            posix.require_writable(names[0])
        present = [] if request.mode == "w" else names.present()
        if present and request.mode == "x":
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), names[present[0]])
        if present and present[0]:
            raise vfd.DamagedError(errno.EIO, "the family member is missing", names[0])

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        names = _Names.of(os.path.join(os.getcwd(), request.path))
        if request.mode == "w":  # The first member goes last, since the folder may refuse this.
            for index in filter(None, reversed(names.present())):
                os.unlink(names[index])
        posix.open_file(names[0], request.mode).close()
        return FamilyHandle(request, self.tuning, names, *self._measured(names))

    def _measured(self, names: _Names) -> tuple[int, int]:
        """The member size and the number of members, checked against each other."""
        indices = names.present()
        sizes = [os.path.getsize(names[index]) for index in indices]
        while len(sizes) > 1 and not sizes[-1]:  # HDF5 empties members when it shrinks a file.
            sizes.pop()
        size = max(sizes) if len(sizes) > 1 else self.member_size or max(_DEFAULT_SIZE, *sizes)
        for place, found in enumerate(sizes):
            if indices[place] != place:
                raise vfd.DamagedError(errno.EIO, "the family member is missing", names[place])
            if found < max(size, self.member_size or 0) and place < len(sizes) - 1:
                wanted = max(size, self.member_size or 0)
                text = f"the family member has {found} bytes, but the member size is {wanted}"
                raise vfd.DamagedError(errno.EIO, text, names[place])
        if self.member_size and max(sizes) > self.member_size:
            text = f"member_size={self.member_size}, but the members have {max(sizes)} bytes"
            raise vfd.OptionError(f"{text}; leave it out")
        return size, len(sizes)

    def delete(self, path: str) -> None:
        """The last member with data goes last, so a kill leaves a gap and not a shorter family.

        The first bears the lock, and goes just before it.
        """
        names = _Names.of(path)
        first, *others = [names[index] for index in names.present() or [0]]
        last = [member for member in others if os.lstat(member).st_size][-1:]
        for member in *(other for other in others if other not in last), first, *last:
            os.unlink(member)

    def access(self, path: str) -> vfd.Access:
        return posix.access(_Names.of(path)[0])

    def local_path(self, path: str) -> str:
        return _Names.of(path)[0]

    def files(self, path: str) -> list[str]:
        names = _Names.of(path)
        return [names[index] for index in names.present()]

    def names_at(self, source: str, target: str) -> dict[str, str]:
        """For `vfd mv`: the name that each member would have in a family at `target`."""
        old, new = _Names.of(source), _Names.of(target)
        return {old[index]: new[index] for index in old.present()}

    def describe(self, path: str) -> dict[str, int | str]:
        size, count = self._measured(_Names.of(path))
        return {"member_size": size, "members": count}


class FamilyHandle(vfd.kit.SievedHandle):
    """Every member but the last is always full, so that a short one is known to be damaged."""

    serves_forks = True

    def __init__(
        self,
        request: vfd.OpenRequest,
        tuning: vfd.kit.Tuning | None,
        names: _Names,
        size: int,
        count: int,
    ) -> None:
        super().__init__(request, tuning)
        self._names, self._size, self._count = names, size, count
        self._mode = "r" if request.mode == "r" else "r+"
        self._open: dict[int, io.FileIO] = {}
        self._unsynced: set[int] = set()

    def _fd(self, index: int) -> int:
        if index not in self._open:
            if len(self._open) == _KEPT_OPEN:
                self._open.pop(next(iter(self._open))).close()
            self._open[index] = posix.open_file(self._names[index], self._mode)
        return self._open[index].fileno()

    def _grow_to(self, count: int) -> None:
        if count > _MOST_MEMBERS:
            text = f"that needs over {_MOST_MEMBERS} members; use a larger member_size"
            raise OSError(errno.EFBIG, text)
        for index in range(self._count, count):
            os.ftruncate(self._fd(index - 1), self._size)
            with open(self._names[index], "ab"):  # A forked child may have begun it already.
                vfd.kit.Permissions(self._names[0]).give(self._names[index])
            self._unsynced |= {index - 1, index}
            self._count += 1

    def _refresh(self) -> None:
        """Follow the members that a reader's writer, or a writer's children, have added."""
        while os.path.exists(following := self._names[self._count]):
            if not os.path.getsize(following):
                return
            self._size = os.path.getsize(self._names[0])
            self._count += 1

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        if addr + len(buffer) > (self._count - 1) * self._size:
            self._refresh()
        index, offset = divmod(addr, self._size)
        if index >= self._count:
            return 0
        room = min(self._size - offset, posix.MOST_PER_CALL)
        count = os.preadv(self._fd(index), (buffer[:room],), offset)
        if not count and index < self._count - 1:
            raise vfd.DamagedError(errno.EIO, "the member was cut short", self._names[index])
        return count

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        index, offset = divmod(addr, self._size)
        self._grow_to(index + 1)
        self._unsynced.add(index)
        room = min(self._size - offset, posix.MOST_PER_CALL)
        return os.pwrite(self._fd(index), data[:room], offset)

    def size(self) -> int:
        self._refresh()
        return (self._count - 1) * self._size + os.fstat(self._fd(self._count - 1)).st_size

    def content_tag(self) -> str | None:
        """A writer that is still at work may have left the first member's stamp as it was."""
        return str(max(os.stat(self._names[index]).st_mtime_ns for index in range(self._count)))

    def truncate(self, size: int) -> None:
        self._refresh()
        last = max(0, size - 1) // self._size
        self._grow_to(last + 1)
        while self._count > last + 1:
            self._count -= 1
            if file := self._open.pop(self._count, None):
                file.close()
            os.unlink(self._names[self._count])
        os.ftruncate(self._fd(last), size - last * self._size)
        self._unsynced = {index for index in self._unsynced if index < last} | {last}

    def flush(self, sync: bool) -> None:
        if sync:
            for index in self._unsynced:
                vfd.kit.sync(self._fd(index))
            posix.sync_path(os.path.dirname(self._names[0]))
            self._unsynced.clear()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [FamilyDriver]
