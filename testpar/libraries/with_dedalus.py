"""Heat spreads in a channel. Dedalus writes it, a profile and a total, and restarts from that."""

import dedalus.public as d3
import numpy as np
from dedalus.tools.config import config

# FFTW would choose its method by timing, and each method rounds in its own way.
config["transforms-fftw"]["PLANNING_RIGOR"] = "estimate"

coords = d3.CartesianCoordinates("x", "y")
dist = d3.Distributor(coords, dtype=np.float64)
bases = [d3.RealFourier(coords[name], size=32, bounds=(0, 2 * np.pi)) for name in "xy"]
x, y = dist.local_grids(*bases)
u = dist.Field(name="u", bases=bases)
u["g"] = 2 + np.sin(x) * np.cos(2 * y)

problem = d3.IVP([u], namespace=locals())
problem.add_equation("dt(u) - 0.1 * lap(u) = -0.2 * u * u")
solver = problem.build_solver(d3.RK222)

snapshots = solver.evaluator.add_file_handler("snapshots", iter=2, max_writes=4, parallel="mpio")
snapshots.add_tasks(solver.state)
snapshots.add_task(d3.grad(u), name="gradient", layout="c")
# Only some ranks hold a part of these.
snapshots.add_task(u(y=1), name="profile")
snapshots.add_task(d3.integ(u), name="total")

for _ in range(10):
    solver.step(0.01)
before = u["g"].copy()
solver.step(0.01)

solver.load_state("snapshots/snapshots_s2.h5")
assert np.allclose(u["g"], before, rtol=0, atol=1e-12)
