"""yt saves a grid of several blocks in its own format, and each rank writes its blocks."""

import numpy as np
import yt
from yt.utilities.grid_data_format.writer import write_to_gdf

yt.enable_parallelism()
density = np.random.default_rng(0).random((16, 16, 16))
grid = yt.load_uniform_grid({"density": (density, "g/cm**3")}, density.shape, nprocs=8)
write_to_gdf(grid, "grid.gdf", overwrite=True)
