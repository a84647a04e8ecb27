/* Every collective, in its blocking, nonblocking and persistent forms, several at a time. */
#include "random.h"

enum kind { BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN, EXSCAN, KINDS };

static const char *const NAMES[] = {"barrier", "bcast",     "gather",         "scatter", "allgather", "alltoall",
                                    "reduce",  "allreduce", "reduce_scatter", "scan",    "exscan"};

/* The sending or the receiving side of a call: a block for each rank, or only one. */
struct side {
    struct layout layout;
    struct buffer buffer;
    /* Each block's length and position, in units and then as MPI wants them. */
    int *units, *first, *counts, *displacements, *byte_displacements;
    MPI_Datatype *types;
};

struct collective {
    struct step *step;
    enum kind kind;
    enum form form;
    enum operation operation;
    MPI_Op op;
    int root, width, items;
    /* Whether it is a v form, and of MPI_Alltoallv whether it is the w form instead. */
    bool varies, has_types, in_place;
    uint64_t key;
    struct side out, in;
};

/* How many units go from one rank to another. */
static int units_between(const struct collective *c, int from, int to) {
    if (c->kind == GATHER || c->kind == ALLGATHER) to = 0;
    if (c->kind == SCATTER || c->kind == REDUCE_SCATTER) from = 0;
    /* In place, each pair exchanges equal amounts. */
    uint64_t pair = c->in_place ? mix(from + to, from * to) : mix(from, to);
    return c->varies ? mix(c->key, pair) % 3 : 1;
}

static uint64_t key_between(const struct collective *c, int from, int to, int round) {
    return mix(mix(c->key + round, from), c->kind == SCATTER || c->kind == ALLTOALL ? to : 0);
}

static struct side new_side(struct collective *c, bool sends, bool has_all_blocks, int only_peer) {
    rng *r = &c->step->own;
    int blocks = has_all_blocks ? c->step->size : 1, rank = c->step->rank, order[blocks], total = 0;
    bool reduces = c->kind >= REDUCE, is_scattered = c->varies && has_all_blocks && !reduces;
    struct side side = {reduces ? plain_layout(c->width, c->items) : random_layout(r, c->width, c->items)};
    side.units = allocate(5 * blocks, sizeof(int)), side.types = allocate(blocks, sizeof(MPI_Datatype));
    side.first = side.units + blocks, side.counts = side.first + blocks;
    side.displacements = side.counts + blocks, side.byte_displacements = side.displacements + blocks;
    shuffle(r, order, blocks);
    for (int i = 0; i < blocks; i++) {
        int block = is_scattered ? order[i] : i, peer = has_all_blocks ? block : only_peer;
        side.first[block] = total += is_scattered && one_in(r, 4);
        total += side.units[block] = sends ? units_between(c, rank, peer) : units_between(c, peer, rank);
        side.counts[block] = side.units[block] * side.layout.count;
        side.displacements[block] = side.first[block] * side.layout.count;
        side.byte_displacements[block] = side.displacements[block] * side.layout.extent;
        side.types[block] = side.layout.type;
    }
    side.buffer = buffer_new(r, layout_span(&side.layout, total));
    return side;
}

static void draw_collective(struct collective *c, struct step *step) {
    rng *r = &step->shared;
    *c = (struct collective){.step = step, .kind = below(r, KINDS)};
    enum kind kind = c->kind;
    bool has_blocks = (kind >= GATHER && kind <= ALLTOALL) || kind == REDUCE_SCATTER;
    c->form = one_in(r, 3) ? BLOCKING : below(r, FORMS);
    c->op = operation_handle(c->operation = below(r, COMPOSE + 1));
    c->root = below(r, step->size), c->width = random_width(r);
    c->items = random_items(r, c->width, has_blocks ? step->size : 1);
    c->varies = has_blocks && one_in(r, 2), c->has_types = one_in(r, 2), c->in_place = one_in(r, 3);
    c->key = draw(r);
    c->out = new_side(c, true, kind == SCATTER || kind == ALLTOALL || kind == REDUCE_SCATTER, c->root);
    c->in = new_side(c, false, kind == GATHER || kind == ALLGATHER || kind == ALLTOALL, c->root);
}

