from vfd_blocks import BlocksDriver

import vfd.testing


class TestBlocks(vfd.testing.Conformance):
    driver = BlocksDriver(block_size=5000)
