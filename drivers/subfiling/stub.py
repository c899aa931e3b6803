"""The small file that stands for a set: ours names its config, HDF5's copies its superblock."""

from __future__ import annotations

import json
import os
import stat
from dataclasses import dataclass

from .config import NAME, Config, damaged

_MAGIC = b"vfd subfiling stub"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# A larger file is data. Telling that from its size spares a search of the folder.
_LARGEST = 16 << 10


@dataclass(frozen=True)
class Stub:
    """An empty file is a possible stub, with none of the fields after `inode`."""

    path: str
    inode: int
    # Ours: the config's name, and the folders that it and the stub were in, if those differ.
    config: str | None = None
    config_dir: str | None = None
    home: str | None = None
    identity: str | None = None
    # HDF5's: the logical size that its superblock gives, and whether that names the driver.
    size: int | None = None
    names_driver: bool = False

    @property
    def certain(self) -> bool:
        """Whether it is a stub even if no config can be found."""
        return self.config is not None or self.names_driver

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
            info, path = os.stat(path), os.path.realpath(path)
            if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST:
                return None
            with open(path, "rb") as file:
                content = file.read()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        if content.startswith(_MAGIC):
            return cls(path, info.st_ino, *_pointer(content, path))
        if not content:
            return cls(path, info.st_ino)
        size = _superblock_size(content)
        if size is None or size <= len(content):
            return None
        return cls(path, info.st_ino, size=size, names_driver=b"Subfilin" in content)


def save(path: str, config: Config) -> None:
    """Written in place, since the writer's lock and the subfiles' names hang on its inode."""
    folder, name = os.path.split(config.path)
    home = os.path.dirname(path)
    fields = {"config": name, "id": config.identity}
    fields |= {} if folder == home else {"config_dir": folder, "home": home}
    with open(path, "r+b", buffering=0) as file:
        content = b"%s\n%s\n" % (_MAGIC, json.dumps(fields).encode())
        old = file.read(_LARGEST)
        if old != content:
            # Spaces cover what was longer, so that one write does it all.
            file.seek(0)
            file.write(content.ljust(len(old)))
            file.truncate(len(content))


def _pointer(content: bytes, path: str) -> tuple[str, str | None, str | None, str]:
    try:
        fields = json.loads(content[len(_MAGIC) :])
        name, folder, home = fields["config"], fields.get("config_dir"), fields.get("home")
        if NAME.fullmatch(name) and "/" not in name and "\0" not in f"{name}{folder}{home}":
            return name, folder and os.fspath(folder), home and os.fspath(home), str(fields["id"])
    except (ValueError, KeyError, TypeError):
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
