"""Solves a Poisson problem on a cube with PETSc's conjugate gradients, as many times as the argument says."""

import sys
import time

from petsc4py import PETSc  # type: ignore[import-not-found]

EDGE: int = 24
STRIDES: tuple[int, ...] = (1, EDGE, EDGE * EDGE)

matrix = PETSc.Mat().createAIJ([EDGE**3, EDGE**3], nnz=(7, 6))
for row in range(*matrix.getOwnershipRange()):
    columns = [
        row + way * step for step in STRIDES for way in (-1, 1) if 0 <= row // step % EDGE + way < EDGE
    ]
    matrix.setValues([row], [row, *columns], [6.0] + [-1.0] * len(columns))
matrix.assemble()
solution, source = matrix.createVecs()
solution.set(1)
matrix.mult(solution, source)

solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-10)
solver.setUp()
matrix.comm.barrier()
start = time.perf_counter()
for _ in range(int(sys.argv[1])):
    solver.solve(source, solution)
seconds = time.perf_counter() - start
PETSc.Sys.Print(f"solver time {seconds:.4f} on {matrix.comm.size} procs, sum {solution.sum():.2f}")
