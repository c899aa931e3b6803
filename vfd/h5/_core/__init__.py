"""h5py's classes on our files, and the session that they carry. `_parallel` builds on these."""
