from pathlib import Path

from vfd_checksum import ChecksumDriver

import vfd.testing


def plain_bytes(path):
    return Path(path).read_bytes()


class TestChecksum(vfd.testing.Conformance):
    driver = ChecksumDriver(block_size=5000)
    stored_bytes = plain_bytes
