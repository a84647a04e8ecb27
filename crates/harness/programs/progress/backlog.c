/* Rank 1 floods rank 0, which receives none of that at first. The arguments say what rank 0 does meanwhile, with
 * commas between several floods, and give the number of messages and their length. */
#include "check.h"
#include <sys/resource.h>
#include <unistd.h>

enum { FLOOD, LAST, HEARTBEAT };
static char data[1024];
#define WORLD MPI_COMM_WORLD

/* Rank 0 needs the message behind the flood, and answers rank 2 until that has come. */
static void await_last(int polls) {
    int has_come = 0, found;
    MPI_Status status;
    while (rank == 2 && !has_come) {
        usleep(500);
        MPI_Sendrecv(NULL, 0, MPI_INT, 0, LAST, &has_come, 1, MPI_INT, 0, HEARTBEAT, WORLD, &status);
    }
    while (rank == 0) {
        for (found = !polls; !found;) MPI_Iprobe(MPI_ANY_SOURCE, LAST, WORLD, &found, &status);
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, LAST, WORLD, &status);
        if (status.MPI_SOURCE == 1) has_come = 1;
        else MPI_Send(&has_come, 1, MPI_INT, 2, HEARTBEAT, WORLD);
        if (status.MPI_SOURCE == 2 && has_come) break;
    }
}

static void flood(const char *manner, int messages, int len) {
    int found, is_late = !strcmp(manner, "late"), only_polls = is_late || !strcmp(manner, "polls");
    for (int i = 0; rank == 1 && i < messages; i++) MPI_Send(data, len, MPI_BYTE, 0, FLOOD, WORLD);
    /* The progress thread takes the first of the flood, and this one the rest, since it receives more slowly than that comes. */
    if (is_late && rank == 0) sleep(2);
    if (only_polls) {
        for (double start = MPI_Wtime(); rank == 0 && MPI_Wtime() - start < (is_late ? 0.2 : 3);) MPI_Iprobe(1, LAST, WORLD, &found, MPI_STATUS_IGNORE);
    } else {
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, LAST, WORLD);
        await_last(!strcmp(manner, "polls_heartbeat"));
    }
    for (int i = 0; rank == 0 && i < messages; i++) {
        if (is_late) MPI_Iprobe(1, LAST, WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Recv(data, len, MPI_BYTE, 1, FLOOD, WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 4 && size == 3);
    for (char *manner = strtok(argv[1], ","); manner; manner = strtok(NULL, ",")) {
        flood(manner, atoi(argv[2]), atoi(argv[3]));
        /* A block that stays, so that the allocator cannot shrink the heap from its top. */
        CHECK(malloc(100000));
        MPI_Barrier(WORLD);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (usage.ru_maxrss * 1024 > 100000000) FAIL("it took %ld KiB", usage.ru_maxrss);
    return check_finalize();
}
