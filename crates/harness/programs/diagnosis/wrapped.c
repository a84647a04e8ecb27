/* Calls MPI through a wrapper from two places, and then ends as its argument says. */
#include <string.h>

#include "check.h"

static int ints[64];

__attribute__((noinline)) static void exchange(int count) {
    MPI_Alltoall(ints, count, MPI_INT, ints + 32, count, MPI_INT, MPI_COMM_WORLD);
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    check_init();
    for (volatile int i = 0; i < 5; i++) exchange(1);
    for (volatile int i = 0; i < 7; i++) exchange(4);
    if (rank == 0 && !strcmp(argv[argc - 1], "crash")) abort();
    if (rank == 0 && !strcmp(argv[argc - 1], "spin")) for (;;) {}
    return check_finalize();
}
