"""Passes CuPy's and PyTorch's arrays to MPI through mpi4py. It needs a real GPU."""

from typing import Any

import cupy  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from mpi4py import MPI

world: MPI.Intracomm = MPI.COMM_WORLD
device: int = world.rank % torch.cuda.device_count()
cupy.cuda.Device(device).use()
torch.cuda.set_device(device)

for count in (3, 1 << 22):
    arrays: list[Any] = [cupy.arange(count), torch.arange(count, device="cuda")]
    for base in arrays:
        own, received, total = base + world.rank, base * 0, base * 0
        torch.cuda.synchronize()
        previous = (world.rank - 1) % world.size
        world.Sendrecv(own, (world.rank + 1) % world.size, recvbuf=received, source=previous)
        world.Allreduce(own, total)
        assert (received == base + previous).all()
        assert (total == base * world.size + sum(range(world.size))).all()
if world.rank == 0:
    print("passed")
