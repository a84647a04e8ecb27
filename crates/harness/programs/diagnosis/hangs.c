/* Hangs of several kinds, by the argument. */
#include <unistd.h>

#include "check.h"

static void compute(void) {
    for (volatile long turn = 0;; turn++) {}
}

int main(int argc, char **argv) {
    int value = 0, found = 0;
    CHECK_EQ(argc, 2);
    check_init();
    if (!strcmp(argv[1], "some")) {
        /* Ranks 1 and 2 wait for each other, 3 for them, and 4 for rank 0, which could still send. */
        int source[] = {0, 2, 1, 1, 0};
        if (rank == 0) sleep(100);
        MPI_Recv(&value, 1, MPI_INT, source[rank], 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "polls")) {
        while (rank == 0 && !found) {
            MPI_Iprobe(1, 7, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
            usleep(5000);
        }
        MPI_Recv(&value, 1, MPI_INT, 0, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "computes")) {
        if (rank == 0) compute();
        sleep(100);
    } else if (strcmp(argv[1], "crash") || rank < size - 1) {
        MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        abort();
    }
    return check_finalize();
}
