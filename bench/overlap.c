/* `sender:BYTES` and `receiver:BYTES`: the percentage of a transfer's time that is hidden when that side computes
 * between starting the transfer and waiting for it. The computation is a fixed amount of work, sized to last twice as
 * long as the transfer, so cycles that the library takes from it count against the library. */
#define _GNU_SOURCE
#include "placement.h"

enum { SAMPLES = 15, CALIBRATION_STEPS = 1000000 };

static char *buffer;

static void compute(long steps) {
    for (unsigned long state = 1; steps--;) {
        state = state * 6364136223846793005u + 1;
        asm volatile("" : "+r"(state));
    }
}

/* The median seconds that rank `busy` takes to compute `steps` during a transfer of `bytes` from rank 0. */
static double timed(int busy, long bytes, long steps) {
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i += is_placed()) {
        await_placement();
        MPI_Request request = MPI_REQUEST_NULL;
        if (!me && bytes) buffer[bytes - 1] = i + 1;
        MPI_Barrier(W);
        double start = MPI_Wtime();
        if (bytes && me) MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 0, W, &request);
        if (bytes && !me) MPI_Isend(buffer, bytes, MPI_BYTE, 1, 0, W, &request);
        if (me == busy) compute(steps);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        samples[i] = MPI_Wtime() - start;
        CHECK(!bytes || buffer[bytes - 1] == i + 1);
    }
    double seconds = median(samples, SAMPLES);
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, busy, W);
    return seconds;
}

static double measure(const char *name, long bytes) {
    int busy = !strcmp(name, "receiver");
    buffer = touched(bytes);
    double transfer = timed(busy, bytes, 0);
    long steps = 2 * transfer / timed(busy, 0, CALIBRATION_STEPS) * CALIBRATION_STEPS;
    double hidden = 1 - (timed(busy, bytes, steps) - timed(busy, 0, steps)) / transfer;
    free(buffer);
    return 100 * (hidden < 0 ? 0 : hidden > 1 ? 1 : hidden);
}

int main(int argc, char **argv) { return run_cases(argc, argv, measure); }
