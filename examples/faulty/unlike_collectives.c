/* For --check, on 4 ranks: the last gives collectives another operation, root and count. */
#include <mpi.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int odd = rank == size - 1, in[2] = {0}, out[2];
    MPI_Allreduce(in, out, 2, MPI_INT, odd ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(in, 0, MPI_INT, odd ? rank : 0, MPI_COMM_WORLD);
    MPI_Bcast(in, odd ? 2 : 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
