"""The config file: HDF5's lines, and a few of ours that HDF5 passes over."""

from __future__ import annotations

import errno
import os
import re
import stat
import zlib
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote_to_bytes

import vfd
import vfd.kit

from .geometry import LARGEST_STRIPE, MOST_SUBFILES, Geometry

NAME = re.compile(r"(?P<stub>.*)\.subfile_(?P<number>\d+)\.config", re.S)

_LARGEST_CONFIG = 128 << 20
_NO_NEW_FILE = {errno.ENOSPC, errno.EDQUOT, errno.EPERM, errno.EACCES}


def damaged(text: str, path: str) -> vfd.DamagedError:
    return vfd.DamagedError(errno.EIO, text, path)


def subfile_name(config_path: str, index: int, count: int) -> str:
    """Subfiles are named after their config, and never by the text in it."""
    stem = os.path.basename(config_path).removesuffix(".config")
    return f"{stem}_{index + 1:0{len(str(count))}d}_of_{count}"


def parsed(config_path: str) -> tuple[str, int]:
    """The name of the stub, and the number, that a config is named after."""
    match = NAME.fullmatch(os.path.basename(config_path))
    assert match
    return match["stub"], int(match["number"])


@dataclass(frozen=True)
class Config:
    path: str
    geometry: Geometry
    concentrators: int
    stub_path: str
    subfile_dir: str
    # The rest is ours. None in a set that only HDF5 has written: it holds at least so many bytes.
    size: int | None = None
    # Of each subfile's two ends. None while a writer has the set open.
    checksums: tuple[int, ...] | None = None
    # A random name that the stub has too.
    identity: str | None = None
    # Format 2: the generations that are current (see ledger.py), where each subfile was written,
    # and the folder from which `vfd drain` has moved them.
    generations: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    drained_from: str | None = None
    # Each writer that changes the set raises this, here and in the stub. A copy of the stub lags.
    revision: int = 0

    @property
    def is_open(self) -> bool:
        """Whether our writer has the set open, or was killed."""
        return self.size is not None and self.checksums is None

    def subfile_name(self, index: int) -> str:
        return subfile_name(self.path, index, self.geometry.count)

    def subfile(self, index: int) -> str:
        return os.path.join(self.subfile_dir, self.subfile_name(index))

    def subfiles(self) -> list[str]:
        return [self.subfile(index) for index in range(self.geometry.count)]

    def save(self, permissions: vfd.kit.Permissions, *, sync: bool) -> None:
        """Replace the file in one step, so that a killed writer leaves the old one or the new."""
        lines = [self._head()]
        if self.size is not None:
            checksums = "open" if self.checksums is None else ",".join(map(str, self.checksums))
            lines += [f"vfd_marks={checksums}", f"vfd_revision={self.revision}"]
        if self.generations:
            lines += [f"vfd_generations={','.join(self.generations)}"]
            lines += [f"vfd_hosts={','.join(self.hosts)}"]
        if self.drained_from:
            # Quoted, since HDF5 would take a key of its own from anywhere in the text.
            lines += [f"vfd_drained_from={quote(os.fsencode(self.drained_from))}"]
        lines += [f"hdf5_file={self.stub_path}", f"subfile_dir={self.subfile_dir}"]
        lines += map(self.subfile_name, range(self.geometry.count))
        content, temporary = os.fsencode("\n".join(lines) + "\n"), f"{self.path}.tmp"
        try:
            with open(temporary, "wb") as file:
                permissions.give(temporary)
                file.write(content)
                file.flush()
                if sync:
                    vfd.kit.sync(file.fileno())
            os.replace(temporary, self.path)
        except OSError as error:
            with suppress(OSError):
                os.unlink(temporary)
            if error.errno not in _NO_NEW_FILE or not os.path.exists(self.path):
                raise
            self._overwrite(content, sync)

    def _overwrite(self, content: bytes, sync: bool) -> None:
        """On a full disk a rollback must still work, and so must another user in a sticky folder.

        Blank lines, which readers pass over, make both texts equally long, so one write does it.
        """
        with open(self.path, "r+b", buffering=0) as file:
            length = max(len(content), file.seek(0, os.SEEK_END))
            while missing := length - file.tell():
                file.write(b"\n" * missing)
            os.pwrite(file.fileno(), content.ljust(length, b"\n"), 0)
            file.truncate(len(content))
            if sync:
                vfd.kit.sync(file.fileno())

    def update_size(self) -> None:
        """Write `size` into a file that `save` made. It is one small write, which cannot tear."""
        with open(self.path, "r+b", buffering=0) as file:
            file.write(self._head().encode())

    def _head(self) -> str:
        """The first lines. Their length does not depend on the size."""
        lines = [
            f"stripe_size={self.geometry.stripe_size}",
            f"aggregator_count={self.concentrators}",
            f"subfile_count={self.geometry.count}",
        ]
        if self.size is not None:
            lines += [
                f"vfd_format={2 if self.generations else 1}",
                f"vfd_id={self.identity}",
                f"vfd_check={_check_of(self.geometry, self.identity)}",
                f"vfd_size={self.size:019d}",
            ]
        return "\n".join(lines)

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
        stub_path, subfile_dir = values.get("hdf5_file", ""), values.get("subfile_dir", "")
        given = values.get("aggregator_count", "")
        concentrators = int(given) if re.fullmatch(r"[0-9]{1,9}", given) else geometry.count
        if not any(key.startswith("vfd_") for key in values):
            return cls(path, geometry, concentrators, stub_path, subfile_dir)
        version, identity = values.get("vfd_format", "none"), values.get("vfd_id")
        generations, hosts = (_words(values.get(k, "")) for k in ("vfd_generations", "vfd_hosts"))
        if (version, bool(generations), len(hosts)) not in (
            ("1", False, 0),
            ("2", True, len(listed)),
        ):
            text = f"the config does not have the keys of its format, {version[:40]}"
            raise damaged(f"{text}: it is damaged, or a newer vfd wrote it", path)
        check = _check_of(geometry, identity)
        if values.get("vfd_check", check if version == "1" else None) != check:
            text = "stripe_size, subfile_count or vfd_id in the config is not what was written"
            raise damaged(text, path)
        return cls(
            path,
            geometry,
            concentrators,
            stub_path,
            subfile_dir,
            number("vfd_size", 0, vfd.MAX_ADDRESS),
            _checksums(values.get("vfd_marks", "open"), geometry.count, path),
            identity,
            generations,
            hosts,
            os.fsdecode(unquote_to_bytes(values.get("vfd_drained_from", ""))) or None,
            number("vfd_revision", 0, vfd.MAX_ADDRESS) if "vfd_revision" in values else 0,
        )


def _check_of(geometry: Geometry, identity: str | None) -> str:
    """A checksum of the values that would scramble the data if they changed unnoticed."""
    return str(zlib.crc32(os.fsencode(f"{geometry.stripe_size} {geometry.count} {identity}")))


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",")) if text else ()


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


def _checksums(text: str, count: int, path: str) -> tuple[int, ...] | None:
    if text == "open":
        return None
    numbers = _words(text)
    if len(numbers) != count or not all(re.fullmatch(r"[0-9]{1,10}", word) for word in numbers):
        raise damaged(f"vfd_marks in the config needs {count} numbers", path)
    return tuple(map(int, numbers))
