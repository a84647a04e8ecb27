#include <mpi.h>

int main() {
    MPI::Init();
    MPI::COMM_WORLD.Recv(0, 0, MPI::INT, 1 - MPI::COMM_WORLD.Get_rank(), 0);
    MPI::Finalize();
}
