/* Every collective in its blocking, nonblocking and persistent form, with short and long blocks. */
#include "check.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS, MOST_RANKS = 128 };
#define W MPI_COMM_WORLD

static int form, count, root, *out, *in;

#define CALL(name, iname, ...) \
    do { \
        MPI_Request request = MPI_REQUEST_NULL; \
        if (form == BLOCKING) name(__VA_ARGS__); \
        if (form == NONBLOCKING) iname(__VA_ARGS__, &request); \
        if (form == PERSISTENT) name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
        MPI_Wait(&request, MPI_STATUS_IGNORE); \
        if (form == PERSISTENT) MPI_Request_free(&request); \
    } while (0)

/* Checks `blocks` blocks of `in` against an expression of the block `b` and the index `i`, and clears them. */
#define EXPECT(blocks, value) \
    for (int b = 0; b < (blocks); b++) \
        for (int i = 0; i < count; in[b * count + i++] = -1) CHECK_EQ(in[b * count + i], value)

static int item(int from, int block, int index) { return from * 1009 + block * 31 + index; }

static int sum(int ranks, int block, int index) {
    return ranks * item(0, block, index) + 1009 * ranks * (ranks - 1) / 2;
}

static void keep_left(void *left, void *right, int *len, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    memcpy(right, left, *len * sizeof(int));
}

static void movements(void) {
    int counts[MOST_RANKS], reversed[MOST_RANKS], bytes[MOST_RANKS], last = size - 1;
    MPI_Datatype types[MOST_RANKS];
    for (int r = 0; r < size; r++) {
        counts[r] = count, reversed[r] = (last - r) * count;
        bytes[r] = r * count * (int)sizeof(int), types[r] = MPI_INT;
    }
    CALL(MPI_Barrier, MPI_Ibarrier, W);
    CALL(MPI_Bcast, MPI_Ibcast, rank == root ? out : in, count, MPI_INT, root, W);
    EXPECT(rank != root, item(root, 0, i));
    CALL(MPI_Gather, MPI_Igather, out, count, MPI_INT, in, count, MPI_INT, root, W);
    EXPECT(rank == root ? size : 0, item(b, 0, i));
    CALL(MPI_Gatherv, MPI_Igatherv, out, count, MPI_INT, in, counts, reversed, MPI_INT, root, W);
    EXPECT(rank == root ? size : 0, item(last - b, 0, i));
    CALL(MPI_Scatter, MPI_Iscatter, out, count, MPI_INT, in, count, MPI_INT, root, W);
    EXPECT(1, item(root, rank, i));
    CALL(MPI_Scatterv, MPI_Iscatterv, out, counts, reversed, MPI_INT, in, count, MPI_INT, root, W);
    EXPECT(1, item(root, last - rank, i));
    CALL(MPI_Allgather, MPI_Iallgather, out, count, MPI_INT, in, count, MPI_INT, W);
    EXPECT(size, item(b, 0, i));
    CALL(MPI_Allgatherv, MPI_Iallgatherv, out, count, MPI_INT, in, counts, reversed, MPI_INT, W);
    EXPECT(size, item(last - b, 0, i));
    CALL(MPI_Alltoall, MPI_Ialltoall, out, count, MPI_INT, in, count, MPI_INT, W);
    EXPECT(size, item(b, rank, i));
    CALL(MPI_Alltoallv, MPI_Ialltoallv, out, counts, reversed, MPI_INT, in, counts, reversed, MPI_INT, W);
    EXPECT(size, item(last - b, last - rank, i));
    memcpy(in, out, size * count * sizeof(int));
    CALL(MPI_Alltoallw, MPI_Ialltoallw, MPI_IN_PLACE, NULL, NULL, NULL, in, counts, bytes, types, W);
    EXPECT(size, item(b, rank, i));
}

