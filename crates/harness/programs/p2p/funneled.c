/* Asks for MPI_THREAD_FUNNELED, and then has threads exchange messages at once, as some libraries do. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 2, TURNS = 30000, MESSAGES = 8 };

static void *exchange(void *comm) {
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Request requests[2 * MESSAGES];
        int got[MESSAGES];
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Irecv(got + i, 1, MPI_INT, rank, i, *(MPI_Comm *)comm, requests + 2 * i);
            MPI_Isend(&turn, 1, MPI_INT, rank, i, *(MPI_Comm *)comm, requests + 2 * i + 1);
        }
        MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < MESSAGES; i++) CHECK_EQ(got[i], turn);
    }
    return NULL;
}

int main(void) {
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    int level;
    check_init_thread(MPI_THREAD_FUNNELED);
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_FUNNELED);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, comms + i);
    for (int i = 0; i < THREADS; i++) CHECK_EQ(pthread_create(threads + i, NULL, exchange, comms + i), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), MPI_Comm_free(comms + i);
    return check_finalize();
}
