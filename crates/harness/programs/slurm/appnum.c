/* Prints "RANK APPNUM". */
#include "check.h"

int main(void) {
    int *appnum, found;
    check_init();
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
    CHECK(found);
    printf("%d %d\n", rank, *appnum);
    return MPI_Finalize();
}
