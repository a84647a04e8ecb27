/* Point-to-point messages in every mode, with wildcards and probes.
 *
 * Either all ranks go through one list of transfers in its order, or one side of every transfer is started without
 * blocking before the other sides run in any order. Neither can deadlock, even with no buffering.
 */
#include "random.h"

enum { MAX_TRANSFERS = 48, READY_TAG = TAGS - 1, UNSENT_TAG = TAGS - 2 };
enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
enum order { IN_STEP, SENDS_FIRST, RECEIVES_FIRST, ORDERS };

struct transfer {
    int source, target, tag, width, items;
    enum mode mode;
    uint64_t key;
    struct message sent, received;
    /* Its receive's place among the requests, or -1 if that blocked. */
    int request;
};

struct plan {
    struct step *step;
    enum order order;
    bool has_wildcards;
    int count, started;
    struct transfer transfers[MAX_TRANSFERS];
    MPI_Request requests[2 * MAX_TRANSFERS];
};

static void check_status(const struct transfer *t, MPI_Status *status) {
    int items;
    MPI_Get_count(status, integer_type(t->width), &items);
    EXPECT(status->MPI_SOURCE, t->source);
    EXPECT(status->MPI_TAG, t->tag);
    EXPECT(items, t->items);
}

static void send(struct plan *plan, struct transfer *t, bool may_block) {
    static __typeof__(MPI_Send) *const BLOCKING_CALLS[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    static __typeof__(MPI_Isend) *const STARTING_CALLS[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    struct step *step = plan->step;
    t->sent = message_new(&step->own, random_layout(&step->own, t->width, t->items));
    message_fill(&t->sent, t->key);
    doing("sending %d bytes to %d with tag %d in mode %d", t->items * t->width, t->target, t->tag, t->mode);
    if (t->mode == READY && plan->order == IN_STEP)
        MPI_Recv(NULL, 0, MPI_BYTE, t->target, step->first_tag + READY_TAG, step->comm, MPI_STATUS_IGNORE);
    if (may_block && one_in(&step->own, 2)) {
        BLOCKING_CALLS[t->mode](DATA(t->sent), t->target, t->tag, step->comm);
        /* The buffer is the program's again, so what is written now must not arrive. */
        buffer_verify(&t->sent.buffer, "a sent message");
        message_fill(&t->sent, ~t->key);
    } else {
        STARTING_CALLS[t->mode](DATA(t->sent), t->target, t->tag, step->comm, &plan->requests[plan->started++]);
    }
}

/* Whether a receive for `t` from any source, with its tag or with any, could match only `t`. */
static bool is_only_match(const struct plan *plan, const struct transfer *t, bool any_tag) {
    for (const struct transfer *later = t + 1; later < plan->transfers + plan->count; later++) {
        if (later->target == t->target && later->source != t->source && (any_tag || later->tag == t->tag)) return false;
        if (any_tag && later->mode == READY && later->source == t->target) return false;
    }
    return true;
}

/* Probes for `t` in one of four ways, and gives its handle if that was a matching probe. */
static MPI_Message probe(struct step *step, const struct transfer *t, int source, int tag) {
    MPI_Message matched = MPI_MESSAGE_NULL;
    MPI_Status status;
    int found;
    switch (below(&step->own, 4)) {
    case 0: MPI_Probe(source, tag, step->comm, &status); break;
    case 1: MPI_Mprobe(source, tag, step->comm, &matched, &status); break;
    case 2:
        while (MPI_Iprobe(source, tag, step->comm, &found, &status), !found) relax();
        break;
    default:
        while (MPI_Improbe(source, tag, step->comm, &found, &matched, &status), !found) relax();
    }
    check_status(t, &status);
    return matched;
}

static void receive(struct plan *plan, struct transfer *t, bool may_block) {
    struct step *step = plan->step;
    rng *r = &step->own;
    bool any_tag = plan->has_wildcards && plan->order == IN_STEP && one_in(r, 3);
    bool any_source = plan->has_wildcards && one_in(r, 3) && is_only_match(plan, t, any_tag);
    int source = any_source ? MPI_ANY_SOURCE : t->source, tag = any_tag ? MPI_ANY_TAG : t->tag;

    /* A receive may have room for more than arrives. */
    struct layout layout = random_layout(r, t->width, t->items);
    int spare = one_in(r, 4);
    layout.count += spare;
    t->received = message_new(r, layout);
    t->received.layout.count -= spare;
    message_expect(&t->received, t->key);
    void *address = t->received.buffer.address;

    doing("receiving %d bytes from %d with tag %d, as %d and %d", t->items * t->width, t->source, t->tag, source, tag);
    MPI_Message matched = may_block && one_in(r, 3) ? probe(step, t, source, tag) : MPI_MESSAGE_NULL;
    if (may_block && one_in(r, 2)) {
        MPI_Status status;
        matched != MPI_MESSAGE_NULL ? MPI_Mrecv(address, layout.count, layout.type, &matched, &status)
                                    : MPI_Recv(address, layout.count, layout.type, source, tag, step->comm, &status);
        check_status(t, &status);
        buffer_verify(&t->received.buffer, "a received message");
    } else {
        MPI_Request *request = &plan->requests[t->request = plan->started++];
        matched != MPI_MESSAGE_NULL ? MPI_Imrecv(address, layout.count, layout.type, &matched, request)
                                    : MPI_Irecv(address, layout.count, layout.type, source, tag, step->comm, request);
    }
    if (t->mode == READY && plan->order == IN_STEP)
        MPI_Send(NULL, 0, MPI_BYTE, t->source, step->first_tag + READY_TAG, step->comm);
}

static void draw_plan(struct plan *plan) {
    struct step *step = plan->step;
    rng *r = &step->shared;
    plan->order = one_in(r, 2) ? IN_STEP : below(r, ORDERS);
    plan->has_wildcards = !step->shares_comm && one_in(r, 2);
    plan->count = 1 + below(r, MAX_TRANSFERS);
    /* Some plans load one receiver, or one pair. */
    int focus = below(r, 4), source = below(r, step->size), target = below(r, step->size);
    for (int i = 0; i < plan->count; i++) {
        struct transfer *t = &plan->transfers[i];
        t->source = focus == 0 ? source : below(r, step->size);
        t->target = focus <= 1 ? target : below(r, step->size);
        t->tag = step->first_tag + (plan->order == IN_STEP ? below(r, 4) : i);
        t->width = random_width(r), t->items = random_items(r, t->width, 1);
        t->mode = one_in(r, 2) ? STANDARD : below(r, MODES);
        bool can_be_ready = plan->order == IN_STEP ? t->source != t->target : plan->order == RECEIVES_FIRST && !step->shares_comm;
        if (t->mode == READY && !can_be_ready) t->mode = STANDARD;
        t->key = draw(r), t->request = -1;
    }
}

/* Runs this rank's sends or its receives, in any order. */
static void run_side(struct plan *plan, bool sends, bool may_block) {
    int order[MAX_TRANSFERS];
    shuffle(&plan->step->own, order, plan->count);
    for (int i = 0; i < plan->count; i++) {
        struct transfer *t = &plan->transfers[order[i]];
        if ((sends ? t->source : t->target) == plan->step->rank) (sends ? send : receive)(plan, t, may_block);
    }
}

static void cancel_a_receive(struct step *step) {
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    MPI_Irecv(NULL, 0, MPI_BYTE, below(&step->own, step->size), step->first_tag + UNSENT_TAG, step->comm, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    EXPECT(is_cancelled, true);
}

void messages_step(struct step *step) {
    struct plan plan = {.step = step};
    draw_plan(&plan);
    struct transfer *end = plan.transfers + plan.count;
    if (plan.order == IN_STEP) {
        for (struct transfer *t = plan.transfers; t < end; t++) {
            if (t->source == step->rank) send(&plan, t, t->target != t->source);
            if (t->target == step->rank) receive(&plan, t, t->mode != READY);
            maybe_pause(step);
        }
    } else {
        run_side(&plan, plan.order == SENDS_FIRST, false);
        interleave(step);
        if (plan.order == RECEIVES_FIRST && !step->shares_comm) MPI_Barrier(step->comm);
        run_side(&plan, plan.order != SENDS_FIRST, true);
    }
    if (one_in(&step->own, 8)) cancel_a_receive(step);
    interleave(step);

    MPI_Status statuses[COUNT_OF(plan.requests)];
    doing("completing %d sends and receives", plan.started);
    complete(step, plan.started, plan.requests, statuses);
    for (struct transfer *t = plan.transfers; t < end; t++) {
        if (t->request >= 0) check_status(t, &statuses[t->request]);
        if (t->source == step->rank) message_finish(&t->sent, "a sent message");
        if (t->target == step->rank) message_finish(&t->received, "a received message");
    }
    /* No wildcard may meet a message of the next step. */
    if (plan.has_wildcards) MPI_Barrier(step->comm);
}
