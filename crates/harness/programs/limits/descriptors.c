/* Every rank sends to rank 0. With an argument, rank 0 has first used up its descriptors. */
#include "check.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_all(void) {
    int count = 0;
    while (open("/dev/null", O_RDONLY) >= 0) count++;
    return count;
}

int main(int argc, char **argv) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    check_init();
    int theirs, lowest = dup(0);
    if (argc > 1) {
        if (rank == 0) CHECK(open_all() > 0 && mkdir(argv[1], 0700) == 0);
        while (access(argv[1], F_OK)) usleep(1000);
    }
    if (rank) MPI_Ssend(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    for (int from = 1; rank == 0 && from < size; from++) {
        MPI_Recv(&theirs, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(theirs, from);
    }
    /* The connections have left the program at least half of the numbers that it had. */
    for (int next = lowest; argc == 1 && limit.rlim_cur < limit.rlim_max && next < (int)limit.rlim_cur / 2; next++) {
        int descriptor = dup(0);
        CHECK(descriptor >= 0 && descriptor < (int)limit.rlim_cur);
    }
    return check_finalize();
}
