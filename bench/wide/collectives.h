/* Every collective in its three forms. The size is that of a rank's whole buffer: where there is a block for each rank,
 * the blocks share it, with at least one double each. The root alternates between the first rank and the last. */

enum form { BLOCKING, NONBLOCKING, PERSISTENT };
enum { MOST_NEIGHBOURS = 4 };

#if HAS_MPI_4
#define INIT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define INIT(Name) MPIX_##Name##_init
#endif

/* A persistent request for each root, made at its first use. */
static MPI_Request by_root[2];

#define COLLECTIVE(Name, Iname, ...) do { \
        MPI_Request once, *request = by_root + (stamp & 1); \
        if (variant == BLOCKING) { MPI_##Name(__VA_ARGS__); break; } \
        if (variant == NONBLOCKING) { MPI_##Iname(__VA_ARGS__, &once), MPI_Wait(&once, IGNORE); break; } \
        if (*request == MPI_REQUEST_NULL) INIT(Name)(__VA_ARGS__, MPI_INFO_NULL, request); \
        MPI_Start(request), MPI_Wait(request, IGNORE); \
    } while (0)

/* A block's doubles; and for the `v` forms, in which odd ranks have longer blocks, each rank's block and its place. */
static int block, *lengths, *places, *byte_places, *own_lengths, *own_places, *own_byte_places;
static MPI_Datatype *all_doubles;
static MPI_Comm graph;
static int degree, sources[MOST_NEIGHBOURS];

static inline int root(void) { return stamp & 1 ? np - 1 : 0; }

static void open_blocks(void) {
    block = count / np ? count / np : 1;
    lengths = malloc(6 * np * sizeof(int)), all_doubles = malloc(np * sizeof *all_doubles);
    places = lengths + np, byte_places = places + np;
    own_lengths = byte_places + np, own_places = own_lengths + np, own_byte_places = own_places + np;
    for (int r = 0, place = 0; r < np; place += lengths[r++])
        lengths[r] = block + r % 2 * (block / 8 + 1), places[r] = place, byte_places[r] = 8 * place;
    for (int r = 0; r < np; r++)
        own_lengths[r] = lengths[me], own_places[r] = r * lengths[me], own_byte_places[r] = 8 * own_places[r],
        all_doubles[r] = MPI_DOUBLE;
    by_root[0] = by_root[1] = MPI_REQUEST_NULL;
}

static void close_blocks(void) {
    for (int i = 0; i < 2; i++)
        if (by_root[i] != MPI_REQUEST_NULL) MPI_Request_free(by_root + i);
    free(lengths), free(all_doubles);
}

/* Each rank sends to the next few and receives from as many before it. The blocks are all alike. */
static void open_graph(void) {
    int destinations[MOST_NEIGHBOURS];
    open_blocks();
    degree = np - 1 < MOST_NEIGHBOURS ? np - 1 : MOST_NEIGHBOURS;
    for (int i = 0; i < degree; i++) {
        sources[i] = (me + np - 1 - i) % np, destinations[i] = (me + 1 + i) % np;
        lengths[i] = block, places[i] = i * block;
    }
    MPI_Dist_graph_create_adjacent(W, degree, sources, MPI_UNWEIGHTED, degree, destinations, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &graph);
}
static void close_graph(void) { close_blocks(), MPI_Comm_free(&graph); }

static void fill_blocks(void) { for (int r = 0; r < np; r++) fill(out + r * block, block, mark(me) + r); }
static void fill_v_blocks(void) { for (int r = 0; r < np; r++) fill(out + places[r], lengths[r], mark(me) + r); }
static void check_blocks(int shift) { for (int r = 0; r < np; r++) CHECK(holds(in + r * block, block, mark(r) + shift)); }
static void check_v_blocks(void) { for (int r = 0; r < np; r++) CHECK(holds(in + places[r], lengths[r], mark(r))); }
static void check_own_blocks(void) { for (int r = 0; r < np; r++) CHECK(holds(in + own_places[r], lengths[me], mark(r) + me)); }

static void barrier(void) { COLLECTIVE(Barrier, Ibarrier, W); }

static void bcast(void) {
    if (me == root()) fill(in, count, mark(me));
    COLLECTIVE(Bcast, Ibcast, in, count, MPI_DOUBLE, root(), W);
    CHECK(holds(in, count, mark(root())));
}
static void gather(void) {
    fill(out, block, mark(me));
    COLLECTIVE(Gather, Igather, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, root(), W);
    if (me == root()) check_blocks(0);
}
static void gatherv(void) {
    fill(out, lengths[me], mark(me));
    COLLECTIVE(Gatherv, Igatherv, out, lengths[me], MPI_DOUBLE, in, lengths, places, MPI_DOUBLE, root(), W);
    if (me == root()) check_v_blocks();
}
static void scatter(void) {
    if (me == root()) fill_blocks();
    COLLECTIVE(Scatter, Iscatter, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, root(), W);
    CHECK(holds(in, block, mark(root()) + me));
}
static void scatterv(void) {
    if (me == root()) fill_v_blocks();
    COLLECTIVE(Scatterv, Iscatterv, out, lengths, places, MPI_DOUBLE, in, lengths[me], MPI_DOUBLE, root(), W);
    CHECK(holds(in, lengths[me], mark(root()) + me));
}
static void allgather(void) {
    fill(out, block, mark(me));
    COLLECTIVE(Allgather, Iallgather, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, W);
    check_blocks(0);
}
static void allgatherv(void) {
    fill(out, lengths[me], mark(me));
    COLLECTIVE(Allgatherv, Iallgatherv, out, lengths[me], MPI_DOUBLE, in, lengths, places, MPI_DOUBLE, W);
    check_v_blocks();
}
static void alltoall(void) {
    fill_blocks();
    COLLECTIVE(Alltoall, Ialltoall, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, W);
    check_blocks(me);
}
static void alltoallv(void) {
    fill_v_blocks();
    COLLECTIVE(Alltoallv, Ialltoallv, out, lengths, places, MPI_DOUBLE, in, own_lengths, own_places, MPI_DOUBLE, W);
    check_own_blocks();
}
static void alltoallw(void) {
    fill_v_blocks();
    COLLECTIVE(Alltoallw, Ialltoallw, out, lengths, byte_places, all_doubles, in, own_lengths, own_byte_places, all_doubles, W);
    check_own_blocks();
}
static void reduce(void) {
    fill(out, count, mark(me));
    COLLECTIVE(Reduce, Ireduce, out, in, count, MPI_DOUBLE, MPI_SUM, root(), W);
    CHECK(me != root() || holds_sum(in, count, marks_below(np), np));
}
static void allreduce(void) {
    fill(out, count, mark(me));
    COLLECTIVE(Allreduce, Iallreduce, out, in, count, MPI_DOUBLE, MPI_SUM, own_comm());
    CHECK(holds_sum(in, count, marks_below(np), np));
}
static void reduce_scatter(void) {
    fill_v_blocks();
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, out, in, lengths, MPI_DOUBLE, MPI_SUM, W);
    CHECK(holds_sum(in, lengths[me], marks_below(np) + np * me, np));
}
static void reduce_scatter_block(void) {
    fill_blocks();
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, out, in, block, MPI_DOUBLE, MPI_SUM, W);
    CHECK(holds_sum(in, block, marks_below(np) + np * me, np));
}
static void scan(void) {
    fill(out, count, mark(me));
    COLLECTIVE(Scan, Iscan, out, in, count, MPI_DOUBLE, MPI_SUM, W);
    CHECK(holds_sum(in, count, marks_below(me + 1), me + 1));
}
static void exscan(void) {
    fill(out, count, mark(me));
    COLLECTIVE(Exscan, Iexscan, out, in, count, MPI_DOUBLE, MPI_SUM, W);
    CHECK(!me || holds_sum(in, count, marks_below(me), me));
}

