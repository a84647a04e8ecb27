/* Receives as many bytes as the argument says into a buffer that is one byte shorter. */
#include "check.h"

int main(int argc, char **argv) {
    int bytes = atoi(argv[1]);
    check_init();
    char *buffer = calloc(bytes - rank, 1);
    if (rank)
        MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    free(buffer);
    return check_finalize();
}
