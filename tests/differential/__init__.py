"""Random HDF5 programs that must give the same values through `vfd.h5` as through stock h5py.

A program follows from its seed. Each step is made on the file under test and on the *model*, a
stock h5py file in memory, of which every rank has its own. `program` has the loop, the `steps_*`
modules have the steps, `refusals` has what `vfd.h5` may decline, `invariants` has what
must hold between steps, and the rest draw the arguments.
"""

from .program import MEETINGS, Program

__all__ = ["MEETINGS", "Program"]
