/* Lets some ranks stay outside MPI until the others have finished an operation. If that needs them, the job hangs. */
#ifndef ABSENT_H
#define ABSENT_H

#include "check.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PATIENCE_S = 40 };

/* How many times a rank has finished, in a file that all ranks map. */
static atomic_long *finished;
static long expected;

static inline void absent_init(const char *path) {
    check_init();
    int file = open(path, O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, sizeof *finished) == 0);
    finished = mmap(NULL, sizeof *finished, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(finished != MAP_FAILED);
}

/* Every rank calls this once for each operation: the `present` ones when they have finished. The others return when
 * all of those have. */
static inline void meet_outside(int is_absent, int present, const char *what) {
    expected += present;
    if (!is_absent) atomic_fetch_add(finished, 1);
    for (time_t start = time(NULL); is_absent && atomic_load(finished) < expected; usleep(50))
        if (time(NULL) - start > PATIENCE_S) FAIL("%s needs this rank to call MPI", what);
}

/* Completes `request`, which the absent ranks touch only when the others have completed theirs. */
static inline void finish(MPI_Request *request, int is_absent, int present, const char *what) {
    if (!is_absent) MPI_Wait(request, MPI_STATUS_IGNORE);
    meet_outside(is_absent, present, what);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

#endif
