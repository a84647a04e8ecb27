/* Rank 0 computes while rank 1 uses its window and its shared file pointer. Rank 2 sometimes keeps rank 1 busy. */
#include "absent.h"

enum { MOST = 100000, ROUNDS = 400 };
static long window[MOST], data[MOST];
#define WORLD MPI_COMM_WORLD

/* A command comes right behind a barrier's message, so that the same read may take both. */
static void after_barriers(MPI_Win win, MPI_Comm pair) {
    for (long round = 1; round <= ROUNDS; round++) {
        if (rank < 2) MPI_Barrier(pair);
        if (rank == 1) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            MPI_Put(&round, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
            MPI_Win_unlock(0, win);
        }
        meet_outside(rank == 0, 2, "a lock after a barrier");
    }
}

static void every_access(MPI_Win win) {
    for (int n = 1; rank == 1 && n <= MOST; n *= 310) {
        for (int i = 0; i < n; i++) data[i] = n;
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Put(data, n, MPI_LONG, 0, 0, n, MPI_LONG, win), MPI_Win_flush(0, win);
        MPI_Accumulate(data, n, MPI_LONG, 0, 0, n, MPI_LONG, MPI_SUM, win), MPI_Win_flush(0, win);
        MPI_Get(data, n, MPI_LONG, 0, 0, n, MPI_LONG, win), MPI_Win_flush(0, win);
        CHECK_EQ(data[n - 1], 2 * n);
        MPI_Get_accumulate(NULL, 0, MPI_LONG, data, n, MPI_LONG, 0, 0, n, MPI_LONG, MPI_NO_OP, win);
        MPI_Win_unlock(0, win);
    }
    meet_outside(rank == 0, 2, "an access");
}

/* Rank 2 floods rank 1 with questions until that is done with rank 0, so rank 1 is never idle. */
static void while_busy(MPI_Win win) {
    long one = 1, seen = 0;
    window[1] = 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (int i = 0; rank == 1 && i < 20; i++) MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, 1, MPI_SUM, win), MPI_Win_flush(0, win);
    if (rank == 1) MPI_Accumulate(&one, 1, MPI_LONG, 1, 1, 1, MPI_LONG, MPI_SUM, win), MPI_Win_flush(1, win);
    while (rank == 2 && !seen) MPI_Fetch_and_op(NULL, &seen, MPI_LONG, 1, 1, MPI_NO_OP, win), MPI_Win_flush(1, win);
    MPI_Win_unlock_all(win);
    meet_outside(rank == 0, 2, "an access by a busy origin");
}

static void files(const char *beside) {
    char path[4096];
    MPI_File file;
    MPI_Request request;
    snprintf(path, sizeof path, "%s.data", beside);
    CHECK_EQ(MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_SUCCESS);
    if (rank) CHECK_EQ(MPI_File_write_shared(file, data, 10, MPI_LONG, MPI_STATUS_IGNORE), MPI_SUCCESS);
    meet_outside(rank == 0, 2, "a write at the shared pointer");
    MPI_Datatype stripes;
    MPI_Type_create_resized(MPI_LONG, 0, size * sizeof(long), &stripes), MPI_Type_commit(&stripes);
    MPI_File_set_view(file, rank * sizeof(long), MPI_LONG, stripes, "native", MPI_INFO_NULL);
    MPI_File_iwrite_all(file, data, 5000, MPI_LONG, &request);
    finish(&request, rank == 0, 2, "a collective write");
    MPI_Type_free(&stripes), MPI_File_close(&file);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    absent_init(argv[1]);
    CHECK(size == 3);
    MPI_Win win;
    MPI_Comm pair;
    MPI_Comm_split(WORLD, rank / 2, 0, &pair);
    MPI_Win_create(window, sizeof window, sizeof *window, MPI_INFO_NULL, WORLD, &win);
    after_barriers(win, pair);
    if (rank == 0) CHECK_EQ(window[0], ROUNDS);
    MPI_Barrier(WORLD);
    every_access(win);
    while_busy(win);
    MPI_Win_free(&win), MPI_Comm_free(&pair);
    files(argv[1]);
    return check_finalize();
}