static bool is_in_place(const struct collective *c) {
    bool has_root = c->kind == GATHER || c->kind == SCATTER || c->kind == REDUCE;
    return c->in_place && (!has_root || c->step->rank == c->root);
}

static void place_block(const struct collective *c, struct side *side, int block, int from, int to, int round) {
    place_pattern(side->buffer.model, &side->layout, side->first[block], side->units[block], key_between(c, from, to, round));
}

/* Fills the buffers of a call that only moves data, and then sets their models to its result. */
static void prepare_movement(struct collective *c, int round) {
    int rank = c->step->rank, size = c->step->size;
    bool is_root = rank == c->root, in_place = is_in_place(c);
    bool sends_blocks = c->kind == SCATTER || c->kind == ALLTOALL;
    if (c->kind == BARRIER || c->kind == BCAST) {
        if (is_root) place_block(c, &c->in, 0, rank, 0, round);
    } else if (in_place && c->kind != SCATTER) {
        for (int to = 0; to < size; to++)
            if (sends_blocks || to == rank) place_block(c, &c->in, to, rank, to, round);
    } else {
        for (int to = 0; to < (sends_blocks ? size : 1); to++) place_block(c, &c->out, to, rank, to, round);
    }
    buffer_upload(&c->out.buffer), buffer_upload(&c->in.buffer);
    if (c->kind == BCAST || (c->kind == SCATTER && !in_place)) place_block(c, &c->in, 0, c->root, rank, round);
    if (c->kind == ALLGATHER || c->kind == ALLTOALL || (c->kind == GATHER && is_root))
        for (int from = 0; from < size; from++) place_block(c, &c->in, from, from, rank, round);
}

/* The buffer that holds a reduction's result. In place, that is the one with the operand. */
static struct buffer *result_of(struct collective *c) { return is_in_place(c) ? &c->out.buffer : &c->in.buffer; }

static void prepare_reduction(struct collective *c, int round) {
    int rank = c->step->rank, units = c->out.buffer.size / (c->items ? c->items * c->width : 1);
    size_t unit_size = (size_t)c->items * c->width;
    place_pattern(c->out.buffer.model, &c->out.layout, 0, units, key_between(c, rank, 0, round));
    buffer_upload(&c->out.buffer), buffer_upload(&c->in.buffer);
    int operands = c->kind == SCAN ? rank + 1 : c->kind == EXSCAN ? rank : c->step->size;
    if (!operands || (c->kind == REDUCE && rank != c->root)) return;
    size_t start = c->kind == REDUCE_SCATTER ? c->out.first[rank] * unit_size : 0, size = c->in.units[0] * unit_size;
    for (int from = operands - 1; from >= 0; from--) {
        unsigned char *operand = pattern(key_between(c, from, 0, round), start + size);
        if (from == operands - 1) memcpy(result_of(c)->model, operand + start, size);
        else combine(c->operation, c->width, size / c->width, operand + start, result_of(c)->model);
        free(operand);
    }
}

#define CALL(blocking, nonblocking, ...) IN_FORM(c->form, request, blocking, nonblocking, __VA_ARGS__, c->step->comm)
#define ONE(address, side) address, c->side.counts[0], c->side.layout.type
#define EACH(address, side) address, c->side.layout.count, c->side.layout.type
#define VARIED(address, side) address, c->side.counts, c->side.displacements, c->side.layout.type
#define TYPED(address, side) address, c->side.counts, c->side.byte_displacements, c->side.types

