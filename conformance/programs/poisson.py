"""Builds a distributed mesh with FEniCSx 0.5 or 0.11, and solves a Poisson problem whose solution is known."""

# PETSc would initialize MPI at a thread level that is too low for PT-Scotch's threads.
from mpi4py import MPI  # type: ignore[import-not-found]

# isort: split
import ufl  # type: ignore[import-not-found]
from dolfinx import fem, mesh  # type: ignore[import-not-found]
from dolfinx.fem.petsc import LinearProblem  # type: ignore[import-not-found]

SIDE: int = 24
IS_OLD: bool = not hasattr(fem, "functionspace")

world = MPI.COMM_WORLD
square = mesh.create_unit_square(world, SIDE, SIDE)
space = (fem.FunctionSpace if IS_OLD else fem.functionspace)(square, ("Lagrange", 2))

# Quadratic elements hold this exactly. Its Laplacian is 6, and its integral over the square is 2.
exact = fem.Function(space)
exact.interpolate(lambda x: 1 + x[0] ** 2 + 2 * x[1] ** 2)
square.topology.create_connectivity(1, 2)
edges = mesh.exterior_facet_indices(square.topology)
boundary = fem.dirichletbc(exact, fem.locate_dofs_topological(space, 1, edges))

u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
problem = LinearProblem(
    ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx,
    -6 * v * ufl.dx,
    bcs=[boundary],
    petsc_options={"ksp_type": "cg", "pc_type": "jacobi", "ksp_rtol": 1e-13},
    **({} if IS_OLD else {"petsc_options_prefix": "poisson_"}),
)
solution = problem.solve()

integral = world.allreduce(fem.assemble_scalar(fem.form(solution * ufl.dx)))
error = world.allreduce(abs(solution.x.array - exact.x.array).max(), MPI.MAX)
cells = world.allgather(square.topology.index_map(2).size_local)
if world.rank == 0:
    print(f"{sum(cells)} cells on {sum(map(bool, cells))} ranks integral {integral:.6f} error {error:.6f}")
