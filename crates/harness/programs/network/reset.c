/* Rank 0's connections are reset, as a firewall might, and it then sends. The argument says what came before. */
#include "check.h"
#include <netinet/in.h>
#include <sys/socket.h>

static MPI_Comm open_session(MPI_Session *session) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "reset", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    MPI_Session session;
    MPI_Comm earlier;
    /* The process lets go of MPI altogether, so it tells its peers that it may exit. */
    if (!strcmp(argv[1], "all_finalized")) earlier = open_session(&session), MPI_Barrier(earlier), MPI_Comm_free(&earlier), MPI_Session_finalize(&session);
    check_init();
    if (!strcmp(argv[1], "disconnect")) MPI_Comm_dup(MPI_COMM_WORLD, &earlier), MPI_Comm_disconnect(&earlier);
    if (!strcmp(argv[1], "session")) earlier = open_session(&session), MPI_Barrier(earlier), MPI_Comm_free(&earlier), MPI_Session_finalize(&session);
    if (!strcmp(argv[1], "nothing")) MPI_Barrier(MPI_COMM_WORLD);
    for (int descriptor = 3; rank == 0 && descriptor < 100; descriptor++) {
        struct sockaddr_storage peer;
        if (!getpeername(descriptor, (void *)&peer, &(socklen_t){sizeof peer}) && peer.ss_family != AF_UNIX)
            connect(descriptor, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
    }
    if (rank == 0) MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    else MPI_Recv(&size, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return check_finalize();
}
