"""Faults and quirks of HDF5 itself, one to a module, and how each is kept from doing harm."""
