/* Nonblocking and persistent collectives finish on the ranks that wait, whether one other rank or all others compute. */
#include "absent.h"

enum { MOST = 60000, MOST_RANKS = 8 };
static long in[MOST * MOST_RANKS], out[MOST * MOST_RANKS];
#define WORLD MPI_COMM_WORLD

/* Starts the operation `kind` on blocks of `n` numbers, and names it. Also says what its last number must be here, or
 * -1 if nothing comes. Rank r gives r + 1 everywhere. */
static const char *start(int kind, int n, int root, MPI_Comm ring, MPI_Request *request, long *last, long *value) {
    long sum = size * (size + 1) / 2;
#define CASE(number, name, count, result, ...) \
    case number: MPI_##name(__VA_ARGS__, request), *last = (count) - 1, *value = (result); return #name
    switch (kind) {
        CASE(0, Ibarrier, 1, -1, WORLD);
        CASE(1, Ibcast, n, rank == root ? -1 : root + 1, rank == root ? in : out, n, MPI_LONG, root, WORLD);
        CASE(2, Ireduce, n, rank == root ? sum : -1, in, out, n, MPI_LONG, MPI_SUM, root, WORLD);
        CASE(3, Iallreduce, n, sum, in, out, n, MPI_LONG, MPI_SUM, WORLD);
        CASE(4, Igather, n * size, rank == root ? size : -1, in, n, MPI_LONG, out, n, MPI_LONG, root, WORLD);
        CASE(5, Iscatter, n, root + 1, in, n, MPI_LONG, out, n, MPI_LONG, root, WORLD);
        CASE(6, Iallgather, n * size, size, in, n, MPI_LONG, out, n, MPI_LONG, WORLD);
        CASE(7, Ialltoall, n * size, size, in, n, MPI_LONG, out, n, MPI_LONG, WORLD);
        CASE(8, Ireduce_scatter_block, n, sum, in, out, n, MPI_LONG, MPI_SUM, WORLD);
        CASE(9, Iscan, n, (rank + 1) * (rank + 2) / 2, in, out, n, MPI_LONG, MPI_SUM, WORLD);
        CASE(10, Ineighbor_allgather, 2 * n, (rank + 1) % size + 1, in, n, MPI_LONG, out, n, MPI_LONG, ring);
        CASE(11, Allreduce_init, n, sum, in, out, n, MPI_LONG, MPI_SUM, WORLD, MPI_INFO_NULL);
    }
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    absent_init(argv[1]);
    CHECK(size > 2 && size <= MOST_RANKS);
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    for (int i = 0; i < MOST * size; i++) in[i] = rank + 1;
    for (int kind = 0, turn = 0; kind < 12; kind++)
        for (int n = 1; n <= MOST; n *= 240)
            for (int is_alone = 0; is_alone < 2; is_alone++, turn++) {
                int chosen = turn / 2 % size, is_absent = (rank == chosen) != is_alone;
                long last, value;
                MPI_Request request;
                memset(out, 0, sizeof *out * n * size);
                MPI_Barrier(WORLD);
                /* What the absent ranks need comes when they have gone. */
                if (!is_absent) usleep(2000);
                int root = is_alone ? chosen : (chosen + 1) % size;
                const char *name = start(kind, n, root, ring, &request, &last, &value);
                if (strstr(name, "_init")) MPI_Start(&request);
                finish(&request, is_absent, is_alone ? 1 : size - 1, name);
                if (value >= 0) CHECK_EQ(out[last], value);
                if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
            }
    MPI_Comm_free(&ring);
    return check_finalize();
}
