/* A healthy job that looks in each step for a message that never comes. Its steps are `messages` or `collectives`. */
#include <time.h>
#include <unistd.h>

#include "check.h"

/* This is longer than a job may poll in vain. */
enum { SECONDS = 14 };

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    check_init();
    time_t end = time(0) + SECONDS;
    for (int goes_on = 1, found; goes_on;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        CHECK_EQ(found, 0);
        usleep(1000);
        int own = time(0) < end, other = 1 - rank;
        if (!strcmp(argv[1], "messages"))
            MPI_Sendrecv(&own, 1, MPI_INT, other, 0, &goes_on, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Allreduce(&own, &goes_on, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        goes_on &= own;
    }
    return check_finalize();
}
