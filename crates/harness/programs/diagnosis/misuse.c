/* Makes, on 3 ranks, the mistake that its argument names. */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define CASE(name) if (!strcmp(mistake, #name))

static int ints[64], exposed[16];

static void *barrier(void *unused) {
    MPI_Barrier(WORLD);
    return unused;
}

static MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

static void windows(const char *mistake) {
    MPI_Win win;
    MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    CASE(two_puts) {
        MPI_Win_fence(0, win);
        if (rank > 0) MPI_Put(ints, 2, MPI_INT, 0, rank, 2, MPI_INT, win);
        MPI_Win_fence(0, win);
    }
    CASE(put_and_get) {
        MPI_Win_lock_all(0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 3, 1, MPI_INT, win);
        MPI_Barrier(WORLD); /* It orders nothing, since the put has not been flushed. */
        if (rank == 2) MPI_Get(ints, 1, MPI_INT, 0, 3, 1, MPI_INT, win);
        MPI_Win_unlock_all(win);
    }
    CASE(unlike_atomics) {
        MPI_Win_fence(0, win);
        MPI_Datatype type = rank == 1 ? MPI_INT : MPI_FLOAT;
        if (rank > 0) MPI_Accumulate(ints, 1, type, 0, 0, 1, type, MPI_SUM, win);
        MPI_Win_fence(0, win);
    }
    CASE(send_from_window) {
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        if (rank == 0) MPI_Send(exposed, 1, MPI_INT, 2, 0, WORLD);
        if (rank == 2) MPI_Recv(ints, 1, MPI_INT, 0, 0, WORLD, IGNORE);
        MPI_Win_fence(0, win);
    }
    CASE(store_and_get) {
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Get(ints, 1, MPI_INT, 0, 5, 1, MPI_INT, win);
        if (rank == 0) exposed[5] = 1;
        MPI_Win_fence(0, win);
    }
    CASE(changed_get) {
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Get(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win), ints[0] = 5;
        MPI_Win_fence(0, win);
    }
    CASE(changed_put) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win), ints[0] = 5;
        MPI_Win_unlock(0, win);
    }
    CASE(open_epoch) {
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    }
    CASE(no_precede) {
        MPI_Win_fence(0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    }
    CASE(no_put) {
        MPI_Win_fence(rank == 0 ? MPI_MODE_NOPUT : 0, win);
        if (rank == 1) MPI_Put(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
    }
    CASE(no_store) {
        exposed[0] = rank;
        MPI_Win_fence(MPI_MODE_NOSTORE, win);
    }
    CASE(no_succeed) MPI_Win_fence(rank ? MPI_MODE_NOSUCCEED : 0, win);
    CASE(unchecked_lock) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, MPI_MODE_NOCHECK, win);
        MPI_Win_unlock(0, win);
    }
    CASE(unchecked_start) {
        if (rank < 2) {
            MPI_Group other = group_of(1 - rank);
            if (rank == 0) MPI_Win_post(other, MPI_MODE_NOCHECK, win), MPI_Win_wait(win);
            if (rank == 1) usleep(100000), MPI_Win_start(other, MPI_MODE_NOCHECK, win), MPI_Win_complete(win);
            MPI_Group_free(&other);
        }
    }
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    const char *mistake = argv[argc - 1];
    MPI_Request request;
    pthread_t thread;
    check_init_thread(!strcmp(mistake, "concurrent") ? MPI_THREAD_MULTIPLE
                      : !strcmp(mistake, "serialized") ? MPI_THREAD_SERIALIZED : MPI_THREAD_FUNNELED);
    windows(mistake);
    CASE(changed_receive) {
        if (rank == 0) MPI_Irecv(ints, 8, MPI_INT, 1, 0, WORLD, &request), ints[0]++, MPI_Wait(&request, IGNORE);
        if (rank == 1) MPI_Send(ints, 1, MPI_INT, 0, 0, WORLD);
    }
    CASE(changed_result) {
        MPI_Iallreduce(ints, ints + 8, 2, MPI_INT, MPI_SUM, WORLD, &request);
        ints[9] += rank == 2;
        MPI_Wait(&request, IGNORE);
    }
    CASE(send_from_receive) {
        MPI_Irecv(ints, 4, MPI_INT, rank, 0, WORLD, &request);
        MPI_Send(ints + 2, 4, MPI_INT, rank, 0, WORLD);
        MPI_Wait(&request, IGNORE);
    }
    CASE(skipped) if (rank != 2) MPI_Bcast(ints, 1, MPI_INT, 0, WORLD);
    CASE(wildcard) {
        if (rank > 0) MPI_Send(ints, 1, MPI_INT, 0, 0, WORLD);
        for (int i = 0; rank == 0 && i < 2; i++) MPI_Recv(ints, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
    }
    CASE(short_block) MPI_Bcast(calloc(10, sizeof(int)), rank ? 0 : 20, MPI_INT, 0, MPI_COMM_SELF);
    CASE(short_large_block) {
        if (rank == 0) MPI_Recv((char *)malloc(1 << 20), (1 << 20) + (1 << 17), MPI_CHAR, 1, 0, WORLD, IGNORE);
        if (rank == 1) MPI_Send(ints, 1, MPI_CHAR, 0, 0, WORLD);
    }
    CASE(short_mapping) {
        char *pages = mmap(NULL, 2 * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages + getpagesize(), getpagesize(), PROT_NONE);
        if (rank == 0) MPI_Send(pages + getpagesize() - 6, 64, MPI_CHAR, 1, 0, WORLD);
        if (rank == 1) MPI_Recv(ints, 64, MPI_CHAR, 0, 0, WORLD, IGNORE);
    }
    CASE(funneled) pthread_create(&thread, NULL, barrier, NULL), pthread_join(thread, NULL);
    if (!strcmp(mistake, "concurrent") || !strcmp(mistake, "serialized")) {
        /* The first barrier of rank 0 cannot end, so its two threads meet whichever comes first. */
        if (rank == 0) pthread_create(&thread, NULL, barrier, NULL), barrier(NULL);
        pause();
    }
    CASE(crash) {
        /* Only the first calls from a place are sent at once. */
        for (int i = 0; i < 9; i++) {
            if (rank == 0) MPI_Send(ints, 1, i < 8 ? MPI_FLOAT : MPI_INT, 1, 0, WORLD);
            if (rank == 1) MPI_Recv(ints, 1, MPI_FLOAT, 0, 0, WORLD, IGNORE);
        }
        if (rank == 1) abort();
        pause();
    }
    CASE(refused) MPI_Send(ints, 1, MPI_INT, rank ? MPI_PROC_NULL : 7, 0, WORLD);
    return check_finalize();
}
