/* What the smaller benchmarks share. Each is run as `PROGRAM CASE...`, and rank 0 prints "CASE FIGURE". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define W MPI_COMM_WORLD
#define CHECK(c) do { if (!(c)) { fprintf(stderr, "wrong result: %s\n", #c); MPI_Abort(W, 3); } } while (0)

static int me, np;

static inline int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static inline double median(double *samples, int count) {
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

/* Not zeros: the compiler would turn that into calloc, and every page that is only read would be one and the same. */
static inline char *touched(size_t bytes) { return memset(malloc(bytes), 1, bytes); }

/* Calls `measure` with the two halves of each NAME:NUMBER. */
static inline int run_cases(int argc, char **argv, double (*measure)(const char *name, long number)) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(W, &me), MPI_Comm_size(W, &np);
    for (int i = 1; i < argc; i++) {
        char name[32] = "";
        long number = 0;
        sscanf(argv[i], "%31[a-z-]:%ld", name, &number);
        double figure = measure(name, number);
        if (!me) printf("%s %.4f\n", argv[i], figure), fflush(stdout);
    }
    return MPI_Finalize();
}
