"""Two ranks wait for each other, beside NumPy's idle threads and Python's handler for SIGINT."""

import numpy as np
from mpi4py import MPI

matrix = np.ones((300, 300))
MPI.COMM_WORLD.Recv(matrix @ matrix, source=1 - MPI.COMM_WORLD.rank)
