"""Group E: a file is reopened with options other than those that it was written with."""

import dataclasses
import re
from typing import Any
from unittest import SkipTest

import vfd

from ._case import alone
from ._sparse import Sparse, reach
from ._trial import Trial

# No other option is ever changed: it might be a port, or a key.
_GEOMETRY = re.compile(
    r"size|bytes|length|width|block|chunk|stripe|page|member|segment|shard|(^|_)(count|parts)$"
)
_REFUSALS = ValueError, OSError, vfd.Error


def size_options(driver: vfd.Driver) -> dict[str, int | None]:
    """The whole-number options whose names sound like geometry. None is an unset size."""
    found = {}
    for field in dataclasses.fields(driver):
        value: Any = getattr(driver, field.name, "")
        unset = value is None and "int" in str(field.type) and "size" in field.name
        if field.init and _GEOMETRY.search(field.name) and (unset or type(value) is int):
            found[field.name] = value
    return found


def _changed(t: Trial, option: str, value: int) -> vfd.Driver:
    changes: dict[str, Any] = {option: value}
    return dataclasses.replace(t.driver, **changes)


def _empty_file(t: Trial, driver: vfd.Driver) -> bytes:
    """What is stored for a file with no data, and the driver's description of it."""
    before = t.listing()
    t.open("w", driver=driver).close()
    texts = [repr(driver.describe(t.path)).encode()]
    for path in sorted(t.listing() - before):
        if path.is_file():
            with open(path, "rb") as stored:
                texts.append(stored.read(1 << 16).rstrip(b"\0"))
    vfd.delete(t.path, driver=driver)
    return b"\0\0\0\0".join(filter(None, texts)) + b"\0\0\0\0"


def _mentions(stored: bytes, value: int) -> int:
    packed = value.to_bytes(8, "little").rstrip(b"\0").ljust(4, b"\0")
    forms = rb"(?<!\d)%d(?!\d)" % value, re.escape(packed), re.escape(packed[::-1])
    return sum(len(re.findall(form, stored)) for form in forms)


def _recorded_pair(t: Trial, option: str, value: int) -> tuple[vfd.Driver, vfd.Driver] | None:
    """Two drivers that differ in an option, if the option's value is stored with a file."""
    for other in (3 * value, 2 * value):
        try:
            ours, theirs = _changed(t, option, value), _changed(t, option, other)
            first, again, changed = (_empty_file(t, driver) for driver in (ours, ours, theirs))
        except _REFUSALS:
            continue
        # If no two files are alike, as with a time in the header, look for the number itself.
        if first == again != changed or _mentions(changed, other) > _mentions(first, other):
            return ours, theirs
    return None


@alone("E addresses after reopening with other options", suits=size_options)
def other_options(t: Trial) -> None:
    """Writes with one value of an option that is stored with the file, such as a block size, and
    reads with another. The driver must use the stored value, or refuse to open the file.
    """
    tried = False
    for option, given in size_options(t.driver).items():
        value = given or 4096
        pair = _recorded_pair(t, option, value)
        for writer, reader in (pair, pair[::-1]) if pair else ():
            tried = True
            with Sparse(t, driver=writer) as sparse:
                sparse.write(0, 5000)
                for addr in (value, 4 * value + 1, 1 << 16, 5 << 20):
                    if addr < reach(t).size:
                        sparse.write(addr, 50)
                sparse.file.close()
                t.calls.add("changing the option", **{option: getattr(reader, option)})
                try:
                    sparse.reopen(driver=reader)
                except _REFUSALS:
                    continue
                sparse.check()
    if not tried:
        raise SkipTest("none of the driver's options was found to be stored with the file")
