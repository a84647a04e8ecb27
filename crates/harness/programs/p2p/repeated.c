/* Calls that take a shorter path once two ranks have talked, or a request has been used. With an argument they run under
 * MPI_THREAD_MULTIPLE. */
#include "check.h"

#define W MPI_COMM_WORLD
enum { ROUNDS = 600, LONGEST = 700, PAIRS = 12 };

static int out[LONGEST], in[LONGEST], partner;

static int length_in(int round) { return round % 3 ? 1 + round % 20 : 1 + round; }

static void check_status(MPI_Status *status, int tag, int length) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK_EQ(status->MPI_SOURCE, partner);
    CHECK_EQ(status->MPI_TAG, tag);
    CHECK_EQ(count, length);
}

/* A probed message is still the one that any kind of receive gets, and a later one can be probed behind it. */
static void probe_then_receive(int round) {
    int length = length_in(round), found = 0, later;
    MPI_Status status;
    MPI_Request sends[2], receive;
    MPI_Message message;
    out[length - 1] = round;
    MPI_Isend(out, length, MPI_INT, partner, 1, W, sends);
    MPI_Isend(&round, 1, MPI_INT, partner, 2, W, sends + 1);
    if (round % 2) MPI_Probe(partner, MPI_ANY_TAG, W, &status);
    else while (!found) MPI_Iprobe(partner, 1, W, &found, &status);
    check_status(&status, 1, length);
    if (round % 7 == 0) MPI_Probe(partner, 2, W, &status), check_status(&status, 2, 1);
    switch (round % 5) {
    case 0: MPI_Irecv(in, length, MPI_INT, partner, 1, W, &receive), MPI_Wait(&receive, &status); break;
    case 1: MPI_Mprobe(partner, MPI_ANY_TAG, W, &message, &status), MPI_Mrecv(in, length, MPI_INT, &message, &status); break;
    case 2: MPI_Recv(in, length, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, W, &status); break;
    default: MPI_Recv(in, length, MPI_INT, partner, 1, W, &status);
    }
    check_status(&status, 1, length);
    MPI_Recv(&later, 1, MPI_INT, partner, 2, W, MPI_STATUS_IGNORE);
    CHECK(in[length - 1] == round && later == round);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
}

/* A probe does not end a synchronous send, and a receive that is too short for it does. */
static void synchronous(int round) {
    int length = 1 + length_in(round), is_done;
    MPI_Status status;
    MPI_Request send;
    if (rank == round / 8 % 2) {
        out[length - 1] = round;
        MPI_Issend(out, length, MPI_INT, partner, 3, W, &send);
        if (round % 4 == 0) {
            MPI_Recv(0, 0, MPI_INT, partner, 4, W, MPI_STATUS_IGNORE);
            MPI_Test(&send, &is_done, MPI_STATUS_IGNORE);
            CHECK(!is_done);
            MPI_Send(0, 0, MPI_INT, partner, 4, W);
        }
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        return;
    }
    if (round % 4 == 0) {
        MPI_Probe(partner, 3, W, &status), check_status(&status, 3, length);
        MPI_Sendrecv(0, 0, MPI_INT, partner, 4, 0, 0, MPI_INT, partner, 4, W, MPI_STATUS_IGNORE);
    }
    if (round % 11 == 0) {
        CHECK_CLASS(MPI_Recv(in, length - 1, MPI_INT, partner, 3, W, &status), MPI_ERR_TRUNCATE);
        return;
    }
    MPI_Recv(in, LONGEST, MPI_INT, partner, 3, W, &status), check_status(&status, 3, length);
    CHECK_EQ(in[length - 1], round);
}

/* Persistent requests keep their handles, and give a status only once. The receives match in reverse. */
static void persistent(void) {
    MPI_Request requests[2 * PAIRS];
    MPI_Status statuses[2 * PAIRS];
    for (int i = 0; i < PAIRS; i++) {
        MPI_Recv_init(in + i, 1, MPI_INT, partner, 10 + i, W, requests + i);
        MPI_Send_init(out + i, 1, MPI_INT, partner, 10 + i, W, requests + 2 * PAIRS - 1 - i);
    }
    for (int round = 0; round < ROUNDS; round++) {
        int index;
        for (int i = 0; i < PAIRS; i++) out[i] = round + i;
        CHECK_EQ(MPI_Startall(2 * PAIRS, requests), MPI_SUCCESS);
        MPI_Waitall(2 * PAIRS, requests, statuses);
        for (int i = 0; i < PAIRS; i++) {
            check_status(statuses + i, 10 + i, 1);
            CHECK_EQ(in[i], round + i);
        }
        MPI_Wait(requests, statuses);
        CHECK_EQ(statuses->MPI_TAG, MPI_ANY_TAG);
        MPI_Waitany(2 * PAIRS, requests, &index, MPI_STATUS_IGNORE);
        CHECK_EQ(index, MPI_UNDEFINED);
    }
    for (int i = 0; i < 2 * PAIRS; i++) CHECK_EQ(MPI_Request_free(requests + i), MPI_SUCCESS);
}

static void failed_calls_give_null_handles(void) {
    MPI_Request request;
    MPI_Message message;
    memset(&request, 7, sizeof request), memset(&message, 7, sizeof message);
    CHECK_CLASS(MPI_Ibcast(in, 1, MPI_INT, size, W, &request), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Mprobe(size, 0, W, &message, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    CHECK(request == MPI_REQUEST_NULL && message == MPI_MESSAGE_NULL);
}

int main(int argc, char **argv) {
    (void)argv;
    check_init_thread(argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(W, MPI_ERRORS_RETURN);
    partner = 1 - rank;
    for (int round = 0; round < ROUNDS; round++) probe_then_receive(round);
    for (int round = 0; round < ROUNDS; round++) synchronous(round);
    persistent();
    failed_calls_give_null_handles();
    return check_finalize();
}
