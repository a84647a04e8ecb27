/* Rank 0 sends rank 1 long messages, from memory that is treated as the argument says. */
#include "check.h"
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LEN = 3 << 20 };

static char *map(char *at) {
    char *start = mmap(at, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static void check(const char *data, char value) {
    for (int at = 0; at < LEN; at += 1021) CHECK_EQ(data[at], (char)(value + at / 1021));
}

static void transfer(char *data, char value) {
    for (int at = 0; rank == 0 && at < LEN; at += 1021) data[at] = (char)(value + at / 1021);
    if (rank == 0) MPI_Send(data, LEN, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(data, LEN, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), check(data, value);
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc > 1);
    char *data = map(NULL);
    int status;
    for (char i = 0; i < 4; i++) {
        transfer(data, i);
        if (!strcmp(argv[1], "remapped")) {
            if (i == 0) munmap(data + LEN - getpagesize(), getpagesize()), map(data);
            if (i == 1) madvise(data + 2 * getpagesize(), getpagesize(), MADV_DONTNEED);
            if (i == 2) map(data);
        } else if (!strcmp(argv[1], "forked") && rank < 2) {
            pid_t child = fork();
            if (child == 0) check(data, i), _exit(0);
            CHECK(waitpid(child, &status, 0) == child && status == 0);
        }
    }
    return check_finalize();
}
