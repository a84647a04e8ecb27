/* A bare hand-off of a cache line between ranks 0 and 1, with no MPI in it. Needs _GNU_SOURCE. */
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

enum { PAGE = 4096, CELLS_APART = 32 };

/* A page of rank 0's, which rank 1 opens through /proc. */
static atomic_long *share_page(void) {
    char path[64];
    if (!me) snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), memfd_create("hand-off", 0));
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, W);
    int file = open(path, O_RDWR);
    CHECK(file >= 0 && !ftruncate(file, PAGE));
    void *page = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

/* The seconds that `trips` round trips take, through two cells of `page` that lie `apart`. */
static double hand_off(atomic_long *page, int apart, long trips) {
    static long made;
    atomic_long *mine = page + apart * me, *theirs = page + apart * !me;
    long first = made + 1;
    made += trips;
    MPI_Barrier(W);
    double start = MPI_Wtime();
    for (long i = first; i < first + trips; i++) {
        if (!me) atomic_store_explicit(theirs, 2 * i - 1, memory_order_release);
        while (atomic_load_explicit(mine, memory_order_acquire) != 2 * i - me) {}
        if (me) atomic_store_explicit(theirs, 2 * i, memory_order_release);
    }
    return MPI_Wtime() - start;
}
