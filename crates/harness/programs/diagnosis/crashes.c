/* Ends in the way that its argument names. */
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define CASE(name) if (!strcmp(argv[argc - 1], #name))

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, signal); }

__attribute__((noinline)) static void store(volatile int *place) { place[3] = 1; }

__attribute__((noinline)) static int recurse(int depth) {
    volatile int frame[64] = {depth};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static int has_handler(void) {
    struct sigaction action;
    sigaction(SIGSEGV, NULL, &action);
    return action.sa_handler != SIG_DFL;
}

int main(int argc, char **argv) {
    CASE(own_handler) signal(SIGSEGV, recover);
    check_init();
    /* So that no rank is ended before it can crash too. */
    signal(SIGTERM, SIG_IGN);
    MPI_Barrier(MPI_COMM_WORLD);
    CASE(null) store(NULL);
    CASE(overflow) recurse(0);
    CASE(abort) MPI_Abort(MPI_COMM_WORLD, 3);
    CASE(fatal) MPI_Send(NULL, 0, MPI_INT, 9, 0, MPI_COMM_WORLD);
    CASE(own_handler) if (!sigsetjmp(recovery, 1)) store(NULL);
    CASE(inside) {
        char *pages = mmap(NULL, 2 * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages + getpagesize(), getpagesize(), PROT_NONE);
        MPI_Send(pages + getpagesize() - 6, 64, MPI_CHAR, rank, 0, MPI_COMM_WORLD);
    }
    int during = has_handler();
    MPI_Finalize();
    printf("%d %d\n", during, has_handler());
}
