/* Makes the mistake in OpenSHMEM that its argument names, after doing what is correct but close to one. */
#include <shmem.h>
#include <string.h>

#define CASE(name) if (!strcmp(argv[argc - 1], #name))

static long data[4], flag, lock, sums[2];

int main(int argc, char **argv) {
    shmem_init();
    long me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    for (long round = 1; round < 4; round++) {
        if (me > 0) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
        shmem_long_p(data, round, 0);
        shmem_quiet();
        shmem_long_p(&flag, round, next);
        if (me == 0) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
    }
    shmem_set_lock(&lock);
    shmem_long_p(data + 1, shmem_long_g(data + 1, 0) + 1, 0);
    shmem_clear_lock(&lock);
    shmem_long_atomic_inc(data + 2, 0);
    shmem_barrier_all();

    CASE(two_puts) shmem_long_p(data + 3, me, 0);
    CASE(changed_source) shmem_long_put_nbi(data + 3, &me, 1, next), me++, shmem_quiet();
    CASE(unlike_roots) shmem_long_broadcast(SHMEM_TEAM_WORLD, sums, data, 0, me == 2);
    CASE(unlike_calls) me ? shmem_sync_all() : shmem_barrier_all();
    shmem_finalize();
}
