/* Gives MPI a communicator of the library in argv[1], which has Open MPI's ABI. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    void *world = dlsym(dlopen(argv[1], RTLD_NOW), "ompi_mpi_comm_world");
    MPI_Comm_size((MPI_Comm)((uintptr_t)world & 0xffff), &size);
    return MPI_Finalize();
}
