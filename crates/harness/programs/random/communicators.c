/* New communicators of every origin, each checked for its members and then used for a step. */
#include "random.h"

/* Checks that `comm` has these ranks of the step's communicator, in this order. */
static void check_members(struct step *step, MPI_Comm comm, const int *members, int count) {
    int size, actual[count];
    MPI_Comm_size(comm, &size);
    EXPECT(size, count);
    MPI_Allgather(&step->rank, 1, MPI_INT, actual, 1, MPI_INT, comm);
    for (int i = 0; i < count; i++) EXPECT(actual[i], members[i]);
}

static MPI_Comm duplicate(struct step *step) {
    MPI_Comm comm;
    if (one_in(&step->shared, 2)) return MPI_Comm_dup(step->comm, &comm), comm;
    MPI_Request request;
    MPI_Comm_idup(step->comm, &comm, &request);
    interleave(step);
    complete(step, 1, &request, NULL);
    return comm;
}

/* Shuffles the ranks, and makes a communicator of those before `cut` and one of the rest, or of only the former. */
static MPI_Comm divide(struct step *step, int *order, int cut, bool keeps_both, bool *is_second) {
    int way = below(&step->shared, 3), tag = below(&step->shared, 1 << 15), position = 0;
    shuffle(&step->shared, order, step->size);
    while (order[position] != step->rank) position++;
    *is_second = position >= cut;
    bool is_member = keeps_both || !*is_second;
    int *members = *is_second ? order + cut : order, count = *is_second ? step->size - cut : cut;
    MPI_Comm comm = MPI_COMM_NULL;
    doing("dividing %d ranks at %d in way %d", step->size, cut, way);
    if (way == 0) {
        MPI_Comm_split(step->comm, is_member ? *is_second : MPI_UNDEFINED, position, &comm);
    } else {
        MPI_Group all, group;
        MPI_Comm_group(step->comm, &all);
        MPI_Group_incl(all, is_member ? count : cut, is_member ? members : order, &group);
        if (way == 1) MPI_Comm_create(step->comm, group, &comm);
        else if (is_member) MPI_Comm_create_group(step->comm, group, tag, &comm);
        MPI_Group_free(&group), MPI_Group_free(&all);
    }
    EXPECT(comm != MPI_COMM_NULL, is_member);
    if (is_member) check_members(step, comm, members, count);
    return comm;
}

void use_intercommunicator(MPI_Comm comm, bool is_second, uint64_t seed, int depth) {
    struct step step = step_on(comm, seed, depth);
    rng *r = &step.own;
    int remote_size, rank;
    MPI_Comm_remote_size(comm, &remote_size);
    int width = random_width(&step.shared), items = random_items(&step.shared, width, step.size + remote_size);
    enum form form = below(&step.shared, FORMS);
    struct layout from = random_layout(r, width, items), to = random_layout(r, width, items);
    struct buffer out = buffer_new(r, layout_span(&from, remote_size)), in = buffer_new(r, layout_span(&to, remote_size));
    buffer_upload(&in);
    for (int peer = 0; peer < remote_size; peer++) {
        place_pattern(out.model, &from, peer, 1, mix(mix(seed + is_second, step.rank), peer));
        place_pattern(in.model, &to, peer, 1, mix(mix(seed + !is_second, peer), step.rank));
    }
    buffer_upload(&out);
    MPI_Request request = MPI_REQUEST_NULL;
    doing("alltoall in form %d across an intercommunicator, of %d bytes", form, items * width);
    IN_FORM(form, &request, MPI_Alltoall, MPI_Ialltoall, out.address, from.count, from.type, in.address, to.count, to.type, comm);
    if (form == PERSISTENT) MPI_Start(&request);
    complete(&step, 1, &request, NULL);
    if (form == PERSISTENT) MPI_Request_free(&request);
    buffer_verify(&in, "data from the other group");
    buffer_free(&out), buffer_free(&in), layout_free(&from), layout_free(&to);

    MPI_Comm merged;
    MPI_Intercomm_merge(comm, is_second, &merged);
    MPI_Comm_rank(merged, &rank);
    EXPECT(rank, step.rank + (is_second ? remote_size : 0));
    for (int steps = 1 + below(&step.shared, 3); steps; steps--) run_inner_step(&step, merged);
    MPI_Comm_disconnect(&merged);
}

static void join_halves(struct step *step, bool by_port) {
    int order[step->size], cut = 1 + below(&step->shared, step->size - 1);
    bool is_second;
    MPI_Comm half = divide(step, order, cut, true, &is_second), across;
    char port[MPI_MAX_PORT_NAME] = "";
    doing("joining two groups%s", by_port ? " through a port" : "");
    if (by_port) {
        if (step->rank == order[0]) MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Bcast(port, sizeof port, MPI_CHAR, order[0], step->comm);
        (is_second ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &across);
        if (step->rank == order[0]) MPI_Close_port(port);
    } else {
        MPI_Intercomm_create(half, 0, step->comm, order[is_second ? 0 : cut], TAGS, &across);
    }
    use_intercommunicator(across, is_second, draw(&step->shared), step->depth);
    (by_port ? MPI_Comm_disconnect : MPI_Comm_free)(&across);
    MPI_Comm_free(&half);
}

void ports_step(struct step *step) {
    if (step->size > 1) join_halves(step, true);
}

void communicators_step(struct step *step) {
    int way = below(&step->shared, step->size > 1 ? 5 : 4), order[step->size];
    bool is_second;
    MPI_Comm comm;
    switch (way) {
    case 0: comm = duplicate(step); break;
    case 1: MPI_Comm_split_type(step->comm, MPI_COMM_TYPE_SHARED, -step->rank, MPI_INFO_NULL, &comm); break;
    case 4: join_halves(step, false); return;
    default: comm = divide(step, order, 1 + below(&step->shared, step->size), way == 2, &is_second);
    }
    run_inner_step(step, comm);
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
}
