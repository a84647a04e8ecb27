/* Spawns three ranks with the info keys and values that are its arguments. Each says where it runs. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Info info;
        MPI_Info_create(&info);
        for (int i = 1; i + 1 < argc; i += 2) MPI_Info_set(info, argv[i], argv[i + 1]);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 3, info, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        MPI_Info_free(&info);
    } else {
        int rank;
        char host[256];
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        gethostname(host, sizeof host);
        printf("%d %s%s\n", rank, host, getenv("X") ? getenv("X") : "");
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
