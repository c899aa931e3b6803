"""The only code that knows the insides of h5py and of HDF5."""
