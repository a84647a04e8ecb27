/* What reductions must give. They are all on unsigned integers, so the result is exact in any grouping. */
#include "random.h"

/* Each operand is the map x -> ax + b, with a (made odd) and b in its two halves. */
static uint64_t compose(int width, uint64_t left, uint64_t right) {
    int half = 4 * width;
    uint64_t mask = (1ULL << half) - 1, a = left >> half | 1, c = right >> half | 1;
    return (a * c & mask) << half | ((a * right + left) & mask);
}

void combine(enum operation operation, int width, size_t items, const void *left, void *right) {
    for (size_t at = 0; at < items * width; at += width) {
        uint64_t a = 0, b = 0;
        memcpy(&a, (const char *)left + at, width), memcpy(&b, (char *)right + at, width);
        switch (operation) {
        case SUM: b += a; break;
        case PROD: b *= a; break;
        case BXOR: b ^= a; break;
        case BAND: b &= a; break;
        case BOR: b |= a; break;
        case MAX: b = a > b ? a : b; break;
        case MIN: b = a < b ? a : b; break;
        case COMPOSE: b = compose(width, a, b);
        }
        memcpy((char *)right + at, &b, width);
    }
}

static void compose_for_mpi(void *left, void *right, int *count, MPI_Datatype *type) {
    int width = 1;
    while (width < 8 && integer_type(width) != *type) width *= 2;
    combine(COMPOSE, width, *count, left, right);
}

MPI_Op operation_handle(enum operation operation) {
    MPI_Op handles[] = {MPI_SUM, MPI_PROD, MPI_BXOR, MPI_BAND, MPI_BOR, MPI_MAX, MPI_MIN, MPI_OP_NULL};
    if (operation == COMPOSE) MPI_Op_create(compose_for_mpi, false, &handles[COMPOSE]);
    return handles[operation];
}
