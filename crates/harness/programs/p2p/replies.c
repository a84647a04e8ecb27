/* Replies are written in the buffers that were just read, while their owners run short and take buffers back. Every
 * byte must arrive, whatever the mixture of lengths, bursts and partners. With an argument, it is a short run in which
 * bytes that were never set are answered by bytes that were, for valgrind. */
#include "check.h"

enum { LONGEST = 900000, BURST = 24, TURNS = 1200 };
static int out[BURST][LONGEST / 4], in[LONGEST / 4];

/* All ranks throw the same numbers. */
static unsigned dice(unsigned sides) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % sides;
}

static void start(int slot, int count, int to, int mark, MPI_Request *request) {
    for (int i = 0; i < count; i++) out[slot][i] = mark + i;
    MPI_Isend(out[slot], count, MPI_INT, to, 0, MPI_COMM_WORLD, request);
}

static void expect(int count, int from, int mark) {
    MPI_Recv(in, count, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK_EQ(in[i], mark + i);
}

/* Each of `a` and `b` sends a burst: at once, or `b` only when it has read `a`'s. */
static void converse(int turn) {
    int a = dice(size), b = (a + 1 + dice(size - 1)) % size, at_once = dice(3) == 0;
    int count = 9 + dice(LONGEST / 4 - 9) / (1 << dice(15));
    int bursts[2] = {dice(8) || count > 20000 ? 1 : 1 + dice(BURST), dice(8) || count > 20000 ? 1 : dice(BURST)};
    int counts[2] = {count, dice(4) ? count : 9 + (int)dice(count - 8)}, repeats = 1 + dice(3);
    if (rank != a && rank != b) return;
    int me = rank == b, peer = a + b - rank;
    for (int mark = 1000 * turn; repeats--; mark += 100) {
        MPI_Request requests[BURST];
        int reads_first = me && !at_once;
        for (int i = 0; reads_first && i < bursts[!me]; i++) expect(counts[!me], peer, mark + 50 * !me + i);
        for (int i = 0; i < bursts[me]; i++) start(i, counts[me], peer, mark + 50 * me + i, requests + i);
        for (int i = 0; !reads_first && i < bursts[!me]; i++) expect(counts[!me], peer, mark + 50 * !me + i);
        MPI_Waitall(bursts[me], requests, MPI_STATUSES_IGNORE);
    }
}

static void answer_unset_bytes(void) {
    enum { COUNT = 300 };
    int *unset = malloc(2 * COUNT * sizeof *unset);
    for (int i = 0; i < 2 * COUNT; i++) out[0][i] = 7;
    for (int turn = 0; turn < 12; turn++) {
        int *mine = rank ? out[0] : unset;
        MPI_Sendrecv(mine, COUNT, MPI_INT, !rank, 0, in, COUNT, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 0) CHECK_EQ(in[COUNT - 1], 7);
        MPI_Alltoall(mine, COUNT, MPI_INT, in, COUNT, MPI_INT, MPI_COMM_WORLD);
        if (rank == 0) CHECK_EQ(in[2 * COUNT - 1], 7);
    }
    free(unset);
}

int main(int argc, char **argv) {
    (void)argv;
    check_init();
    if (argc > 1) answer_unset_bytes();
    for (int turn = 0; argc == 1 && turn < TURNS; turn++) converse(turn);
    return check_finalize();
}
