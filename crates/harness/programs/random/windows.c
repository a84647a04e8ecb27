/* One-sided communication: every kind of window, epoch and operation. Each access has a region of its own. */
#include "random.h"

enum { MAX_ACCESSES = 24 };
enum flavor { CREATED, ALLOCATED, DYNAMIC, SHARED, FLAVORS };
enum epoch { FENCE, POST_START, LOCK, LOCK_ALL, EPOCHS };
/* In CONTENDED, every rank accumulates into the same region. */
enum kind { PUT, GET, ACCUMULATE, CONTENDED, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP, KINDS };

struct access {
    enum kind kind;
    enum operation operation;
    int origin, target, epoch;
    bool swaps;
    /* The data of `key` is in the region at first, and that of `operand_key` is sent to it. */
    uint64_t key;
    size_t start;
    struct layout region;
    struct message operand, result, comparand;
};

struct window {
    struct step *step;
    MPI_Win win;
    struct buffer memory;
    /* The displacement of each rank's first byte. A counter is there, and the regions follow. */
    MPI_Aint *bases;
    int count;
    struct access accesses[MAX_ACCESSES];
};

static uint64_t operand_key(const struct access *a, int origin) { return mix(a->key, origin); }
static bool is_origin(const struct access *a, int rank) { return a->kind == CONTENDED || a->origin == rank; }

/* Gives the size of this rank's part of the window. */
static size_t draw_accesses(struct window *w, int epochs) {
    rng *r = &w->step->shared;
    size_t sizes[w->step->size];
    for (int i = 0; i < w->step->size; i++) sizes[i] = sizeof(uint64_t);
    w->count = 1 + below(r, MAX_ACCESSES);
    for (struct access *a = w->accesses; a < w->accesses + w->count; a++) {
        a->kind = below(r, KINDS), a->operation = below(r, PREDEFINED_OPERATIONS), a->swaps = one_in(r, 2);
        a->origin = below(r, w->step->size), a->target = below(r, w->step->size), a->epoch = below(r, epochs);
        a->key = draw(r);
        int width = random_width(r), items = random_items(r, width, a->kind == CONTENDED ? w->step->size : 2);
        a->region = a->kind >= FETCH_AND_OP ? plain_layout(width, 1) : random_layout(r, width, items);
        a->start = sizes[a->target];
        sizes[a->target] += (layout_span(&a->region, 1) + 7) / 8 * 8;
    }
    return sizes[w->step->rank];
}

static void open_window(struct window *w, enum flavor flavor, size_t size) {
    struct step *step = w->step;
    MPI_Aint base = 0;
    if (flavor == ALLOCATED || flavor == SHARED) {
        void *address;
        (flavor == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(size, 1, MPI_INFO_NULL, step->comm, &address, &w->win);
        w->memory = buffer_adopt(&step->own, address, size);
    } else {
        w->memory = buffer_new(&step->own, size);
        if (flavor == CREATED) MPI_Win_create(w->memory.address, size, 1, MPI_INFO_NULL, step->comm, &w->win);
        else MPI_Win_create_dynamic(MPI_INFO_NULL, step->comm, &w->win);
        if (flavor == DYNAMIC) MPI_Win_attach(w->win, w->memory.address, size), MPI_Get_address(w->memory.address, &base);
    }
    memset(w->memory.model, 0, sizeof(uint64_t));
    for (struct access *a = w->accesses; a < w->accesses + w->count; a++)
        if (a->target == step->rank) place_pattern(w->memory.model + a->start, &a->region, 0, 1, a->key);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, step->rank, 0, w->win);
    buffer_upload(&w->memory);
    MPI_Win_unlock(step->rank, w->win);
    w->bases = allocate(step->size, sizeof(MPI_Aint));
    MPI_Allgather(&base, 1, MPI_AINT, w->bases, 1, MPI_AINT, step->comm);
}

