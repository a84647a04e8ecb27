/* Cartesian and graph topologies, and the collectives among neighbours. */
#include "random.h"

enum { MAX_DEGREE = 6 };

/* Block i comes from `sources[i]`, which sent it as its block `their_blocks[i]`. */
struct neighbours {
    int degree, sources[MAX_DEGREE], their_blocks[MAX_DEGREE];
};

static MPI_Comm make_cartesian(struct step *step, struct neighbours *neighbours) {
    int count = 1 + below(&step->shared, MAX_DEGREE / 2), lengths[MAX_DEGREE / 2] = {0}, periods[MAX_DEGREE / 2];
    MPI_Dims_create(step->size, count, lengths);
    for (int i = 0; i < count; i++) periods[i] = below(&step->shared, 2);
    MPI_Comm comm;
    MPI_Cart_create(step->comm, count, lengths, periods, false, &comm);
    neighbours->degree = 2 * count;
    for (int i = count - 1, stride = 1; i >= 0; stride *= lengths[i--]) {
        int here = step->rank / stride % lengths[i], shifted[2];
        MPI_Cart_shift(comm, i, 1, &shifted[0], &shifted[1]);
        for (int up = 0; up < 2; up++) {
            int there = here + (up ? 1 : -1), wrapped = (there + lengths[i]) % lengths[i];
            EXPECT(shifted[up], there == wrapped || periods[i] ? step->rank + (wrapped - here) * stride : MPI_PROC_NULL);
            neighbours->sources[2 * i + up] = shifted[up], neighbours->their_blocks[2 * i + up] = 2 * i + !up;
        }
    }
    return comm;
}

/* Each rank sends to those at some distances after it. An edge may be a loop, or be there twice. */
static MPI_Comm make_graph(struct step *step, struct neighbours *neighbours) {
    int degree = neighbours->degree = below(&step->shared, MAX_DEGREE + 1), targets[MAX_DEGREE], weights[MAX_DEGREE] = {0};
    for (int i = 0; i < degree; i++) {
        int distance = below(&step->shared, step->size);
        targets[i] = (step->rank + distance) % step->size;
        neighbours->sources[i] = (step->rank + step->size - distance) % step->size, neighbours->their_blocks[i] = i;
    }
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(step->comm, degree, neighbours->sources, weights, degree, targets, weights,
                                   MPI_INFO_NULL, false, &comm);
    return comm;
}

void topologies_step(struct step *step) {
    struct neighbours neighbours;
    MPI_Comm comm = (one_in(&step->shared, 2) ? make_cartesian : make_graph)(step, &neighbours);
    rng *r = &step->own;
    int width = random_width(&step->shared), items = random_items(&step->shared, width, MAX_DEGREE);
    int kind = below(&step->shared, 5), degree = neighbours.degree;
    bool gathers = kind < 2;
    enum form form = below(&step->shared, FORMS);
    uint64_t key = draw(&step->shared);

    struct layout from = random_layout(r, width, items), to = random_layout(r, width, items);
    struct buffer out = buffer_new(r, layout_span(&from, MAX_DEGREE)), in = buffer_new(r, layout_span(&to, degree));
    int counts[2][MAX_DEGREE], at[2][MAX_DEGREE];
    MPI_Aint bytes[2][MAX_DEGREE];
    MPI_Datatype types[2][MAX_DEGREE];
    buffer_upload(&in);
    for (int i = 0; i < degree; i++) {
        place_pattern(out.model, &from, i, 1, mix(key + i, step->rank));
        if (neighbours.sources[i] != MPI_PROC_NULL)
            place_pattern(in.model, &to, i, 1, mix(key + (gathers ? 0 : neighbours.their_blocks[i]), neighbours.sources[i]));
        for (int side = 0; side < 2; side++) {
            const struct layout *layout = side ? &to : &from;
            counts[side][i] = layout->count, at[side][i] = i * layout->count;
            bytes[side][i] = at[side][i] * layout->extent, types[side][i] = layout->type;
        }
    }
    buffer_upload(&out);

    MPI_Request request = MPI_REQUEST_NULL;
    doing("neighbour collective %d in form %d, of %d bytes with %d neighbours", kind, form, items * width, degree);
#define CALL(name, ...) IN_FORM(form, &request, MPI_Neighbor_##name, MPI_Ineighbor_##name, out.address, __VA_ARGS__, comm)
    if (kind == 0) CALL(allgather, from.count, from.type, in.address, to.count, to.type);
    if (kind == 1) CALL(allgatherv, from.count, from.type, in.address, counts[1], at[1], to.type);
    if (kind == 2) CALL(alltoall, from.count, from.type, in.address, to.count, to.type);
    if (kind == 3) CALL(alltoallv, counts[0], at[0], from.type, in.address, counts[1], at[1], to.type);
    if (kind == 4) CALL(alltoallw, counts[0], bytes[0], types[0], in.address, counts[1], bytes[1], types[1]);
    if (form == PERSISTENT) MPI_Start(&request);
    if (one_in(&step->shared, 3)) run_inner_step(step, comm);
    complete(step, 1, &request, NULL);
    if (form == PERSISTENT) MPI_Request_free(&request);
    buffer_verify(&out, "data for neighbours"), buffer_verify(&in, "data from neighbours");
    buffer_free(&out), buffer_free(&in), layout_free(&from), layout_free(&to);
    MPI_Comm_free(&comm);
}
