/* Every kind of message between ranks 0 and 1 finishes on the rank that waits, while the other computes. */
#include "absent.h"

enum { MOST = 1 << 20, PARTITIONS = 4 };
enum { STANDARD, SYNCHRONOUS, BUFFERED, PERSISTENT, STRIDED, EXCHANGE, PARTITIONED, KINDS };
static char data[2 * MOST], other[MOST];
#define WORLD MPI_COMM_WORLD

static void start(int kind, int len, MPI_Request *request) {
    MPI_Datatype strided;
    switch (kind) {
    case STRIDED:
        MPI_Type_vector(len / 4, 4, 8, MPI_BYTE, &strided), MPI_Type_commit(&strided);
        if (rank == 0) MPI_Isend(data, 1, strided, 1, 0, WORLD, request);
        else MPI_Irecv(data, len, MPI_BYTE, 0, 0, WORLD, request);
        MPI_Type_free(&strided);
        return;
    case EXCHANGE:
        MPI_Isendrecv(rank ? other : data, len, MPI_BYTE, !rank, 0, rank ? data : other, len, MPI_BYTE, !rank, 0, WORLD, request);
        return;
    case PARTITIONED:
        if (rank == 0) MPI_Psend_init(data, PARTITIONS, len / PARTITIONS, MPI_BYTE, 1, 0, WORLD, MPI_INFO_NULL, request);
        else MPI_Precv_init(data, PARTITIONS, len / PARTITIONS, MPI_BYTE, 0, 0, WORLD, MPI_INFO_NULL, request);
        MPI_Start(request);
        if (rank == 0) MPI_Pready_range(0, PARTITIONS - 1, *request);
        return;
    }
    if (rank == 1) MPI_Irecv(data, len, MPI_BYTE, 0, 0, WORLD, request);
    else if (kind == STANDARD) MPI_Isend(data, len, MPI_BYTE, 1, 0, WORLD, request);
    else if (kind == SYNCHRONOUS) MPI_Issend(data, len, MPI_BYTE, 1, 0, WORLD, request);
    else if (kind == BUFFERED) MPI_Ibsend(data, len, MPI_BYTE, 1, 0, WORLD, request);
    else MPI_Ssend_init(data, len, MPI_BYTE, 1, 0, WORLD, request), MPI_Start(request);
}

static void every_kind(void) {
    for (int kind = 0, turn = 1; kind < KINDS; kind++)
        for (int len = 4; len <= MOST; len *= 64)
            for (int absent = 0; absent < 2; absent++, turn++) {
                char what[64];
                MPI_Request request;
                snprintf(what, sizeof what, "a message of kind %d and %d bytes", kind, len);
                memset(data, rank == 0 ? turn : 0, 2 * len);
                MPI_Barrier(WORLD);
                if (rank != absent) usleep(2000);
                start(kind, len, &request);
                finish(&request, rank == absent, 1, what);
                CHECK(data[0] == turn && data[len - 1] == turn);
                if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
            }
}

static void cancelled(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Issend(data, 4, MPI_BYTE, 1, 1, WORLD, &request), MPI_Cancel(&request);
    finish(&request, rank == 1, 1, "a cancellation");
}

/* A short message to a receiver that has spent its budget is only offered. */
static void over_budget(void) {
    enum { FLOOD = 300 };
    MPI_Request flood[FLOOD], request;
    for (int i = 0; rank == 0 && i < FLOOD; i++) MPI_Isend(data, 1000, MPI_BYTE, 1, 1, WORLD, &flood[i]);
    MPI_Barrier(WORLD), MPI_Barrier(WORLD);
    if (rank == 0) usleep(2000);
    start(STANDARD, 4, &request);
    finish(&request, rank == 1, 1, "a message over the budget");
    for (int i = 0; rank == 1 && i < FLOOD; i++) MPI_Recv(data, 1000, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Waitall(FLOOD, flood, (MPI_Status[FLOOD]){0});
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    absent_init(argv[1]);
    CHECK(size == 2);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    every_kind();
    cancelled();
    over_budget();
    return check_finalize();
}
