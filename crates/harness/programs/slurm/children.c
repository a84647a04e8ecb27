/* Each rank spawns as many children as the first argument says, or one for each free slot, and each child prints its
 * host. With a second argument, a child or its parent then ends the job. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm parent, other;
    int *slots, found, count = atoi(argv[1]);
    char host[64] = "";
    const char *end = argc > 2 ? argv[2] : "";
    check_init();
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &slots, &found);
        MPI_Comm_spawn(argv[0], argv + 1, count ? count : *slots - size, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
    } else {
        other = parent;
        gethostname(host, sizeof host - 1);
        printf("%s\n", host);
    }
    MPI_Barrier(other);
    if (parent != MPI_COMM_NULL && !strcmp(end, "child-aborts")) MPI_Abort(MPI_COMM_WORLD, 7);
    if (parent != MPI_COMM_NULL && !strcmp(end, "child-crashes")) raise(SIGKILL);
    if (parent == MPI_COMM_NULL && !strcmp(end, "parent-aborts")) MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Barrier(other);
    MPI_Comm_disconnect(&other);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
