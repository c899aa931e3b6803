"""The tag: a small file beside a subfile that names its set, and the writing that it is from.

HDF5 fixes a subfile's name and content, so neither can tell a current copy from one that an
earlier job left on some node's disk.
"""

import os
from typing import NamedTuple

import vfd.kit

SUFFIX = ".tag"
# In a config's list of generations: a subfile is current whatever its tag, or with none.
ANY = "any"

_MAGIC = "vfd subfile"


class Tag(NamedTuple):
    identity: str
    generation: str


def read(subfile: str) -> Tag | None:
    """None if there is no tag, or if its writer was killed before it had any text."""
    try:
        with open(subfile + SUFFIX, errors="replace") as file:
            text = file.read(200)
    except (FileNotFoundError, NotADirectoryError):
        return None
    words = text.removeprefix(_MAGIC).split()
    return Tag(*words) if text.startswith(_MAGIC) and len(words) == 2 else None


def write(subfile: str, tag: Tag, permissions: vfd.kit.Permissions, *, sync: bool) -> None:
    """One small write in place: a kill cannot tear it, and it needs no room on a full disk."""
    text = f"{_MAGIC} {tag.identity} {tag.generation}\n".encode()
    with open(os.open(subfile + SUFFIX, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if not os.fstat(file.fileno()).st_size:
            permissions.give(subfile + SUFFIX)
        file.write(text)
        file.truncate()
        if sync:
            vfd.kit.sync(file.fileno())