static int call_movement(struct collective *c, MPI_Request *request) {
    void *out = c->out.buffer.address, *in = c->in.buffer.address;
    if (is_in_place(c) && c->kind != BCAST) *(c->kind == SCATTER ? &in : &out) = MPI_IN_PLACE;
    switch (c->kind) {
    case BARRIER: return IN_FORM(c->form, request, MPI_Barrier, MPI_Ibarrier, c->step->comm);
    case BCAST: return CALL(MPI_Bcast, MPI_Ibcast, ONE(in, in), c->root);
    case GATHER:
        return c->varies ? CALL(MPI_Gatherv, MPI_Igatherv, ONE(out, out), VARIED(in, in), c->root)
                         : CALL(MPI_Gather, MPI_Igather, ONE(out, out), EACH(in, in), c->root);
    case SCATTER:
        return c->varies ? CALL(MPI_Scatterv, MPI_Iscatterv, VARIED(out, out), ONE(in, in), c->root)
                         : CALL(MPI_Scatter, MPI_Iscatter, EACH(out, out), ONE(in, in), c->root);
    case ALLGATHER:
        return c->varies ? CALL(MPI_Allgatherv, MPI_Iallgatherv, ONE(out, out), VARIED(in, in))
                         : CALL(MPI_Allgather, MPI_Iallgather, ONE(out, out), EACH(in, in));
    default:
        return !c->varies     ? CALL(MPI_Alltoall, MPI_Ialltoall, EACH(out, out), EACH(in, in))
               : c->has_types ? CALL(MPI_Alltoallw, MPI_Ialltoallw, TYPED(out, out), TYPED(in, in))
                              : CALL(MPI_Alltoallv, MPI_Ialltoallv, VARIED(out, out), VARIED(in, in));
    }
}

static int call_reduction(struct collective *c, MPI_Request *request) {
    void *out = is_in_place(c) ? MPI_IN_PLACE : c->out.buffer.address, *in = result_of(c)->address;
    MPI_Datatype type = integer_type(c->width);
    switch (c->kind) {
    case REDUCE: return CALL(MPI_Reduce, MPI_Ireduce, out, in, c->items, type, c->op, c->root);
    case ALLREDUCE: return CALL(MPI_Allreduce, MPI_Iallreduce, out, in, c->items, type, c->op);
    case SCAN: return CALL(MPI_Scan, MPI_Iscan, out, in, c->items, type, c->op);
    case EXSCAN: return CALL(MPI_Exscan, MPI_Iexscan, out, in, c->items, type, c->op);
    default:
        return c->varies ? CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, c->out.counts, type, c->op)
                         : CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, c->items, type, c->op);
    }
}

static const char *describe(const struct collective *c) {
    doing("%s%s in form %d, of %d items of %d bytes on %d ranks, with root %d%s", NAMES[c->kind], c->varies ? "v" : "",
          c->form, c->items, c->width, c->step->size, c->root, c->in_place ? ", in place" : "");
    return NAMES[c->kind];
}

static void start(struct collective *c, int round, MPI_Request *request) {
    describe(c);
    (c->kind >= REDUCE ? prepare_reduction : prepare_movement)(c, round);
    if (c->form != PERSISTENT || round == 0) (c->kind >= REDUCE ? call_reduction : call_movement)(c, request);
    if (c->form == PERSISTENT) MPI_Start(request);
}

static void verify(struct collective *c) {
    const char *name = describe(c);
    /* The standard leaves open what MPI_Exscan gives rank 0, and what follows a result that was scattered in place. */
    bool is_open = c->kind == EXSCAN && c->step->rank == 0, is_partial = c->kind == REDUCE_SCATTER && c->in_place;
    if (is_partial) buffer_verify_range(&c->out.buffer, 0, c->in.buffer.size, name);
    if (!is_partial && !(is_open && c->in_place)) buffer_verify(&c->out.buffer, name);
    if (!is_open) buffer_verify(&c->in.buffer, name);
}

static void free_side(struct side *side) {
    buffer_free(&side->buffer), layout_free(&side->layout);
    free(side->units), free(side->types);
}

void collectives_step(struct step *step) {
    int count = 1 + below(&step->shared, 4), rounds = 1 + below(&step->shared, 3);
    struct collective calls[count];
    MPI_Request requests[count];
    for (int i = 0; i < count; i++) draw_collective(&calls[i], step), requests[i] = MPI_REQUEST_NULL;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < count; i++) start(&calls[i], round, &requests[i]), maybe_pause(step);
        interleave(step);
        doing("completing %d collectives", count);
        complete(step, count, requests, NULL);
        for (int i = 0; i < count; i++) verify(&calls[i]);
    }
    for (int i = 0; i < count; i++) {
        if (calls[i].form == PERSISTENT) MPI_Request_free(&requests[i]);
        if (calls[i].operation == COMPOSE) MPI_Op_free(&calls[i].op);
        free_side(&calls[i].out), free_side(&calls[i].in);
    }
}
