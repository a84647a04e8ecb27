/* Messages of every size and shape between all pairs, on four threads if there is an argument. */
#include "check.h"
#include <pthread.h>
#include <stdint.h>

enum { LONGEST = 5 << 20, LANES = 4 };
static const int SIZES[] = {0, 1, 8, 1000, 2049, 8160, 8193, 16385, 65536, 262144, 262145, 1100001, LONGEST};

static void fill(char *bytes, int len, int seed) {
    for (int i = 0; i < len; i++) bytes[i] = (char)(seed + i + i / 251);
}

static void verify(const char *bytes, int len, int stride, int seed) {
    for (int i = 0; i < len; i++)
        if (bytes[i * stride] != (char)(seed + i + i / 251)) FAIL("byte %d of %d is wrong", i, len);
}

/* Both ends send at once, so first connections cross. The receive is posted early, or after its message came. */
static void exchange(MPI_Comm comm, int longest) {
    char *out = malloc(longest), *in = malloc(longest + 1);
    for (size_t s = 0; s < sizeof SIZES / sizeof *SIZES && SIZES[s] <= longest; s++)
        for (int step = 1; step < size; step++) {
            int len = SIZES[s], to = (rank + step) % size, from = (rank + size - step) % size;
            fill(out, len, rank + step);
            for (int late = 0; late < 2; late++) {
                MPI_Request requests[2];
                memset(in, 0x55, len + 1);
                if (!late) MPI_Irecv(in, len, MPI_BYTE, from, 0, comm, requests);
                (s % 3 ? MPI_Isend : MPI_Issend)(out, len, MPI_BYTE, to, 0, comm, requests + 1);
                if (late) MPI_Probe(from, 0, comm, MPI_STATUS_IGNORE), MPI_Irecv(in, len, MPI_BYTE, from, 0, comm, requests);
                MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
                verify(in, len, 1, from + step);
                CHECK_EQ(in[len], 0x55);
            }
        }
    free(out), free(in);
}

static void scattered_and_truncated(int len) {
    int to = (rank + 1) % size, from = (rank + size - 1) % size;
    char *packed = malloc(len), *spread = calloc(2, len);
    MPI_Datatype every_other;
    MPI_Type_vector(len, 1, 2, MPI_BYTE, &every_other), MPI_Type_commit(&every_other);
    fill(packed, len, rank);
    MPI_Sendrecv(packed, len, MPI_BYTE, to, 1, spread, 1, every_other, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify(spread, len, 2, from);
    memset(packed, 0, len);
    CHECK_CLASS(MPI_Sendrecv(spread, 1, every_other, from, 2, packed, len - 9, MPI_BYTE, to, 2, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    verify(packed, len - 9, 1, rank);
    CHECK_EQ(packed[len - 9], 0);
    MPI_Type_free(&every_other), free(packed), free(spread);
}

/* More than the sockets hold, sent before any is received, with short messages between the long. */
static void burst(void) {
    enum { COUNT = 3000, ROOM = 100000 };
    static char out[ROOM], in[ROOM];
    static MPI_Request requests[COUNT];
    int to = (rank + 1) % size, from = (rank + size - 1) % size, count;
    fill(out, ROOM, rank);
    for (int i = 0; i < COUNT; i++) MPI_Isend(out, i % 30 ? i % 50 : ROOM, MPI_BYTE, to, i, MPI_COMM_WORLD, requests + i);
    for (int i = 0; i < COUNT; i++) {
        MPI_Status status;
        MPI_Recv(in, ROOM, MPI_BYTE, from, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK_EQ(status.MPI_TAG, i);
        CHECK_EQ(count, i % 30 ? i % 50 : ROOM);
        verify(in, count, 1, from);
    }
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
}

/* A blocking receive that is already waiting takes a short message only if it is its own, fits, and is the first. */
static void awaited(void) {
    for (int turn = 0; rank < 2 && turn < 300; turn++) {
        int values[2] = {turn, -turn};
        if (rank == 1) {
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (turn % 3 == 0) MPI_Send(values + 1, 1, MPI_INT, 0, 2, MPI_COMM_WORLD);
            MPI_Send(values, 1 + (turn % 3 == 1), MPI_INT, 0, 1, MPI_COMM_WORLD);
            MPI_Send(values + 1, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
            continue;
        }
        MPI_Status status;
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        values[0] = values[1] = 1000;
        CHECK_CLASS(MPI_Recv(values, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, &status), turn % 3 == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK(values[0] == turn && values[1] == 1000 && status.MPI_SOURCE == 1);
        for (int tag = turn % 3 ? 1 : 2; tag > 0; tag--) {
            MPI_Recv(values, 1, MPI_INT, 1, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            CHECK(values[0] == -turn && status.MPI_TAG == tag);
        }
    }
}

static void *lane(void *comm) {
    exchange(*(MPI_Comm *)comm, 300000);
    return NULL;
}

int main(int argc, char **argv) {
    (void)argv;
    check_init_thread(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (argc > 1) {
        MPI_Comm comms[LANES];
        pthread_t threads[LANES];
        for (int i = 0; i < LANES; i++) MPI_Comm_dup(MPI_COMM_WORLD, comms + i);
        for (int i = 0; i < LANES; i++) pthread_create(threads + i, NULL, lane, comms + i);
        for (int i = 0; i < LANES; i++) pthread_join(threads[i], NULL), MPI_Comm_free(comms + i);
        return check_finalize();
    }
    exchange(MPI_COMM_WORLD, LONGEST);
    for (int len = 100; len < 4000000; len *= 30) scattered_and_truncated(len);
    burst();
    awaited();
    return check_finalize();
}
