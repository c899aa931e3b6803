"""The random HDF5 programs, which the tests in one process share with those on ranks."""

from differential import Program

__all__ = ["Program"]
