/* Each rank prints a line in the style of its first argument. Rank 0 then ends as the second says, and the others
 * wait for it. */
#include <mpi.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>

int main(int argc, char **argv) {
    std::string style = argv[1], end = argv[2];
    int rank, value;
    if (style == "early") {
        std::printf("reached\n");
        std::raise(SIGKILL);
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (style == "unsynced") std::ios::sync_with_stdio(false);
    std::cout << "reached" << '\n';
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 && end == "abort") MPI_Abort(MPI_COMM_WORLD, 3);
    if (rank == 0 && end == "crash") *static_cast<volatile int *>(nullptr) = 1;
    if (rank == 0 && end == "throw") throw 1;
    MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
