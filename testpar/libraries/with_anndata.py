"""All ranks write an annotated matrix, and each then adds its rows of a layer."""

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem, sparse_dataset, write_elem
from mpi4py import MPI
from scipy import sparse

comm = MPI.COMM_WORLD
counts = np.arange(4 * comm.size * 3, dtype="f4").reshape(-1, 3) % 5
mine = slice(4 * comm.rank, 4 * (comm.rank + 1))
cells = pd.DataFrame(
    {"kind": pd.Categorical(["B", "T"] * (len(counts) // 2))},
    index=[f"cell{number}" for number in range(len(counts))],
)
data = anndata.AnnData(sparse.csr_matrix(counts), obs=cells, uns={"note": "a test"})

with h5py.File("cells.h5ad", "w", driver="mpio", comm=comm) as f:
    write_elem(f, "/", data)
    write_elem(f["layers"], "doubled", np.zeros_like(counts))
    f["layers/doubled"][mine] = 2 * sparse_dataset(f["X"])[mine].toarray()

with h5py.File("cells.h5ad", "r", driver="mpio", comm=comm) as f:
    found = read_elem(f["/"])
    assert found.obs.equals(cells) and (found.layers["doubled"] == 2 * counts).all()

assert (anndata.read_h5ad("cells.h5ad").X.toarray() == counts).all()
