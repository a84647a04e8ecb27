"""Each rank prints a line. Rank 0 then ends as the argument says, and the others wait for it."""

import os
import signal
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
print("reached")
world.Barrier()
if world.rank == 0 and sys.argv[1] == "abort":
    world.Abort(3)
if world.rank == 0 and sys.argv[1] == "crash":
    os.kill(os.getpid(), signal.SIGSEGV)
world.recv(source=1 - world.rank)
