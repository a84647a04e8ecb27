/* Chapters in which each rank sends to one and receives from another: send-receive, persistent and partitioned. */
#include "random.h"

struct ring {
    int next, previous, width, items;
    uint64_t key;
};

static struct ring random_ring(struct step *step, int sharers) {
    rng *r = &step->shared;
    int shift = below(r, step->size), width = random_width(r), items = random_items(r, width, sharers);
    return (struct ring){(step->rank + shift) % step->size, (step->rank + step->size - shift) % step->size, width, items, draw(r)};
}

static struct message message_for(struct step *step, const struct ring *ring) {
    return message_new(&step->own, random_layout(&step->own, ring->width, ring->items));
}

static uint64_t key_of(const struct ring *ring, int sender, int round) { return mix(ring->key + round, sender); }

void exchange_step(struct step *step) {
    struct ring ring = random_ring(step, 1);
    struct message out = message_for(step, &ring), in = message_for(step, &ring);
    for (int round = below(&step->shared, ring.items < 1000 ? 40 : 3); round >= 0; round--) {
        int way = below(&step->own, 4), tag = step->first_tag;
        struct message *filled = way % 2 ? &out : &in;
        MPI_Request request = MPI_REQUEST_NULL;
        message_fill(&out, key_of(&ring, step->rank, round));
        doing("send-receive of %d bytes in way %d", ring.items * ring.width, way);
        if (way == 0) MPI_Sendrecv(DATA(out), ring.next, tag, DATA(in), ring.previous, tag, step->comm, MPI_STATUS_IGNORE);
        if (way == 1) MPI_Sendrecv_replace(DATA(out), ring.next, tag, ring.previous, tag, step->comm, MPI_STATUS_IGNORE);
        if (way == 2) MPI_Isendrecv(DATA(out), ring.next, tag, DATA(in), ring.previous, tag, step->comm, &request);
        if (way == 3) MPI_Isendrecv_replace(DATA(out), ring.next, tag, ring.previous, tag, step->comm, &request);
        maybe_pause(step);
        complete(step, 1, &request, NULL);
        message_expect(filled, key_of(&ring, ring.previous, round));
        buffer_verify(&filled->buffer, "an exchanged message");
    }
    message_finish(&out, "a sent message"), message_finish(&in, "an exchanged message");
}

void persistent_step(struct step *step) {
    static __typeof__(MPI_Send_init) *const CALLS[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    int count = 1 + below(&step->shared, 4);
    struct ring rings[count];
    struct message out[count], in[count];
    MPI_Request requests[2 * count];
    for (int i = 0; i < count; i++) {
        rings[i] = random_ring(step, count);
        out[i] = message_for(step, &rings[i]), in[i] = message_for(step, &rings[i]);
        CALLS[below(&step->own, COUNT_OF(CALLS))](DATA(out[i]), rings[i].next, i, step->comm, &requests[2 * i]);
        MPI_Recv_init(DATA(in[i]), rings[i].previous, i, step->comm, &requests[2 * i + 1]);
    }
    for (int round = below(&step->shared, 4); round >= 0; round--) {
        for (int i = 0; i < count; i++) message_fill(&out[i], key_of(&rings[i], step->rank, round));
        doing("%d persistent requests", 2 * count);
        int one_by_one = below(&step->own, 2 * count + 1);
        for (int i = 0; i < one_by_one; i++) MPI_Start(&requests[i]);
        MPI_Startall(2 * count - one_by_one, requests + one_by_one);
        interleave(step);
        complete(step, 2 * count, requests, NULL);
        for (int i = 0; i < count; i++) {
            message_expect(&in[i], key_of(&rings[i], rings[i].previous, round));
            buffer_verify(&in[i].buffer, "a persistent receive");
        }
    }
    for (int i = 0; i < count; i++) {
        MPI_Request_free(&requests[2 * i]), MPI_Request_free(&requests[2 * i + 1]);
        message_finish(&out[i], "a persistent send"), message_finish(&in[i], "a persistent receive");
    }
}

static void mark_ready(struct step *step, int partitions, MPI_Request request) {
    int order[partitions], way = below(&step->own, 3), some = below(&step->own, partitions);
    shuffle(&step->own, order, partitions);
    if (way == 0) {
        for (int i = 0; i < partitions; i++) MPI_Pready(order[i], request), maybe_pause(step);
    } else if (way == 1) {
        MPI_Pready_list(partitions, order, request);
    } else {
        MPI_Pready_range(some, partitions - 1, request);
        if (some) MPI_Pready_range(0, some - 1, request);
    }
}

void partitioned_step(struct step *step) {
    /* The two sides divide the same units differently. */
    enum { UNITS = 12 };
    static const int PARTITIONS[] = {1, 2, 3, 4, 6, 12};
    rng *r = &step->own;
    struct ring ring = random_ring(step, UNITS);
    struct layout from = random_layout(r, ring.width, ring.items), to = random_layout(r, ring.width, ring.items);
    struct buffer out = buffer_new(r, layout_span(&from, UNITS)), in = buffer_new(r, layout_span(&to, UNITS));
    int sent = PARTITIONS[below(r, COUNT_OF(PARTITIONS))], received = PARTITIONS[below(r, COUNT_OF(PARTITIONS))];
    int tag = below(&step->shared, 3);
    MPI_Request requests[2];
    buffer_upload(&in);
    MPI_Psend_init(out.address, sent, UNITS / sent * from.count, from.type, ring.next, tag, step->comm, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in.address, received, UNITS / received * to.count, to.type, ring.previous, tag, step->comm, MPI_INFO_NULL, &requests[1]);
    for (int round = below(&step->shared, 3); round >= 0; round--) {
        place_pattern(out.model, &from, 0, UNITS, key_of(&ring, step->rank, round));
        place_pattern(in.model, &to, 0, UNITS, key_of(&ring, ring.previous, round));
        buffer_upload(&out);
        doing("sending %d partitions and receiving %d, of %d bytes in all", sent, received, UNITS * ring.items * ring.width);
        MPI_Startall(2, requests);
        mark_ready(step, sent, requests[0]);
        interleave(step);
        if (one_in(r, 2)) {
            int partition = below(r, received), has_arrived;
            size_t size = UNITS / received * to.count * to.extent;
            while (MPI_Parrived(requests[1], partition, &has_arrived), !has_arrived) relax();
            buffer_verify_range(&in, to.lb + partition * size, size, "a partition that has arrived");
        }
        complete(step, 2, requests, NULL);
        buffer_verify(&out, "a partitioned send"), buffer_verify(&in, "a partitioned receive");
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    buffer_free(&out), buffer_free(&in), layout_free(&from), layout_free(&to);
}
