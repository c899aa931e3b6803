"""What stands behind HDF5's callbacks: bytes at addresses, with no knowledge of datasets."""
