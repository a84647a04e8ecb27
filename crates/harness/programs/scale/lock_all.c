/* Locks all ranks of a window, and writes to one. That opens sockets only to its target and from its origin. */
#include <sys/stat.h>

#include "check.h"

static int sockets(void) {
    int count = 0;
    struct stat found;
    for (int descriptor = 0; descriptor < 4096; descriptor++)
        count += fstat(descriptor, &found) == 0 && S_ISSOCK(found.st_mode);
    return count;
}

int main(void) {
    int origin = -1;
    MPI_Win win;
    check_init();
    MPI_Win_create(&origin, sizeof origin, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Barrier(MPI_COMM_WORLD);
    int before = sockets();
    MPI_Win_lock_all(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 11) % size, 0, 1, MPI_INT, win);
    MPI_Win_flush_all(win), MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(before < size && sockets() <= before + 2);
    CHECK_EQ(origin, (rank + size - 11) % size);
    MPI_Win_free(&win);
    return check_finalize();
}
