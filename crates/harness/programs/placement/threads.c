/* Says which CPU OpenMP has pinned each rank to, and then waits for the end of standard input. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
#pragma omp parallel
#pragma omp master
    printf("CPU %d.\n", sched_getcpu());
    while (getchar() != EOF) {}
    return MPI_Finalize();
}
