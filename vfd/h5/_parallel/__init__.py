"""An HDF5 file that several ranks write, each running a serial HDF5 of its own.

Terms. A *replicated* call is one that all ranks make with the same arguments, such as creating a
dataset. A rank's *own* write is one that it makes by itself. The *digest* is a running checksum of
what must be the same on all ranks, and every *step* (a collective exchange) compares it. A *commit*
compares the ranks' metadata and has rank 0 write it.

The life of the file, which `steps.Steps` keeps:

              opened              a write fails on this rank
    OPENING ---------> SOUND -------------------------------> FAILED
       |                 |  \\                                   |  the next step
       |                 |   \\  a step finds that the ranks      |  tells all ranks
       |                 |    \\ differ, or that one has left     |
       |                 |     '--------------> DIVERGED         |
       |                 | close commits           | close       | close raises the
       v                 v                         v aborts      v failure again
    CLOSED <-----------------------------------------------------'

Invariants:

1. Ranks that make the same replicated calls compute the same addresses and metadata. Nothing that
   a rank does alone, such as reading, may change that (`heaps`, `deleted`, `allocation`).
2. Nothing takes invariant 1 on trust. Metadata and replicated data reach the file only after a
   step has compared them (`metadata`, `replicated`).
3. A rank's own write allocates nothing. Unfiltered datasets get their space when they are created
   or grown, and filtered chunks are placed by all ranks together (`allocation`, `chunks`).
4. Without a journal, space that the last commit uses is given to new data only together with
   another commit (`holes`). So the file on disk is a state that the program was in.
5. HDF5 holds no raw data. After a barrier, every rank reads what any rank has written.
6. A rank's writes land in the order in which it made them (`queue`, `patches`).
7. Raw space that nobody wrote reads as the fill value, also where it was used before (`holes`).
"""