/* Starts an access. If `request` is not NULL it may use a call that gives one. */
static void issue(struct window *w, struct access *a, MPI_Request *request) {
    rng *r = &w->step->own;
    int width = a->region.width, items = a->region.items;
    struct message *messages[] = {&a->operand, &a->result, &a->comparand};
    for (int i = 0; i < COUNT_OF(messages); i++)
        *messages[i] = message_new(r, a->kind >= FETCH_AND_OP ? plain_layout(width, 1) : random_layout(r, width, i < 2 ? items : 0));
    message_fill(&a->operand, operand_key(a, w->step->rank));
    if (a->kind == GET || a->kind >= GET_ACCUMULATE) message_expect(&a->result, a->key);
    MPI_Op op = a->swaps && a->kind != CONTENDED ? MPI_REPLACE : operation_handle(a->operation);
    MPI_Aint at = w->bases[a->target] + a->start;
    doing("one-sided access of kind %d to %d, of %d bytes", a->kind, a->target, items * width);
#define TARGET a->target, at, a->region.count, a->region.type
#define CALL(plain, requesting, ...) (request ? requesting(__VA_ARGS__, w->win, request) : plain(__VA_ARGS__, w->win))
    switch (a->kind) {
    case PUT: CALL(MPI_Put, MPI_Rput, DATA(a->operand), TARGET); break;
    case GET: CALL(MPI_Get, MPI_Rget, DATA(a->result), TARGET); break;
    case GET_ACCUMULATE: CALL(MPI_Get_accumulate, MPI_Rget_accumulate, DATA(a->operand), DATA(a->result), TARGET, op); break;
    case FETCH_AND_OP:
        MPI_Fetch_and_op(a->operand.buffer.address, a->result.buffer.address, a->region.type, a->target, at, op, w->win);
        break;
    case COMPARE_AND_SWAP:
        message_fill(&a->comparand, a->key);
        a->comparand.buffer.model[0] ^= !a->swaps;
        buffer_upload(&a->comparand.buffer);
        MPI_Compare_and_swap(a->operand.buffer.address, a->comparand.buffer.address, a->result.buffer.address,
                             a->region.type, a->target, at, w->win);
        break;
    default: CALL(MPI_Accumulate, MPI_Raccumulate, DATA(a->operand), TARGET, op);
    }
}

static void finish_at_origin(struct access *a) {
    message_finish(&a->operand, "a one-sided operand"), message_finish(&a->comparand, "a comparand");
    message_finish(&a->result, "a one-sided result");
}

/* Updates the target's model, and compares the region with it. */
static void finish_at_target(struct window *w, struct access *a) {
    size_t size = (size_t)a->region.items * a->region.width;
    unsigned char *data = pattern(a->key, size);
    bool replaces = a->kind == PUT || (a->swaps && a->kind != GET && a->kind != CONTENDED);
    for (int origin = 0; origin < w->step->size; origin++) {
        if (!is_origin(a, origin)) continue;
        unsigned char *operand = pattern(operand_key(a, origin), size);
        if (replaces) memcpy(data, operand, size);
        else if (a->kind != GET && a->kind != COMPARE_AND_SWAP) combine(a->operation, a->region.width, a->region.items, operand, data);
        free(operand);
    }
    place(w->memory.model + a->start, &a->region, 0, 1, data);
    free(data);
    doing("checking a one-sided access of kind %d from %d, of %zu bytes", a->kind, a->origin, size);
    buffer_verify_range(&w->memory, a->start, layout_span(&a->region, 1), "a region of a window");
}

