"""What the conformance suite is told about the built-in drivers.

Their files are read here with none of their code, so that a bug cannot hide by being made twice.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

import vfd


def variants(driver: vfd.Driver) -> dict[str, vfd.Driver]:
    """With subfiling's default stripes, few requests of the suite would cross one."""
    if driver != vfd.get_driver("subfiling"):
        return {}
    striped: Callable[..., vfd.Driver] = partial(replace, driver, stripe_size=512)
    return {
        "one subfile": striped(subfile_count=1),
        "three subfiles": striped(subfile_count=3, concentrators=2),
    }


def stored_bytes_for(driver: vfd.Driver) -> Callable[[str], bytes] | None:
    while driver.name in ("log", "faults", "splitter") and isinstance(driver, vfd.Wrapper):
        inner = driver.inner or "posix"
        driver = vfd.get_driver(inner) if isinstance(inner, str) else inner
    if driver.name in ("posix", "direct", "mpio", "fsspec", "memory"):
        return _one_file if driver.capabilities.persistent else None
    if driver.name == "subfiling":
        return partial(_stripes, driver)
    return _members if driver.name == "family" else None


def _one_file(path: str) -> bytes:
    return Path(path).read_bytes()


def _members(path: str) -> bytes:
    file = Path(path)
    return b"".join(map(Path.read_bytes, sorted(file.parent.glob(f"{file.stem}-*"))))


def _stripes(driver: vfd.Driver, path: str) -> bytes:
    config, *subfiles = map(Path, driver.files(path)[1:])
    stripe = int(re.findall(r"^stripe_size=(\d+)", config.read_text(), re.M)[0])
    contents = (subfile.read_bytes() for subfile in subfiles if subfile.suffix != ".tag")
    stripes = [[data[i : i + stripe] for i in range(0, len(data), stripe)] for data in contents]
    return b"".join(chain.from_iterable(zip_longest(*stripes, fillvalue=b"")))
