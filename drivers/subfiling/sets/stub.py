"""The small file that stands for a set: ours names its config, HDF5's copies its superblock."""

from __future__ import annotations

import json
import os
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from .config import NAME, Config, damaged

_MAGIC = b"vfd subfiling stub"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# A larger file is data. Telling that from its size spares a search of the folder.
LARGEST = 16 << 10
# The start of the block in which HDF5's subfiling driver gives its settings: the driver's name,
# its magic number and its version. A flag and the stripe size follow.
_DRIVER_BLOCK = b"Subfilin" + struct.pack("<II", 0xFED01331, 1)


class Kind(Enum):
    OURS = auto()  # It names its config.
    HDF5 = auto()  # A superblock that names HDF5's subfiling driver.
    SUPERBLOCK = auto()  # One that does not. It may as well be an HDF5 file that was cut short.
    EMPTY = auto()  # HDF5 accepts this as a stub. It may as well be an empty file.


@dataclass(frozen=True)
class Stub:
    kind: Kind
    path: str
    inode: int
    # Ours: the config's name, and the folders that it and the stub were in, if those differ.
    config: str | None = None
    config_dir: str | None = None
    home: str | None = None
    identity: str | None = None
    revision: int = 0
    # From a superblock: the logical size, and the stripe size if it is given.
    size: int | None = None
    stripe_size: int | None = None

    @property
    def certain(self) -> bool:
        """Whether it is a stub even if no config can be found."""
        return self.kind in (Kind.OURS, Kind.HDF5)

    def outlived(self, config: Config) -> bool:
        """Whether this is an old copy of a stub, and a newer set has since taken the name."""
        return bool(self.identity and config.identity and self.identity != config.identity)

    @property
    def config_path(self) -> str | None:
        """Where our config was to be, for a set whose writer was killed before it got there."""
        return self.config and os.path.join(
            self.config_dir or os.path.dirname(self.path), self.config
        )

    @classmethod
    def load(cls, path: str) -> Stub | None:
        """None if there is no such file, or if it holds data of its own."""
        try:
            info = os.stat(path)
            if not stat.S_ISREG(info.st_mode) or info.st_size > LARGEST:
                return None
            with open(path, "rb") as file:
                content = file.read()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        path = os.path.realpath(path)
        if content.startswith(_MAGIC):
            return cls(Kind.OURS, path, info.st_ino, *_pointer(content, path))
        if not content:
            return cls(Kind.EMPTY, path, info.st_ino)
        size = _superblock_size(content)
        if size is None or size <= len(content):
            return None
        kind = Kind.HDF5 if b"Subfilin" in content else Kind.SUPERBLOCK
        stripe_size = int.from_bytes(content.partition(_DRIVER_BLOCK)[2][4:12], "little")
        return cls(kind, path, info.st_ino, size=size, stripe_size=stripe_size or None)


def has_another_name(path: str) -> bool:
    """Whether a hard link beside our stub leads to its set too."""
    with suppress(OSError):
        info, stub = os.stat(path), Stub.load(path)
        if info.st_nlink > 1 and stub and stub.kind is Kind.OURS:
            with os.scandir(os.path.dirname(stub.path)) as entries:
                return sum(entry.inode() == info.st_ino for entry in entries) > 1
    return False


def save(path: str, config: Config) -> None:
    """Written in place, since the writer's lock and the subfiles' names hang on its inode."""
    folder, name = os.path.split(config.path)
    home = os.path.dirname(path)
    fields = {"config": name, "id": config.identity}
    # Its length stays the same, so a reader that meets a new revision still finds whole JSON.
    fields |= {"revision": f"{config.revision:012d}"} if config.revision else {}
    fields |= {} if folder == home else {"config_dir": folder, "home": home}
    with open(path, "r+b", buffering=0) as file:
        content = b"%s\n%s\n" % (_MAGIC, json.dumps(fields).encode())
        old = file.read(LARGEST)
        if old != content:
            # Spaces cover what was longer, so that one write does it all.
            file.seek(0)
            file.write(content.ljust(len(old)))
            file.truncate(len(content))


def _pointer(content: bytes, path: str) -> tuple[str, str | None, str | None, str, int]:
    try:
        fields = json.loads(content[len(_MAGIC) :])
        name, folder, home = fields["config"], fields.get("config_dir"), fields.get("home")
        if NAME.fullmatch(name) and "/" not in name and "\0" not in f"{name}{folder}{home}":
            folders = folder and os.fspath(folder), home and os.fspath(home)
            return name, *folders, str(fields["id"]), int(fields.get("revision", 0))
    except (ValueError, KeyError, TypeError, OverflowError):
        pass
    raise damaged("the subfiling stub does not name a config", path)


def _superblock_size(content: bytes) -> int | None:
    """The end-of-file address in an HDF5 superblock, which may follow a user block."""
    for start in (0, 512, 1024, 2048, 4096, 8192):
        block = content[start:]
        if block.startswith(_HDF5) and len(block) >= 48:
            version = block[8]
            width = block[13] if version < 2 else block[9]
            first = {0: 24, 1: 28}.get(version, 12) + 2 * width
            return int.from_bytes(block[first : first + width], "little")
    return None
