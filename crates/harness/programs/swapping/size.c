/* Each rank prints the size of its job. With -DONLY_TUTTI, it fails on any other library. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(void) {
#ifdef ONLY_TUTTI
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (strncmp(version, "Tutti", 5)) return fputs(version, stderr), 1;
#endif
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("one of %d\n", size);
    return MPI_Finalize();
}
