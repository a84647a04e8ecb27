/* Rank 0 prints what a rank holds on average, page tables included, before and after a 1 KiB all-to-all that is made
   of point-to-point calls. The program's own buffers are left out. */
#include <sys/mman.h>

#include "check.h"

enum { BYTES = 1024 };

static long field(const char *file, const char *format) {
    FILE *stream = fopen(file, "r");
    char line[256];
    long kibibytes = -1;
    while (fgets(line, sizeof line, stream) && sscanf(line, format, &kibibytes) != 1) {}
    fclose(stream);
    CHECK(kibibytes >= 0);
    return kibibytes;
}

static void report(const char *when) {
    MPI_Barrier(MPI_COMM_WORLD);
    long own[] = {field("/proc/self/smaps_rollup", "Pss: %ld"), field("/proc/self/status", "VmPTE: %ld")}, sums[2];
    MPI_Allreduce(own, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%s %ld KiB, of which page tables %ld\n", when, (sums[0] + sums[1]) / size, sums[1] / size);
}

int main(void) {
    check_init();
    /* Collectives map the buffers of up to 32 peers once they have been called a few times. */
    for (int call = 0; call < 4; call++) {
        long sum = 0;
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    }
    report("before");
    size_t length = 2 * (size_t)size * BYTES;
    char(*blocks)[2][BYTES] = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Request *requests = malloc(2 * size * sizeof *requests);
    for (int peer = 0; peer < size; peer++)
        MPI_Irecv(blocks[peer][0], BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[peer]);
    for (int shift = 0; shift < size; shift++) {
        int peer = (rank + shift) % size;
        memset(blocks[peer][1], rank + 3 * peer, BYTES);
        MPI_Isend(blocks[peer][1], BYTES, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[size + peer]);
    }
    MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
    for (int peer = 0; peer < size; peer++) CHECK_EQ(blocks[peer][0][BYTES - 1], (char)(peer + 3 * rank));
    free(requests);
    munmap(blocks, length);
    report("after");
    return check_finalize();
}
