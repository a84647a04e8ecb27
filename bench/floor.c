/* The 8-byte latency as a multiple of what the hardware allows: a bare one-way cache-line hand-off between the
 * same two processes, timed moments apart. `line-each-way` hands off through a line for each direction, and
 * `one-shared-line` through one line for both. */
#define _GNU_SOURCE
#include "placement.h"

enum { SAMPLES = 15, TRIPS = 20000 };

static double ping_pong(void) {
    MPI_Barrier(W);
    double start = MPI_Wtime();
    for (long i = 0, got; i < TRIPS; i++) {
        if (!me) MPI_Send(&i, 8, MPI_BYTE, 1, 0, W);
        MPI_Recv(&got, 8, MPI_BYTE, !me, 0, W, MPI_STATUS_IGNORE);
        if (me) MPI_Send(&i, 8, MPI_BYTE, 0, 0, W);
        CHECK(got == i);
    }
    return MPI_Wtime() - start;
}

static double measure(const char *name, long unused) {
    int apart = strcmp(name, "one-shared-line") ? CELLS_APART : 0;
    atomic_long *cells = share_page();
    double ratios[SAMPLES];
    for (int i = 0; i < SAMPLES; i += is_placed()) {
        await_placement();
        double bare = hand_off(cells, apart, TRIPS);
        ratios[i] = ping_pong() / bare;
    }
    return median(ratios, SAMPLES);
}

int main(int argc, char **argv) { return run_cases(argc, argv, measure); }
