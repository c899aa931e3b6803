"""The stock h5py as a parallel build, for programs that cannot be edited."""
