/* Prints "RANK APPNUM". With an argument, it stays for a while after MPI_Finalize. */
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    int *appnum, found;
    (void)argv;
    check_init();
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
    CHECK(found);
    printf("%d %d\n", rank, *appnum);
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    return argc > 1 ? sleep(1) : 0;
}
