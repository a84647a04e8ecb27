/* An error that no call can return. */
#include "check.h"

static int data[2];

/* A receive is truncated after its request was freed. */
static void freed_request(void) {
    MPI_Request request;
    if (rank == 0) MPI_Irecv(data, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request), MPI_Request_free(&request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) MPI_Send(data, 2, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

int main(void) {
    check_init();
    CHECK(size == 2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    freed_request();
    return check_finalize();
}
