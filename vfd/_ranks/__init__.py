"""How the ranks of an MPI job agree, and how a job ends when they cannot."""
