/* A library with SIZE bytes of thread-local data, aligned to ALIGNMENT, which it checks in two threads as it loads.
 * With -DALLOCATOR it also wraps malloc, as profilers do. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#ifndef ALIGNMENT
#define ALIGNMENT 16
#endif

__thread char thread_data[SIZE] __attribute__((aligned(ALIGNMENT))) = {[SIZE - 1] = 7};

#ifdef ALLOCATOR
void *__libc_malloc(size_t);

void *malloc(size_t size) {
    thread_data[0] = 1;
    return __libc_malloc(size);
}
#endif

static void *check(void *unused) {
    char *volatile start = thread_data;
    if ((uintptr_t)start % ALIGNMENT || start[SIZE - 1]++ != 7) abort();
    return unused;
}

__attribute__((constructor)) static void check_two_threads(void) {
    pthread_t thread;
    check(NULL);
    if (pthread_create(&thread, NULL, check, NULL) || pthread_join(thread, NULL)) abort();
}
