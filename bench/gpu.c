/* `gpu WAY:BYTES...` prints microseconds for moving device memory one way between 2 ranks: `bare` is one copy within a
 * device, `mpi` a message between device buffers, and `staged` the same by hand, through pinned memory. */
#include "bench.h"
#include "gpu.h"

enum { BATCHES = 5, BATCH_BYTES = 64 << 20, MOST_TRIPS = 200 };

static double measure(const char *way, long bytes) {
    if (!gpu_library) gpu_start(me);
    char *out = gpu_allocate(DEVICE, bytes), *in = gpu_allocate(DEVICE, bytes), *host = gpu_allocate(PINNED, bytes);
    int is_bare = !strcmp(way, "bare"), is_staged = !strcmp(way, "staged");
    long trips = BATCH_BYTES / bytes > MOST_TRIPS ? MOST_TRIPS : BATCH_BYTES / bytes + 1;
    double seconds[BATCHES];
    CHECK(is_bare || is_staged || !strcmp(way, "mpi"));
    gpu_copy(out, memset(host, 1 + me, bytes), bytes);
    for (int batch = 0; batch < BATCHES; batch++) {
        MPI_Barrier(W);
        double start = MPI_Wtime();
        for (long turn = 0; turn < 2 * trips; turn++) {
            if (is_bare) { if (!me) gpu_copy(in, out, bytes); continue; }
            if (turn % 2 == me) {
                if (is_staged) gpu_copy(host, out, bytes);
                MPI_Send(is_staged ? host : out, bytes, MPI_BYTE, !me, 0, W);
            } else {
                MPI_Recv(is_staged ? host : in, bytes, MPI_BYTE, !me, 0, W, MPI_STATUS_IGNORE);
                if (is_staged) gpu_copy(in, host, bytes);
            }
        }
        seconds[batch] = (MPI_Wtime() - start) / (2 * trips);
    }
    gpu_copy(host, in, bytes);
    CHECK(me || (host[0] == 2 - is_bare && host[bytes - 1] == host[0]));
    MPI_Barrier(W);
    gpu_free(DEVICE, out, bytes), gpu_free(DEVICE, in, bytes), gpu_free(PINNED, host, bytes);
    return 1e6 * median(seconds, BATCHES);
}

int main(int argc, char **argv) { return run_cases(argc, argv, measure); }
