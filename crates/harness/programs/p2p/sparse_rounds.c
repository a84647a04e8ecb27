/* Sparse exchanges follow each other with one tag, each ended by a nonblocking barrier. No polling probe finds a
 * message of the next round, yet every probe finds its message in the end. */
#include "check.h"

enum { ROUNDS = 300, TAG = 1, LONG = 100000 };
static int outgoing[LONG], incoming[LONG];
#define WORLD MPI_COMM_WORLD

static void take_one(int round) {
    int found;
    MPI_Status status;
    MPI_Message message;
    if (round % 2) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &message, &status);
    else MPI_Iprobe(MPI_ANY_SOURCE, TAG, WORLD, &found, &status);
    if (!found) return;
    if (round % 2) MPI_Mrecv(incoming, LONG, MPI_INT, &message, &status);
    else MPI_Recv(incoming, LONG, MPI_INT, status.MPI_SOURCE, TAG, WORLD, &status);
    CHECK_EQ(incoming[0], round);
}

static void exchange(int round, MPI_Request persistent) {
    int is_sent = 0, is_over = 0, to = (rank + 1 + round) % size, len = round % 50 ? 1 : LONG;
    MPI_Request send, barrier = persistent;
    outgoing[0] = round;
    if (round % 3) MPI_Issend(outgoing, len, MPI_INT, to, TAG, WORLD, &send);
    else MPI_Ssend_init(outgoing, len, MPI_INT, to, TAG, WORLD, &send), MPI_Start(&send);
    while (!is_sent) take_one(round), MPI_Test(&send, &is_sent, MPI_STATUS_IGNORE);
    if (send != MPI_REQUEST_NULL) MPI_Request_free(&send);
    if (round % 5) MPI_Ibarrier(WORLD, &barrier);
    else MPI_Start(&barrier);
    while (!is_over) take_one(round), MPI_Test(&barrier, &is_over, MPI_STATUS_IGNORE);

    /* An ordinary message is kept from the last round too. */
    int next = -1;
    if (round % 7 == 0) {
        MPI_Sendrecv_replace(&next, 1, MPI_INT, (rank + 1) % size, TAG, (rank + size - 1) % size, TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(next, -1);
    }
}

/* Rank 0 never looks at its barrier before it has the message that rank 1 sends after that. */
static void probe_past_a_barrier(int blocks) {
    int found = 0;
    MPI_Request barrier;
    MPI_Ibarrier(WORLD, &barrier);
    if (rank == 0 && blocks) MPI_Probe(1, TAG, WORLD, MPI_STATUS_IGNORE);
    while (rank == 0 && !blocks && !found) MPI_Iprobe(1, TAG, WORLD, &found, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, TAG, WORLD);
}

int main(void) {
    check_init();
    CHECK(size > 1);
    MPI_Request persistent;
    MPI_Barrier_init(WORLD, MPI_INFO_NULL, &persistent);
    for (int round = 0; round < ROUNDS; round++) exchange(round, persistent);
    MPI_Request_free(&persistent);
    probe_past_a_barrier(0);
    probe_past_a_barrier(1);
    return check_finalize();
}
