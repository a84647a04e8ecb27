/* Does, on 3 ranks, what is correct but lies close to what --check looks for in windows and in pending buffers. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int next, previous, exposed[16], ints[16];
static MPI_Win win;

/* A get into the window itself must have arrived when the fence returns, since others then read it. */
static void fences(void) {
    for (int round = 0; round < 3; round++) {
        exposed[0] = rank + round;
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        MPI_Get(exposed + 1, 1, MPI_INT, next, 0, 1, MPI_INT, win);
        MPI_Put(&rank, 1, MPI_INT, 0, 4 + rank, 1, MPI_INT, win);
        MPI_Accumulate(&rank, 1, MPI_INT, 0, 8, 1, MPI_INT, MPI_SUM, win);
        exposed[2] = round;
        MPI_Win_fence(MPI_MODE_NOPUT, win);
        MPI_Get(ints, 2, MPI_INT, previous, 1, 2, MPI_INT, win);
        MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, win);
        CHECK_EQ(ints[0], rank + round);
    }
}

/* The ranks write one place in turn, which a message, an exclusive lock, or a flag tells them. */
static void turns(void) {
    int one = 1, seen;
    MPI_Win_lock_all(0, win);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, IGNORE);
    MPI_Put(&rank, 1, MPI_INT, 0, 9, 1, MPI_INT, win);
    MPI_Win_flush(0, win);
    if (rank < 2) MPI_Send(NULL, 0, MPI_INT, next, 0, WORLD);
    do MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 10, MPI_NO_OP, win), MPI_Win_flush(0, win);
    while (seen != rank);
    MPI_Put(&rank, 1, MPI_INT, 0, 11, 1, MPI_INT, win);
    MPI_Win_flush(0, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 10, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Request request;
    MPI_Rget(&seen, 1, MPI_INT, 0, 12, 1, MPI_INT, win, &request);
    MPI_Wait(&request, IGNORE);
    seen++;
    MPI_Put(&seen, 1, MPI_INT, 0, 12, 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK_EQ(exposed[12], 3);
}

/* Ranks 1 and 2 write the same place of rank 0, in one epoch each. */
static void groups(void) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    for (int origin = 1; origin < 3; origin++) {
        MPI_Group_incl(all, 1, &(int){rank ? 0 : origin}, &one);
        if (rank == 0) MPI_Win_post(one, 0, win), MPI_Win_wait(win), exposed[13]++;
        if (rank == origin) {
            MPI_Win_start(one, 0, win);
            MPI_Put(&rank, 1, MPI_INT, 0, 13, 1, MPI_INT, win);
            MPI_Win_complete(win);
        }
        MPI_Group_free(&one);
    }
    MPI_Group_free(&all);
}

/* Results reach the user's buffers from their shadows, and nothing else there is touched. */
static void shadows(void) {
    int counts[] = {1, 1, 1}, places[] = {4, 2, 0}, is_left;
    MPI_Request request;
    MPI_Irecv(ints, 16, MPI_INT, previous, 1, WORLD, &request);
    ints[8] = 77;
    MPI_Send(&rank, 1, MPI_INT, next, 1, WORLD);
    MPI_Wait(&request, IGNORE);
    CHECK(ints[0] == previous && ints[8] == 77);

    MPI_Allgatherv_init(&rank, 1, MPI_INT, ints, counts, places, MPI_INT, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 2; round++) {
        ints[0] = -1;
        MPI_Start(&request);
        ints[1] = round;
        MPI_Wait(&request, IGNORE);
        CHECK(ints[0] == 2 && ints[1] == round && ints[2] == 1 && ints[4] == 0);
    }
    MPI_Request_free(&request);

    ints[0] = 1;
    MPI_Iallreduce(MPI_IN_PLACE, ints, 1, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    CHECK_EQ(ints[0], 3);

    MPI_Irecv(ints + 3, 1, MPI_INT, previous, 2, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 2, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, next, 3, NULL, 0, MPI_INT, previous, 3, WORLD, IGNORE);
    CHECK_EQ(ints[3], previous);

    MPI_Issend(&rank, 1, MPI_INT, rank, 5, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Request_free(&request);
    MPI_Iprobe(rank, 5, WORLD, &is_left, IGNORE);
    CHECK(!is_left);
}

/* Rank 2 sends only in consequence of the first receive. */
static void wildcards(void) {
    if (rank == 2) MPI_Recv(NULL, 0, MPI_INT, 0, 7, WORLD, IGNORE);
    if (rank > 0) MPI_Send(NULL, 0, MPI_INT, 0, 6, WORLD);
    if (rank > 0) return;
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 6, WORLD, IGNORE);
    MPI_Send(NULL, 0, MPI_INT, 2, 7, WORLD);
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 6, WORLD, IGNORE);
}

int main(void) {
    check_init();
    CHECK_EQ(size, 3);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    fences();
    turns();
    groups();
    MPI_Win_free(&win);
    shadows();
    wildcards();
    return check_finalize();
}
