/* A faulty MPI_Recv, which the random program must notice. By FAULT it changes a `byte`, or it does `hang`. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    while (!strcmp(getenv("FAULT"), "hang")) sleep(1);
    int result = PMPI_Recv(buffer, count, type, source, tag, comm, status);
    if (count) *(char *)buffer ^= 1;
    return result;
}
