"""The config file: HDF5's lines, and a few of ours that HDF5 passes over."""

from __future__ import annotations

import errno
import os
import re
import stat
from dataclasses import dataclass

import vfd

from .geometry import LARGEST_STRIPE, MOST_SUBFILES, Geometry

FORMAT = 1
NAME = re.compile(r"(?P<stub>.*)\.subfile_(?P<number>\d+)\.config", re.S)

_LARGEST_CONFIG = 128 << 20


def damaged(text: str, path: str) -> vfd.DamagedError:
    return vfd.DamagedError(errno.EIO, text, path)


def subfile_name(config_path: str, index: int, count: int) -> str:
    """Subfiles are named after their config, and never by the text in it."""
    stem = os.path.basename(config_path).removesuffix(".config")
    return f"{stem}_{index + 1:0{len(str(count))}d}_of_{count}"


@dataclass(frozen=True)
class Config:
    path: str
    geometry: Geometry
    concentrators: int
    stub_path: str
    subfile_dir: str
    # Ours, and None in a set that only HDF5 has written: the set holds at least this many bytes.
    size: int | None = None
    # Ours: a checksum of each subfile's two ends. None while a writer has the set open.
    marks: tuple[int, ...] | None = None
    # Ours: a random name that the stub has too.
    identity: str | None = None

    def subfile(self, index: int) -> str:
        return os.path.join(self.subfile_dir, subfile_name(self.path, index, self.geometry.count))

    def subfiles(self) -> list[str]:
        return [self.subfile(index) for index in range(self.geometry.count)]

    def save(self, permissions: int, *, sync: bool) -> None:
        """Replace the file in one step, so that a killed writer leaves the old one or the new."""
        marks = "open" if self.marks is None else ",".join(map(str, self.marks))
        lines = [
            f"stripe_size={self.geometry.stripe_size}",
            f"aggregator_count={self.concentrators}",
            f"subfile_count={self.geometry.count}",
            f"vfd_format={FORMAT}",
            f"vfd_id={self.identity}",
            f"vfd_size={self.size}",
            f"vfd_marks={marks}",
            f"hdf5_file={self.stub_path}",
            f"subfile_dir={self.subfile_dir}",
            *map(os.path.basename, self.subfiles()),
        ]
        with open(f"{self.path}.tmp", "wb") as file:
            os.fchmod(file.fileno(), permissions)
            file.write(os.fsencode("\n".join(lines) + "\n"))
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(file.name, self.path)

    @classmethod
    def load(cls, path: str) -> Config:
        values, listed = _lines(path)

        def number(key: str, least: int, most: int) -> int:
            text = values.get(key, "")
            if not (re.fullmatch(r"[0-9]{1,19}", text) and least <= int(text) <= most):
                found = f"{key}={text[:40]}" if key in values else f"no {key}"
                raise damaged(f"the config has {found}, but needs {least} to {most}", path)
            return int(text)

        geometry = Geometry(
            number("stripe_size", 1, LARGEST_STRIPE), number("subfile_count", 1, MOST_SUBFILES)
        )
        _check_list(listed, geometry.count, path)
        size = marks = None
        if "vfd_format" in values:
            if values["vfd_format"] != str(FORMAT):
                text = f"the set has format {values['vfd_format'][:40]}; a newer vfd may read it"
                raise damaged(text, path)
            size = number("vfd_size", 0, 2**63 - 1)
            marks = _marks(values.get("vfd_marks", "open"), geometry.count, path)
        stub_path, subfile_dir = values.get("hdf5_file", ""), values.get("subfile_dir", "")
        return cls(
            path,
            geometry,
            geometry.count,
            stub_path,
            subfile_dir,
            size,
            marks,
            values.get("vfd_id"),
        )


def _lines(path: str) -> tuple[dict[str, str], list[str]]:
    """The keys, and the list that follows `subfile_dir`."""
    info = os.stat(path)
    if not stat.S_ISREG(info.st_mode) or info.st_size > _LARGEST_CONFIG:
        raise damaged(f"a config is an ordinary file of at most {_LARGEST_CONFIG} bytes", path)
    values: dict[str, str] = {}
    listed: list[str] = []
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for line in filter(None, map(str.strip, file)):
            if "\0" in line or len(values) + len(listed) > MOST_SUBFILES + 100:
                raise damaged("this is not the text of a subfiling config", path)
            if "subfile_dir" in values:
                listed.append(line)
                continue
            key, _, value = line.partition("=")
            key, value = key.strip().lower(), value.strip()
            if values.setdefault(key, value) != value:
                raise damaged(f"the config gives {key[:40]} twice", path)
    return values, listed


def _check_list(listed: list[str], count: int, path: str) -> None:
    if len(listed) != count:
        raise damaged(f"the config lists {len(listed)} subfiles, but subfile_count={count}", path)
    for index, name in enumerate(listed):
        expected = subfile_name(path, index, count)
        if "/" in name or not name.endswith(expected[expected.rindex(".subfile_") :]):
            raise damaged(f"the config lists {name[:300]!r} in place of {expected!r}", path)


def _marks(text: str, count: int, path: str) -> tuple[int, ...] | None:
    if text == "open":
        return None
    marks = text.split(",")
    if len(marks) != count or not all(re.fullmatch(r"\s*[0-9]{1,10}", mark) for mark in marks):
        raise damaged(f"vfd_marks in the config needs {count} numbers", path)
    return tuple(map(int, marks))
