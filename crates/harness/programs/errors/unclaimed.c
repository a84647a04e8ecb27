/* Errors that no call can return. The argument names one. */
#include "check.h"
#include <sys/resource.h>
#include <unistd.h>

enum { LONG = 1 << 16 };
static int data[LONG];

/* A receive is truncated after its request was freed. */
static void freed_request(void) {
    MPI_Request request;
    if (rank == 0) MPI_Irecv(data, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request), MPI_Request_free(&request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) MPI_Send(data, 2, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

/* The target of an update has no memory for the operands. */
static void server(void) {
    MPI_Win win;
    MPI_Win_create(data, sizeof data, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win);
    MPI_Accumulate(data, 1, MPI_INT, !rank, 4, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    if (rank == 0) {
        void *room = malloc(100000);
        CHECK(!setrlimit(RLIMIT_DATA, &(struct rlimit){1, 1}));
        while (malloc(200000)) {}
        free(room);
    }
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Accumulate(data, LONG, MPI_INT, 0, 0, LONG, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 2 && size == 2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (!strcmp(argv[1], "server")) server();
    else freed_request();
    return check_finalize();
}
