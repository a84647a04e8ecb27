/* Sessions, and spawned copies of this program. */
#include "random.h"

void sessions_step(struct step *step) {
    static const char *const SETS[] = {"mpi://WORLD", "mpi://WORLD", "mpi://SELF"};
    const char *set = SETS[below(&step->shared, COUNT_OF(SETS))];
    char tag[32];
    sprintf(tag, "random-%d", below(&step->shared, 3));
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    doing("a session on %s", set);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    run_inner_step(step, comm);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

void spawn_step(struct step *step) {
    int root = below(&step->shared, step->size), children = 1 + below(&step->shared, 2);
    uint64_t seed = draw(&step->shared);
    /* The children need every option that decides a choice. */
    const struct {
        char *name;
        long value;
    } numbers[] = {{"--seed", options.seed},         {"--max-bytes", options.max_bytes}, {"--threads", options.threads},
                   {"--watchdog", options.watchdog}, {"--pauses", options.pauses}};
    char values[COUNT_OF(numbers)][24];
    char *arguments[2 * COUNT_OF(numbers) + 5] = {"--chapters", (char *)options.chapters, "--folder", (char *)options.folder};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        sprintf(values[i], "%ld", numbers[i].value);
        arguments[4 + 2 * i] = numbers[i].name, arguments[5 + 2 * i] = values[i];
    }
    MPI_Comm across;
    doing("spawning %d processes", children);
    MPI_Comm_spawn(options.program, arguments, children, MPI_INFO_NULL, root, step->comm, &across, MPI_ERRCODES_IGNORE);
    MPI_Bcast(&seed, 1, MPI_UINT64_T, step->rank == 0 ? MPI_ROOT : MPI_PROC_NULL, across);
    use_intercommunicator(across, false, seed, 0);
    MPI_Comm_disconnect(&across);
}

void run_as_child(MPI_Comm parent) {
    uint64_t seed;
    MPI_Bcast(&seed, 1, MPI_UINT64_T, 0, parent);
    use_intercommunicator(parent, true, seed, 0);
    MPI_Comm_disconnect(&parent);
}
