/* Children come and go, and their parent keeps no mapping, descriptor or memory of theirs. */
#include "check.h"
#include <dirent.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

enum { WARM_UP = 3, CHILDREN = 25 };
static char result[2 << 20];

typedef struct { long mappings, descriptors, shared_kib; } Usage;

static Usage usage(void) {
    Usage usage = {0};
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r"), *status = fopen("/proc/self/status", "r");
    DIR *descriptors = opendir("/proc/self/fd");
    while (fgets(line, sizeof line, maps)) usage.mappings += strstr(line, "memfd:") != NULL;
    while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &usage.shared_kib);
    while (readdir(descriptors)) usage.descriptors++;
    fclose(maps), fclose(status), closedir(descriptors);
    return usage;
}

/* The last child may still be on its way out. */
static Usage await_at_most(Usage most) {
    for (time_t start = time(NULL);; usleep(10000)) {
        Usage now = usage();
        if (now.mappings <= most.mappings && now.descriptors <= most.descriptors) return usage();
        if (time(NULL) - start > 30) FAIL("%ld mappings and %ld descriptors are left", now.mappings, now.descriptors);
    }
}

static void one_child(char *program) {
    MPI_Comm child;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE);
    result[sizeof result - 1] = 0;
    MPI_Recv(result, sizeof result, MPI_CHAR, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK_EQ(result[sizeof result - 1], 7);
    MPI_Comm_disconnect(&child);
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 1);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        memset(result, 7, sizeof result);
        MPI_Send(result, sizeof result, MPI_CHAR, 0, 0, parent);
        MPI_Comm_disconnect(&parent);
        return MPI_Finalize();
    }
    Usage first = usage();
    for (int i = 0; i < WARM_UP; i++) one_child(argv[0]);
    /* The first child may have made it open a network. */
    Usage before = await_at_most((Usage){first.mappings, LONG_MAX, 0});
    for (int i = 0; i < CHILDREN; i++) one_child(argv[0]);
    Usage after = await_at_most(before);
    CHECK(after.shared_kib < before.shared_kib + 8 * CHILDREN);
    return check_finalize();
}
