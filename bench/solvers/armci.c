/* `armci STEPS`: C += A * B on distributed matrices, STEPS times, in the manner of NWChem's tensor contractions. A rank
 * draws a task from a shared counter, gets two tiles, multiplies them, and accumulates the product at its owner. */
#include <armci.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TILE = 16, TILES = 16, ORDER = TILE * TILES, A = 0, B, C };
typedef double tile[TILE][TILE];

static int me, np;
/* Rows of tiles are dealt to the ranks in turn. */
static void **matrices[3];
static int stride = ORDER * sizeof(double), tile_stride = TILE * sizeof(double), shape[] = {TILE * sizeof(double), TILE};

static double *place(int matrix, int row, int column) {
    return (double *)matrices[matrix][row % np] + row / np * TILE * ORDER + column * TILE;
}

static void multiply(int row, int column, int inner) {
    tile a, b, c = {0};
    double one = 1;
    ARMCI_GetS(place(A, row, inner), &stride, a, &tile_stride, shape, 1, row % np);
    ARMCI_GetS(place(B, inner, column), &stride, b, &tile_stride, shape, 1, inner % np);
    for (int i = 0; i < TILE; i++)
        for (int k = 0; k < TILE; k++)
            for (int j = 0; j < TILE; j++) c[i][j] += a[i][k] * b[k][j];
    ARMCI_AccS(ARMCI_ACC_DBL, &one, c, &tile_stride, place(C, row, column), &stride, shape, 1, row % np);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv), ARMCI_Init();
    MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &np);
    long steps = atol(argv[1]), own = (TILES + np - 1 - me) / np * TILE * ORDER, task, wrong = 0;
    void *counters[np];
    ARMCI_Malloc(counters, sizeof(long)), *(long *)counters[me] = 0;
    for (int m = A; m <= C; m++) {
        ARMCI_Malloc(matrices[m] = malloc(np * sizeof(void *)), own * sizeof(double));
        for (long i = 0; i < own; i++) ((double *)matrices[m][me])[i] = m == C ? 0 : m + 1;
    }
    ARMCI_Barrier();
    double start = MPI_Wtime();
    while (ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &task, counters[0], 1, 0), task < steps * TILES * TILES * TILES)
        multiply(task % TILES, task / TILES % TILES, task / TILES / TILES % TILES);
    ARMCI_Barrier();
    double seconds = MPI_Wtime() - start;
    for (long i = 0; i < own; i++) wrong += ((double *)matrices[C][me])[i] != 2.0 * ORDER * steps;
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (!me) printf("solver time %.4f on %d procs, %ld wrong\n", seconds, np, wrong);
    for (int m = A; m <= C; m++) ARMCI_Free(matrices[m][me]);
    ARMCI_Free(counters[me]), ARMCI_Finalize();
    return MPI_Finalize();
}
