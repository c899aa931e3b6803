"""The built-in drivers' files, read with none of their code."""

import re
from itertools import chain, zip_longest
from pathlib import Path

import vfd
from vfd._driver.wrapper import core_of


def stored_bytes(driver: vfd.Driver, path: str) -> bytes | None:
    core, file = core_of(driver), Path(path)
    name = "posix" if core is None else core.name
    if name in ("posix", "mpio"):
        return file.read_bytes()
    if name == "family":
        return b"".join(map(Path.read_bytes, sorted(file.parent.glob(f"{file.stem}-*"))))
    if name == "subfiling":
        config, *subfiles = map(Path, driver.files(path)[1:])
        subfiles = [subfile for subfile in subfiles if subfile.suffix != ".tag"]
        stripe = int(re.findall(r"^stripe_size=(\d+)", config.read_text(), re.M)[0])
        contents = map(Path.read_bytes, subfiles)
        stripes = [[data[i : i + stripe] for i in range(0, len(data), stripe)] for data in contents]
        return b"".join(chain.from_iterable(zip_longest(*stripes, fillvalue=b"")))
    return None