/* Runs one access of a passive epoch, and says whether it is complete at the origin. */
static bool run_passive(struct window *w, struct access *a, enum epoch epoch) {
    rng *r = &w->step->own;
    MPI_Request request = MPI_REQUEST_NULL;
    if (epoch == LOCK) MPI_Win_lock(one_in(r, 2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, a->target, 0, w->win);
    issue(w, a, one_in(r, 3) ? &request : NULL);
    bool is_complete = request != MPI_REQUEST_NULL;
    complete(w->step, 1, &request, NULL);
    if (!is_complete && (is_complete = one_in(r, 2))) (one_in(r, 2) ? MPI_Win_flush : MPI_Win_flush_local)(a->target, w->win);
    if (is_complete) finish_at_origin(a);
    if (epoch == LOCK) MPI_Win_unlock(a->target, w->win);
    return is_complete;
}

static void run_epoch(struct window *w, int number) {
    struct step *step = w->step;
    enum epoch epoch = below(&step->shared, EPOCHS);
    bool is_passive = epoch >= LOCK, is_pending[MAX_ACCESSES] = {0};
    MPI_Group group;
    MPI_Win_get_group(w->win, &group);
    doing("opening an epoch of kind %d", epoch);
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    if (epoch == POST_START) MPI_Win_post(group, 0, w->win), MPI_Win_start(group, 0, w->win);
    if (epoch == LOCK_ALL) MPI_Win_lock_all(0, w->win);
    for (int i = 0; i < w->count; i++) {
        struct access *a = &w->accesses[i];
        if (a->epoch != number || !is_origin(a, step->rank)) continue;
        is_pending[i] = is_passive ? !run_passive(w, a, epoch) : (issue(w, a, NULL), true);
        maybe_pause(step);
    }
    interleave(step);

    doing("closing an epoch of kind %d", epoch);
    if (epoch == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    if (epoch == POST_START) MPI_Win_complete(w->win), MPI_Win_wait(w->win);
    if (epoch == LOCK_ALL) MPI_Win_unlock_all(w->win);
    for (int i = 0; i < w->count; i++)
        if (is_pending[i]) finish_at_origin(&w->accesses[i]);
    if (is_passive) MPI_Barrier(step->comm), MPI_Win_lock(MPI_LOCK_SHARED, step->rank, 0, w->win);
    for (struct access *a = w->accesses; a < w->accesses + w->count; a++)
        if (a->epoch == number && a->target == step->rank) finish_at_target(w, a);
    if (is_passive) MPI_Win_unlock(step->rank, w->win);
    /* A window may not be locked and exposed at once. */
    MPI_Barrier(step->comm);
    MPI_Group_free(&group);
}

/* Every rank adds one to a counter with a get and a put, which loses a count unless the lock excludes the others. */
static void count_under_lock(struct window *w) {
    struct step *step = w->step;
    int owner = below(&step->shared, step->size);
    uint64_t counter, total = step->size;
    doing("counting under an exclusive lock on %d", owner);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, w->win);
    MPI_Get(&counter, 1, MPI_UINT64_T, owner, w->bases[owner], 1, MPI_UINT64_T, w->win);
    MPI_Win_flush(owner, w->win);
    maybe_pause(step);
    counter++;
    MPI_Put(&counter, 1, MPI_UINT64_T, owner, w->bases[owner], 1, MPI_UINT64_T, w->win);
    MPI_Win_unlock(owner, w->win);
    if (step->rank == owner) memcpy(w->memory.model, &total, sizeof total);
    MPI_Barrier(step->comm);
}

static void use_window(struct step *step, enum flavor flavor) {
    struct window w = {.step = step};
    int epochs = 1 + below(&step->shared, 3);
    doing("making a window of flavor %d", flavor);
    open_window(&w, flavor, draw_accesses(&w, epochs));
    for (int number = 0; number < epochs; number++) run_epoch(&w, number);
    if (one_in(&step->shared, 3)) count_under_lock(&w);
    MPI_Win_lock(MPI_LOCK_SHARED, step->rank, 0, w.win);
    buffer_verify(&w.memory, "a window");
    MPI_Win_unlock(step->rank, w.win);
    if (flavor == DYNAMIC) MPI_Win_detach(w.win, w.memory.address);
    MPI_Win_free(&w.win);
    for (int i = 0; i < w.count; i++) layout_free(&w.accesses[i].region);
    buffer_free(&w.memory), free(w.bases);
}

void windows_step(struct step *step) {
    enum flavor flavor = below(&step->shared, FLAVORS);
    uint64_t seed = draw(&step->shared);
    MPI_Comm comm = step->comm;
    if (flavor == SHARED) MPI_Comm_split_type(step->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    struct step on_window = step_on(comm, seed, step->depth);
    use_window(&on_window, flavor);
    if (flavor == SHARED) MPI_Comm_free(&comm);
}
