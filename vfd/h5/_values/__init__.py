"""The one way of a dataset's values, for reading and writing, in one process and on ranks.

    normalise.py   any index becomes a selection         convert.py   values take the stored type
    cut.py         the selection is cut by chunk
    hold.py        the chunks that this process holds: cached, changed, or waiting for other ranks
    cached.py      which of a dataset's chunks are worth holding
    encode.py      a chain of codecs, on threads (`threads.py`)
    deliver.py     chunks get their addresses, and move

`chunked.py` leads a call through those stages. `contiguous.py` is the short way for a dataset that
is one unfiltered chunk, and `pipeline.py` chooses between the two.

Invariants
----------
1. A stage that cannot do something declines, and HDF5 then makes the whole call.
2. Values are held only in `hold.py`. Before HDF5 or another process can see a dataset's chunks, its
   changed ones are written. Before either can change them, all that is known of them is forgotten.
3. A held chunk is in exactly one tile.
4. One thread at a time works on a dataset, in its `turn`. It may step out of h5py's lock meanwhile.
"""
