/* The heap, globals of every kind, long transfers, and shmem_ptr. The argument is how many PEs share memory. */
#include "pes.h"

enum { LONG = 3 << 20 };

int initialised[2] = {7, 8};
static long set_before_init;
static char large[64 << 20];

static long resident_megabytes(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages >> 8;
}

static void move_much(char *symmetric) {
    char *own = malloc(LONG);
    memset(own, rank + 1, LONG);
    shmem_putmem(symmetric, own, LONG, right);
    memset(own, 0, LONG);
    shmem_barrier_all();
    CHECK(symmetric[0] == left + 1 && symmetric[LONG - 1] == left + 1);
    shmem_getmem(own, symmetric, LONG, right);
    CHECK(own[0] == rank + 1 && own[LONG - 1] == rank + 1);
    shmem_barrier_all();
    for (int i = 0; i < LONG / 64; i++) own[i] = (char)i;
    shmem_char_iput(symmetric + LONG - 1, own, -2, 1, LONG / 64, right);
    shmem_barrier_all();
    for (int i = 0; i < LONG / 64; i++) CHECK(symmetric[LONG - 1 - 2 * i] == (char)i);
    free(own);
}

int main(int argc, char **argv) {
    set_before_init = 9, large[sizeof large / 2] = 1;
    long before = resident_megabytes();
    begin();
    CHECK(resident_megabytes() - before < 48);
    CHECK(shmem_int_g(initialised + 1, right) == 8 && shmem_long_g(&set_before_init, right) == 9);
    CHECK(shmem_char_g(large + sizeof large / 2, right) == 1);
    move_much(large + sizeof large - LONG);

    for (size_t alignment = 4 << 20; alignment <= 256 << 20; alignment *= 4) {
        int *first = shmem_align(alignment, sizeof(int)), *second = shmem_align(alignment / 2, sizeof(int));
        CHECK(first && second && (uintptr_t)first % alignment == 0 && (uintptr_t)second % (alignment / 2) == 0);
        shmem_int_p(second, rank, right), shmem_barrier_all();
        CHECK_EQ(*second, left);
        shmem_free(first), shmem_free(second);
    }
    CHECK(!shmem_align((size_t)1 << 50, 1));
    char *block = shmem_malloc(LONG), *behind = shmem_align(1 << 20, 1);
    CHECK((uintptr_t)behind % (1 << 20) == 0);
    move_much(block);
    char *moved = shmem_realloc(block, 4 * LONG);
    CHECK(moved != block && moved[0] == left + 1 && shmem_char_g(moved, right) == rank + 1);
    long *zeroed = shmem_calloc(1000, sizeof *zeroed);
    CHECK((char *)zeroed < behind + LONG && !zeroed[0] && !zeroed[999]);
    CHECK(!shmem_malloc(0) && !shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2, 4));
    CHECK(!shmem_realloc(moved, (size_t)1 << 40) && moved[0] == left + 1);

    int sharing = 0, on_stack;
    for (int pe = 0; pe < size; pe++) {
        long *theirs = shmem_ptr(zeroed, pe);
        int *global = shmem_ptr(initialised, pe);
        CHECK(!theirs == !global && shmem_addr_accessible(zeroed, pe) && shmem_pe_accessible(pe));
        CHECK_EQ(theirs != NULL, shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED) >= 0);
        if (theirs) theirs[rank] = *global, sharing++;
    }
    CHECK(argc == 2 && sharing == atoi(argv[1]) && sharing == shmem_team_n_pes(SHMEM_TEAM_SHARED));
    shmem_sync(SHMEM_TEAM_SHARED);
    for (int pe = 0; pe < size; pe++) CHECK_EQ(zeroed[pe], shmem_ptr(zeroed, pe) ? 7 : 0);
    CHECK(shmem_ptr(zeroed, rank) == zeroed && shmem_ptr(initialised, rank) == initialised);
    CHECK(!shmem_ptr(&on_stack, rank) && !shmem_ptr(zeroed, size) && !shmem_pe_accessible(-1));
    CHECK(!shmem_addr_accessible(&on_stack, rank) && !shmem_addr_accessible(zeroed, size));

    shmem_free(moved), shmem_free(behind), shmem_free(NULL);
    CHECK(!shmem_realloc(zeroed, 0) && shmem_malloc(256 << 20));
    shmem_finalize();
    CHECK(set_before_init == 9 && large[sizeof large - LONG] == left + 1);
    begin();
    CHECK_EQ(shmem_char_g(large + sizeof large - LONG, right), rank + 1);
    return end();
}
