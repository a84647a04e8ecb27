/* The host of a virtual machine moves its cores nearer and farther apart every few seconds, which changes a figure more
 * than the choice of MPI does. With HAND_OFF_NS="LEAST MOST", two ranks can wait until a one-way hand-off between
 * them takes that long, so that every stack is timed on the same hardware. */
#include "hand_off.h"

enum { PLACEMENT_TRIPS = 1000, PLACEMENT_NAP_US = 2000, PLACEMENT_PATIENCE_S = 120 };

static int is_placed(void) {
    static atomic_long *page;
    const char *wanted = getenv("HAND_OFF_NS");
    if (!wanted) return 1;
    double least, most;
    CHECK(np == 2 && sscanf(wanted, "%lf %lf", &least, &most) == 2);
    if (!page) page = share_page();
    hand_off(page, CELLS_APART, 1);
    double ns = 1e9 * hand_off(page, CELLS_APART, PLACEMENT_TRIPS) / PLACEMENT_TRIPS / 2;
    MPI_Bcast(&ns, 1, MPI_DOUBLE, 0, W);
    return least <= ns && ns <= most;
}

/* The host places a core anew when it wakes from a nap. */
static void await_placement(void) {
    for (double start = MPI_Wtime(); !is_placed(); usleep(PLACEMENT_NAP_US)) {
        if (MPI_Wtime() - start < PLACEMENT_PATIENCE_S) continue;
        fprintf(stderr, "no hand-off took as long as --hand-off asks in %d s\n", PLACEMENT_PATIENCE_S);
        MPI_Abort(W, 4);
    }
}
