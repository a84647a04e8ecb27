/* Blocking collectives that are repeated go through the ranks' collective buffers. They give what the first call gave, which went
 * by messages, whoever is late and however many communicators there are. */
#include <unistd.h>

#include "check.h"

enum { COMMS = 20, REPEATS = 7, LONGEST = 70001 };
static double out[LONGEST], in[LONGEST], first[LONGEST];

/* Their sum depends on the order of adding. */
static double operand(int from, int i) { return (from % 3 - 1) * 1e16 / (i + 1) + (from + 1) * 0.1 + i; }

static void keep_left(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    memcpy(right, left, *count * sizeof(double));
}

static void repeat(MPI_Comm comm, int count, MPI_Op left) {
    int block = count / size;
    for (int turn = 0; turn < REPEATS; turn++) {
        if (turn == REPEATS - 1 && rank == count % size) usleep(8000);
        for (int i = 0; i < count; i++) in[i] = out[i] = operand(rank, i);
        MPI_Allreduce(turn % 2 ? MPI_IN_PLACE : out, in, count, MPI_DOUBLE, MPI_SUM, comm);
        if (turn == 0) memcpy(first, in, count * sizeof *in);
        CHECK(!memcmp(first, in, count * sizeof *in));

        MPI_Allreduce(out, in, count, MPI_DOUBLE, left, comm);
        for (int i = 0; i < count; i++) CHECK(in[i] == operand(0, i));

        memcpy(in, out, count * sizeof *in);
        MPI_Alltoall(turn % 2 ? MPI_IN_PLACE : out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, comm);
        for (int i = 0; i < block * size; i++) CHECK(in[i] == operand(i / block, rank * block + i % block));

        MPI_Allgather(out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, comm);
        for (int i = 0; i < block * size; i++) CHECK(in[i] == operand(i / block, i % block));
    }
}

/* A rank in a barrier still serves the messages that another must finish before it gets there. */
static void progress(MPI_Comm comm) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(in, LONGEST, MPI_DOUBLE, 1, 0, comm, &request);
    if (rank == 1) MPI_Ssend(out, LONGEST, MPI_DOUBLE, 0, 0, comm);
    MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void nobody_leaves_a_barrier_early(MPI_Comm comm) {
    for (int late = 0; late < size; late++) {
        if (rank == late) usleep(2000);
        double entered = MPI_Wtime(), last;
        MPI_Barrier(comm);
        double left = MPI_Wtime();
        MPI_Allreduce(&entered, &last, 1, MPI_DOUBLE, MPI_MAX, comm);
        CHECK(last <= left);
    }
}

static void mismatches(MPI_Comm comm) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Allreduce(out, in, rank ? 1 : LONGEST, MPI_DOUBLE, MPI_SUM, comm), rank ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER);
    CHECK_EQ(MPI_Barrier(comm), MPI_SUCCESS);
}

int main(void) {
    check_init();
    MPI_Op left;
    MPI_Op_create(keep_left, 0, &left);
    const int counts[] = {1, 2, 3, 0, 100, 1030, 16384, 7};
    for (int generation = 0; generation < 2; generation++) {
        MPI_Comm comms[COMMS];
        for (int c = 0; c < COMMS; c++) {
            MPI_Comm_dup(MPI_COMM_WORLD, &comms[c]);
            repeat(comms[c], c == 1 ? LONGEST : counts[c % 8], left);
        }
        progress(comms[0]), nobody_leaves_a_barrier_early(comms[0]), mismatches(comms[0]);
        for (int c = 0; c < COMMS; c++) MPI_Comm_free(&comms[c]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Op_free(&left);
    return check_finalize();
}
