// A program that uses only the C interface, and has its own meanings for names that the bindings use.
#define REAL double
#define ROOT 0
#define Status int
#include <mpi.h>

#include <fcntl.h>
#include <unistd.h>

#ifndef SEEK_END
#error "SEEK_END is no longer a macro"
#endif

int main() {
    REAL value = 1;
    Status failed = MPI_Init(0, 0) || MPI_Bcast(&value, 1, MPI_DOUBLE, ROOT, MPI_COMM_WORLD);
    lseek(0, 0, SEEK_CUR);
    return failed || MPI_Finalize();
}
