"""Prints how many workers mpi4py.futures starts by default, and a sum that they compute."""

from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(pool.num_workers, sum(pool.map(abs, range(-10, 0))))
