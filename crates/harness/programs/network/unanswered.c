/* Rank 0 ends its session while rank 1 is stopped, and only then lets it go on. */
#include "check.h"
#include <signal.h>
#include <unistd.h>

static int is_stopped(int pid) {
    char path[40], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    return fclose(file), state == 'T';
}

int main(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int pid = getpid();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "unanswered", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Bcast(&pid, 1, MPI_INT, 1, comm);
    MPI_Comm_disconnect(&comm), MPI_Group_free(&group);
    if (rank == 1) usleep(200000), raise(SIGSTOP);
    while (rank == 0 && !is_stopped(pid)) usleep(1000);
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
    if (rank == 0) kill(pid, SIGCONT), puts("passed");
    return 0;
}
