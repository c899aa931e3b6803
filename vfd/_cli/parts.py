"""Noticing a path that is only one part of a stored file: a config, a subfile or a member."""

import itertools
import os
import re
import sys

from vfd._errors import OptionError

_OF_A_SET = re.compile(r"(.*)\.subfile_\d+(\.config|_\d+_of_\d+(\.\w+)?)", re.S)
_SIGNATURES = (b"\x89HDF", b"\x93NUM")
_STUB = b"vfd "


def refuse_part(path: str, *, whole: bool) -> None:
    """Raise if `path` is a part, and name the whole. A doubtful member only gets a note.

    Nothing in a family marks it as one, so numbered files are judged by their sizes and first
    bytes. Where the `whole` is to be joined, moved or removed, a doubt is enough.
    """
    if not os.path.isfile(path):
        return
    folder, name = os.path.split(path)
    if match := _OF_A_SET.fullmatch(name):
        stub = os.path.join(folder, match[1])
        shown = repr(stub) if os.path.exists(stub) else f"the file named {match[1]!r}"
        raise OptionError(f"{path!r} is only part of a subfiling set; give its stub, {shown}")
    if whole and (file := path.removesuffix(".vfd-journal")) != path and os.path.exists(file):
        raise OptionError(f"{path!r} is only the journal of a file; give that, {file!r}")
    for pattern, members in _numberings(folder, name):
        verdict = _looks_like_family(members)
        if verdict is False:
            continue
        text = (
            f"{path!r} looks like one member of a family; give {pattern!r} with the family driver "
            "for all of it, or name the posix driver for this file alone"
        )
        if verdict or whole or pattern.count("-%06d"):
            raise OptionError(text)
        print(f"vfd: note: {text}", file=sys.stderr)
        return


def refuse_separate_files(pattern: str, members: list[str]) -> None:
    """A %d pattern is no wildcard. Only a family's first member begins with a header."""
    for member in members[1:]:
        if _first_bytes(member) in (*_SIGNATURES, _STUB):
            raise OptionError(
                f"{pattern!r} stands for one family, but {member!r} is a file of its own; "
                "if it is a member after all, name the family driver"
            )


def is_part(path: str) -> bool:
    """Whether it is surely a subfile or a member."""
    folder, name = os.path.split(path)
    return os.path.isfile(path) and bool(
        _OF_A_SET.fullmatch(name)
        or any(_looks_like_family(members) for _, members in _numberings(folder, name))
    )


def _numberings(folder: str, name: str) -> list[tuple[str, list[str]]]:
    """Each %d pattern that `name` fits, with its files from 0 on, if `name` is among them."""
    found = []
    for digits in re.finditer(r"[0-9]{1,12}", name):
        before, after = os.path.join(folder, name[: digits.start()]), name[digits.end() :]
        for number in dict.fromkeys(("%d", f"%0{len(digits[0])}d")):
            pattern = before.replace("%", "%%") + number + after.replace("%", "%%")
            numbered = (pattern % index for index in itertools.count())
            members = list(itertools.takewhile(os.path.isfile, numbered))
            if os.path.join(folder, name) in members:
                found.append((pattern, members))
    return found


def _looks_like_family(members: list[str]) -> bool | None:
    """None where files of their own could look the same."""
    sizes = [os.path.getsize(member) for member in members]
    while sizes and not sizes[-1]:  # HDF5 empties members when it shrinks a file.
        sizes.pop()
    if len(sizes) < 2 or len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
        return False
    first, second = map(_first_bytes, members[:2])
    if first == second and any(first):
        return False  # Each begins with a header of its own.
    return True if first in _SIGNATURES or (len(sizes) > 2 and sizes[-1] < sizes[0]) else None


def _first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(4)
