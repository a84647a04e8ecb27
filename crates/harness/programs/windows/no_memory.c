/* The target of a long update needs no memory for the operands. */
#include "check.h"
#include <sys/resource.h>

enum { LONG = 1 << 16 };
static int data[LONG], ones[LONG];

int main(void) {
    MPI_Win win;
    check_init();
    for (int i = 0; i < LONG; i++) ones[i] = 1;
    MPI_Win_create(data, sizeof data, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(ones, 1, MPI_INT, !rank, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    if (rank == 0) {
        void *room = malloc(100000);
        CHECK(!setrlimit(RLIMIT_DATA, &(struct rlimit){1, 1}));
        while (malloc(200000)) {}
        free(room);
    }
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Accumulate(ones, LONG, MPI_INT, 0, 0, LONG, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(rank == 1 || (data[0] == 2 && data[LONG - 1] == 1));
    MPI_Win_free(&win);
    return check_finalize();
}
