"""What to move: byte ranges paired with memory. Nothing here knows of files or MPI."""
