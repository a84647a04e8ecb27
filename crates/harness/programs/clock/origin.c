/* MPI_Wtime starts near zero, never jumps, and orders events among the ranks of a node. With an argument it is first
 * read before MPI_Init. */
#include "check.h"

#include <time.h>

static double monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    double before = monotonic(), early = argc > 1 ? MPI_Wtime() : 0, after = monotonic();
    check_init();
    double least = monotonic() - after, now = MPI_Wtime(), most = monotonic() - before;
    CHECK(now >= 0 && now < 3600);
    CHECK(argc == 1 || (now - early > least - 1e-6 && now - early < most + 1e-6));

    MPI_Comm node;
    int me, ranks;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &ranks);
    CHECK(ranks > 1);
    for (int root = 0; root < 100 * ranks; root++) {
        double sent = MPI_Wtime();
        MPI_Bcast(&sent, 1, MPI_DOUBLE, root % ranks, node);
        CHECK(MPI_Wtime() >= sent);
    }
    MPI_Comm_free(&node);

    int provided;
    MPI_Count ticks;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    now = MPI_Wtime();
    MPI_T_source_get_timestamp(0, &ticks);
    CHECK(now <= ticks * 1e-9 && ticks * 1e-9 <= MPI_Wtime());
    MPI_T_finalize();
    return check_finalize();
}