static void fill_neighbours(void) { for (int i = 0; i < degree; i++) fill(out + i * block, block, mark(me) + i); }
static void check_neighbours(int step) {
    for (int i = 0; i < degree; i++) CHECK(holds(in + i * block, block, mark(sources[i]) + i * step));
}
static void neighbor_allgather(void) {
    fill(out, block, mark(me));
    COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, graph);
    check_neighbours(0);
}
static void neighbor_allgatherv(void) {
    fill(out, block, mark(me));
    COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, out, block, MPI_DOUBLE, in, lengths, places, MPI_DOUBLE, graph);
    check_neighbours(0);
}
static void neighbor_alltoall(void) {
    fill_neighbours();
    COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, out, block, MPI_DOUBLE, in, block, MPI_DOUBLE, graph);
    check_neighbours(1);
}
static void neighbor_alltoallv(void) {
    fill_neighbours();
    COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, out, lengths, places, MPI_DOUBLE, in, lengths, places, MPI_DOUBLE, graph);
    check_neighbours(1);
}
static void neighbor_alltoallw(void) {
    static MPI_Aint at[MOST_NEIGHBOURS];
    for (int i = 0; stamp == 1 && i < degree; i++) at[i] = 8 * places[i];
    fill_neighbours();
    COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, out, lengths, at, all_doubles, in, lengths, at, all_doubles, graph);
    check_neighbours(1);
}

static void add_collectives(void) {
#define NAMED_RUN(run) {#run, run}
    static const struct { const char *name; void (*run)(void); } all[] = {
        NAMED_RUN(barrier), NAMED_RUN(bcast), NAMED_RUN(gather), NAMED_RUN(gatherv), NAMED_RUN(scatter),
        NAMED_RUN(scatterv), NAMED_RUN(allgather), NAMED_RUN(allgatherv), NAMED_RUN(alltoall), NAMED_RUN(alltoallv),
        NAMED_RUN(alltoallw), NAMED_RUN(reduce), NAMED_RUN(allreduce), NAMED_RUN(reduce_scatter),
        NAMED_RUN(reduce_scatter_block), NAMED_RUN(scan), NAMED_RUN(exscan), NAMED_RUN(neighbor_allgather),
        NAMED_RUN(neighbor_allgatherv), NAMED_RUN(neighbor_alltoall), NAMED_RUN(neighbor_alltoallv),
        NAMED_RUN(neighbor_alltoallw),
    };
    static const char *forms[] = {"coll/%s", "coll/i%s", "coll/%s_init"};
    for (int i = 0; i < LENGTH(all); i++)
        for (int form = BLOCKING; form <= PERSISTENT; form++) {
            struct spec spec = {all[i].run, open_blocks, close_blocks, form};
            if (!strncmp(all[i].name, "neighbor", 8)) spec.open = open_graph, spec.close = close_graph;
            add(spec, all[i].run == barrier ? NO_SIZE : THREE_SIZES, forms[form], all[i].name);
        }
    add((struct spec){bcast}, SIZES(512), "coll/bcast");
    also_cold("coll/bcast:512"), also_cold("coll/allreduce:8"), also_cold("coll/iallreduce:8");
    also_cold("coll/alltoallv:8192");
}
