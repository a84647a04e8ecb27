/* Teams, contexts and blocks give back their memory, and aligned blocks cost no more as they grow in number. */
#include <malloc.h>
#include <time.h>

#include "pes.h"

enum { ROUNDS = 500, FEW = 1000, MANY = 8 * FEW };

static long heap_after_rounds(void) {
    for (int round = 0; round < ROUNDS; round++) {
        shmem_team_t team;
        shmem_ctx_t context;
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, size, NULL, 0, &team));
        CHECK(!shmem_team_create_ctx(team, 0, &context));
        shmem_team_sync(team), shmem_ctx_destroy(context), shmem_team_destroy(team);
        shmem_free(shmem_malloc(round + 1));
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static double cost_of_aligned_blocks(int count) {
    static void *blocks[MANY];
    clock_t start = clock();
    for (int i = 0; i < count; i++) CHECK(blocks[i] = shmem_align(4096, 1));
    for (int i = 0; i < count; i++) shmem_free(blocks[i]);
    return clock() - start;
}

int main(void) {
    begin();
    long before = heap_after_rounds();
    CHECK(heap_after_rounds() - before < 4 * ROUNDS);
    for (int tries = 1; cost_of_aligned_blocks(MANY) > 28 * cost_of_aligned_blocks(FEW); tries++) CHECK(tries < 3);
    return end();
}
