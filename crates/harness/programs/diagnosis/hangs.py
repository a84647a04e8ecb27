"""Rank 0 waits for rank 1, which sleeps."""

import time

from mpi4py import MPI


def exchange(comm: MPI.Comm) -> None:
    if comm.rank == 0:
        comm.recv(source=1, tag=3)
    else:
        time.sleep(100)


exchange(MPI.COMM_WORLD)
