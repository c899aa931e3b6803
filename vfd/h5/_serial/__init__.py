"""An HDF5 file that one process writes, or that any number of processes read."""
