/* For longer than it takes to suspect a hang, each rank makes runs of short gets, as one that polls would, with puts
 * between them. */
#include "check.h"

enum { SECONDS = 13, GETS = 200 };

int main(void) {
    long *own, value = 0, seen;
    MPI_Win window;
    check_init();
    MPI_Win_allocate(sizeof *own, sizeof *own, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    MPI_Win_lock_all(0, window);
    for (double end = MPI_Wtime() + SECONDS; MPI_Wtime() < end; value++) {
        int next = (rank + 1) % size;
        MPI_Put(&value, 1, MPI_LONG, next, 0, 1, MPI_LONG, window), MPI_Win_flush(next, window);
        for (int i = 0; i < GETS; i++) {
            MPI_Get(&seen, 1, MPI_LONG, next, 0, 1, MPI_LONG, window), MPI_Win_flush(next, window);
            CHECK_EQ(seen, value);
        }
    }
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    return check_finalize();
}
