"""What drivers on ordinary files have in common."""

import io
import os
from dataclasses import dataclass

import vfd

_MODES = {"r": "r", "r+": "r+", "w": "w+", "x": "x+"}


def open_file(path: str, mode: str) -> io.FileIO:
    return io.FileIO(path, _MODES[mode])


def sync_path(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def access(path: str) -> vfd.Access:
    usable = not os.path.isdir(path)
    return vfd.Access(
        os.path.exists(path),
        usable and os.access(path, os.R_OK),
        usable and os.access(path, os.W_OK),
    )


@dataclass(frozen=True)
class OneFileDriver(vfd.Driver):
    def delete(self, path: str) -> None:
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        return access(path)
