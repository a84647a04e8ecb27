/* Rank 1 locks, writes and reads the memory of rank 0 while that is stopped. With an argument it also updates it. */
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { COUNT = 1 << 17 };
static long memory[COUNT], data[COUNT], got[COUNT];

static int is_stopped(int pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static void put_and_get(MPI_Win win, MPI_Aint base, long mark) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    for (int n = 1; n <= COUNT; n *= 2) {
        for (int i = 0; i < n; i++) data[i] = mark + n;
        MPI_Put(data, n, MPI_LONG, 0, base, n, MPI_LONG, win), MPI_Win_flush(0, win);
        MPI_Get(got, n, MPI_LONG, 0, base, n, MPI_LONG, win), MPI_Win_flush(0, win);
        CHECK(got[0] == mark + n && got[n - 1] == mark + n);
    }
    MPI_Win_unlock(0, win);
}

static void update(MPI_Win win) {
    long one = 1, expected = COUNT + 2, before, swapped;
    MPI_Win_lock_all(0, win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, win);
    MPI_Compare_and_swap(&one, &expected, &swapped, MPI_LONG, 0, 0, win);
    MPI_Win_unlock_all(win);
    CHECK(before == COUNT + 1 && swapped == expected);
}

int main(int argc, char **argv) {
    MPI_Win win, dynamic;
    MPI_Aint base;
    check_init();
    int pid = getpid(), updates = argc > 1 && argv[1];
    MPI_Get_address(memory, &base);
    MPI_Bcast(&pid, 1, MPI_INT, 0, MPI_COMM_WORLD), MPI_Bcast(&base, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    MPI_Win_create(memory, sizeof memory, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, memory, sizeof memory), MPI_Barrier(MPI_COMM_WORLD);
    /* The target must say once where its attached memory lies. */
    if (rank == 1) put_and_get(dynamic, base, -1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) raise(SIGSTOP);
    if (rank == 1) {
        while (!is_stopped(pid)) MPI_Win_sync(win), usleep(100);
        /* Over a network the locks of a dynamic window need the target. */
        if (!updates) put_and_get(dynamic, base, 1);
        put_and_get(win, 0, 0);
        if (updates) update(win);
        CHECK(is_stopped(pid) && !kill(pid, SIGCONT));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank != 0 || (memory[0] == (updates ? 1 : COUNT) && memory[COUNT - 1] == COUNT));
    MPI_Win_detach(dynamic, memory), MPI_Win_free(&dynamic), MPI_Win_free(&win);
    return check_finalize();
}
