/* Rank 0 has used up its descriptors when rank 1 calls on its port. MPI_Comm_accept says so. */
#include "check.h"
#include <sys/resource.h>

int main(void) {
    check_init();
    char port[MPI_MAX_PORT_NAME], text[MPI_MAX_ERROR_STRING];
    MPI_Comm other;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Barrier(MPI_COMM_WORLD);
    /* The library may still be closing the barrier's handshake. Under this limit, that frees nothing. */
    CHECK(rank || !setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Error_string(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), text, &(int){0});
        if (!strstr(text, "`ulimit -n`")) FAIL("%s", text);
        MPI_Close_port(port);
    } else {
        CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    }
    return check_finalize();
}
