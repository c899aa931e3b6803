"""What a loss of power can leave of a folder.

Each sector of a file, its length, and each name in the folder may be as at any moment since the
last sync of that file or folder, with no regard for the others.
"""

import os
import stat
import sys

import crashes

SECTOR = 512


class Disk:
    def __init__(self, folder, monkeypatch):
        self._folder = folder
        self._open = {}  # Holding each file open keeps its inode from being used again.
        self._contents, self._listings = {}, []
        self._look()
        for name in ("fsync", "fdatasync"):
            monkeypatch.setattr(os, name, self._synced)

    def _look(self):
        listing = {}
        for entry in os.scandir(self._folder):
            listing[entry.name] = entry.inode()
            if entry.inode() not in self._open:
                self._open[entry.inode()] = os.open(entry.path, os.O_RDONLY)
                self._contents[entry.inode()] = [b""] if self._listings else []
        self._listings = [*self._listings, listing]
        for inode, fd in self._open.items():
            now = os.pread(fd, os.fstat(fd).st_size, 0)
            if now not in self._contents[inode][-1:]:
                self._contents[inode] = [*self._contents[inode], now]

    def _synced(self, fd):
        watcher = sys.getprofile()
        sys.setprofile(None)
        self._look()
        info = os.fstat(fd)
        if stat.S_ISDIR(info.st_mode):
            self._listings = self._listings[-1:]
        else:
            self._contents[info.st_ino] = self._contents[info.st_ino][-1:]
        sys.setprofile(watcher)

    def record(self, work, label):
        """Run `work`. Returns (`label()`, what might be on the disk) for each system call."""
        moments = []

        def note(name):
            self._look()
            moments.append((label(), (self._listings, dict(self._contents))))

        crashes.at_each_call(note)
        try:
            work()
        finally:
            crashes.at_each_call(None)
        note("the end")
        for fd in self._open.values():
            os.close(fd)
        return moments


def after_a_power_cut(moment, random):
    """One possible outcome, as the content of each name."""
    listings, contents = moment
    files = {}
    for name in sorted({name for listing in listings for name in listing}):
        if (inode := random.choice(listings).get(name)) is not None:
            versions = contents[inode]
            size = len(random.choice(versions))
            sectors = (
                random.choice(versions)[at : at + SECTOR].ljust(SECTOR, b"\0")
                for at in range(0, size, SECTOR)
            )
            files[name] = b"".join(sectors)[:size]
    return files