static void reductions(MPI_Op left) {
    int counts[MOST_RANKS];
    for (int r = 0; r < size; r++) counts[r] = count;
    CALL(MPI_Reduce, MPI_Ireduce, out, rank == root ? in : NULL, count, MPI_INT, MPI_SUM, root, W);
    EXPECT(rank == root, sum(size, 0, i));
    CALL(MPI_Allreduce, MPI_Iallreduce, out, in, count, MPI_INT, MPI_SUM, W);
    EXPECT(1, sum(size, 0, i));
    memcpy(in, out, count * sizeof(int));
    CALL(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, in, count, MPI_INT, left, W);
    EXPECT(1, item(0, 0, i));
    CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, counts, MPI_INT, left, W);
    EXPECT(1, item(0, rank, i));
    memcpy(in, out, size * count * sizeof(int));
    CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, MPI_IN_PLACE, in, count, MPI_INT, MPI_SUM, W);
    EXPECT(1, sum(size, rank, i));
    CALL(MPI_Scan, MPI_Iscan, out, in, count, MPI_INT, MPI_SUM, W);
    EXPECT(1, sum(rank + 1, 0, i));
    CALL(MPI_Exscan, MPI_Iexscan, out, in, count, MPI_INT, MPI_SUM, W);
    EXPECT(1, rank ? sum(rank, 0, i) : -1);
}

static void neighbourhoods(MPI_Comm ring) {
    int side[] = {(rank + size - 1) % size, (rank + 1) % size}, counts[] = {count, count}, swapped[] = {count, 0};
    MPI_Aint bytes[] = {0, count * sizeof(int)};
    MPI_Datatype types[] = {MPI_INT, MPI_INT};
    CALL(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, count, MPI_INT, in, count, MPI_INT, ring);
    EXPECT(2, item(side[b], 0, i));
    CALL(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, out, count, MPI_INT, in, counts, swapped, MPI_INT, ring);
    EXPECT(2, item(side[1 - b], 0, i));
    CALL(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, count, MPI_INT, in, count, MPI_INT, ring);
    EXPECT(2, item(side[b], 1 - b, i));
    CALL(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, counts, swapped, MPI_INT, in, counts, swapped,
         MPI_INT, ring);
    EXPECT(2, item(side[1 - b], 1 - b, i));
    CALL(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, out, counts, bytes, types, in, counts, bytes, types, ring);
    EXPECT(2, item(side[b], 1 - b, i));
}

/* The root runs ahead of the others, by more than its shared memory holds. */
static void backlog(void) {
    enum { CALLS = 12, ITEMS = 1500 };
    static int data[CALLS][ITEMS];
    MPI_Request requests[CALLS];
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, W, MPI_STATUS_IGNORE);
    for (int c = 0; c < CALLS; c++) {
        for (int i = 0; i < ITEMS; i++) data[c][i] = item(rank, c, i);
        MPI_Ibcast(data[c], ITEMS, MPI_INT, 0, W, &requests[c]);
    }
    for (int r = 1; rank == 0 && r < size; r++) MPI_Send(NULL, 0, MPI_INT, r, 0, W);
    for (int c = 0; c < CALLS; c++) {
        MPI_Wait(&requests[c], MPI_STATUS_IGNORE);
        for (int i = 0; i < ITEMS; i++) CHECK_EQ(data[c][i], item(0, c, i));
    }
}

/* The argument, if any, is the count of a long block. */
int main(int argc, char **argv) {
    check_init();
    CHECK(size <= MOST_RANKS);
    MPI_Op left;
    MPI_Comm ring;
    MPI_Op_create(keep_left, 0, &left);
    MPI_Cart_create(W, 1, &size, (int[]){1}, 1, &ring);
    const int counts[] = {0, 3, argc > 1 ? atoi(argv[1]) : 42001};
    for (int c = 0; c < 3; c++) {
        count = counts[c];
        out = malloc((size + 1) * count * sizeof(int) + 1), in = malloc((size + 1) * count * sizeof(int) + 1);
        for (int at = 0; at < (size + 1) * count; at++) out[at] = item(rank, at / count, at % count);
        for (form = 0; form < FORMS; form++) {
            root = (c + form) % size;
            movements(), reductions(left), neighbourhoods(ring);
        }
        free(out), free(in);
    }
    backlog();
    MPI_Op_free(&left), MPI_Comm_free(&ring);
    return check_finalize();
}
