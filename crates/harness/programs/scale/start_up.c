/* Starts and ends, and prints how many sockets that took. With an argument, every rank also talks to every other. */
#include <sys/stat.h>

#include "check.h"

int main(int argc, char **argv) {
    (void)argv;
    check_init();
    for (int shift = 1; argc > 1 && shift < size; shift++) {
        int from = (rank + size - shift) % size, heard = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + shift) % size, 0, &heard, 1, MPI_INT, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        CHECK_EQ(heard, from);
    }
    int status = check_finalize(), sockets = 0;
    struct stat found;
    for (int descriptor = 0; descriptor < 4096; descriptor++)
        sockets += fstat(descriptor, &found) == 0 && S_ISSOCK(found.st_mode);
    if (rank == 0) printf("sockets %d\n", sockets);
    return status;
}
