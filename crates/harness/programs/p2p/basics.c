/* Sends, receives and probes round a ring. It keeps to MPI 3, so that every vendor's header compiles it. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int left, right;

static void expect(const MPI_Status *status, int source, int tag, int ints) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK_EQ(status->MPI_SOURCE, source);
    CHECK_EQ(status->MPI_TAG, tag);
    CHECK_EQ(count, ints);
}

static void modes(int count) {
    int (*const sends[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, PMPI_Send};
    int *out = malloc(count * sizeof(int) + 1), *in = calloc(count + 1, sizeof(int));
    for (int mode = 0; mode < 3; mode++) {
        MPI_Request request;
        MPI_Status status;
        for (int i = 0; i < count; i++) out[i] = rank + i + mode;
        MPI_Irecv(in, count + 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
        sends[mode](out, count, MPI_INT, right, mode, WORLD);
        MPI_Wait(&request, &status);
        CHECK(request == MPI_REQUEST_NULL);
        expect(&status, left, mode, count);
        for (int i = 0; i < count; i++) CHECK_EQ(in[i], left + i + mode);
        MPI_Sendrecv_replace(out, count, MPI_INT, right, 5, left, 5, WORLD, &status);
        CHECK(!memcmp(in, out, count * sizeof(int)));
    }
    free(in);
    free(out);
}

static void probes(void) {
    int found = 0, in[3] = {0, -1, 0}, out[2] = {rank, 7};
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Message message;
    MPI_Datatype gapped;
    MPI_Isend(out, 2, MPI_INT, right, 1, WORLD, &requests[0]);
    MPI_Issend(out, 1, MPI_INT, right, 2, WORLD, &requests[1]);
    while (!found) MPI_Iprobe(left, 2, WORLD, &found, &status);
    expect(&status, left, 2, 1);
    MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &message, &status);
    expect(&status, left, 1, 2);
    MPI_Probe(left, MPI_ANY_TAG, WORLD, &status);
    expect(&status, left, 2, 1);
    MPI_Type_vector(2, 1, 2, MPI_INT, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Mrecv(in, 1, gapped, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL && in[0] == left && in[1] == -1 && in[2] == 7);
    MPI_Type_free(&gapped);
    MPI_Recv(in, 1, MPI_INT, left, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void nobody(void) {
    MPI_Status status;
    MPI_Message message;
    MPI_Request request;
    MPI_Sendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &size, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    expect(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Imrecv(&size, 1, MPI_INT, &message, &request);
    MPI_Wait(&request, &status);
    expect(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Wait(&request, &status);
    expect(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
}

int main(void) {
    check_init();
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    modes(0);
    modes(2);
    modes(100000);
    probes();
    nobody();
    /* An empty message needs no buffer. */
    MPI_Sendrecv(NULL, 0, MPI_INT, rank, 0, NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_INT, right, 0, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return check_finalize();
}
