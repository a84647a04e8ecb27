/* Long messages whose two ranks begin to wait, or to poll, at every moment around the match. Each may have begun to copy
 * by then, or the send may be over. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { ROUNDS = 600, MESSAGES = 3, LONGEST = 1 << 20 };

static void compute(int microseconds) {
    for (double end = MPI_Wtime() + 1e-6 * microseconds; MPI_Wtime() < end;) {}
}

int main(void) {
    check_init();
    static char out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    srand(rank);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2 * MESSAGES];
        int len = LONGEST / (1 + round % 7) - round;
        for (int i = 0; i < MESSAGES; i++) {
            memset(out[i], round + i, len);
            MPI_Isend(out[i], len, MPI_CHAR, next, i, MPI_COMM_WORLD, requests + i);
        }
        /* A probe leaves the match to the receive, which does not wait. */
        if (rand() % 4) MPI_Probe(previous, MESSAGES - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < MESSAGES; i++) MPI_Irecv(in[i], len, MPI_CHAR, previous, i, MPI_COMM_WORLD, requests + MESSAGES + i);
        compute(rand() % (1 << rand() % 10));
        int pause = rand() % 3 * 20;
        for (int done = rand() % 2; !done; compute(pause)) MPI_Testall(2 * MESSAGES, requests, &done, MPI_STATUSES_IGNORE);
        MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < MESSAGES; i++) CHECK(!memcmp(in[i], out[i], len));
    }
    return check_finalize();
}
