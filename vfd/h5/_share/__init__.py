"""`File.share`: one HDF5 file from any number of independent writers, on top of `vfd.File.lend`.

    owner.py     the share's beginning and end       shared.py    what the writers are given
    task.py      a group of a writer's own           array.py     a part of a common dataset
    borrowed.py  the store behind such a group       pieces.py    the parts, sorted by chunk
    notes.py     what a writer tells the owner       landing.py   the owner links and lists it

Invariants
----------
1. Nothing leads to what a writer has stored until the owner has its report. So unfinished work
   never shows, and no writer changes a byte that the file had before.
2. HDF5 in the owner takes all claimed space as used. What nothing leads to is never used again.
3. The owner writes no metadata during a share. At its end, old metadata is overwritten last.
"""
