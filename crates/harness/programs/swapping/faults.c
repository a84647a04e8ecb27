/* Has a leak, an overflow of an int, a data race and a read past a block: one for each sanitizer to report. */
#include <limits.h>
#include <pthread.h>

#include "check.h"

static volatile int shared = INT_MAX;

static void *add(void *unused) {
    shared++;
    return unused;
}

int main(void) {
    check_init();
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, add, NULL), 0);
    add(NULL);
    pthread_join(thread, NULL);
    volatile char *block = NULL;
    for (int i = 0; i < 100; i++) block = malloc(8);
    shared = block[8];
    return MPI_Finalize();
}
