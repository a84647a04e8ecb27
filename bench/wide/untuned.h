/* Twenty cases that nothing is tuned for, to show whether the other cases' results hold for the library as a whole. */

enum { STEPS = 8 };

static MPI_Comm made;
static MPI_Datatype type;
static MPI_Op op;
static MPI_Win window;
static long *cells;

static void free_comm(void) { MPI_Comm_free(&made); }
static void free_type(void) { MPI_Type_free(&type); }
static int before(void) { return (me + np - 1) % np; }
static int after(void) { return (me + 1) % np; }

/* A sweep: each rank passes pieces on down a line. */
static void wavefront(void) {
    for (int i = 0; i < STEPS; i++) {
        fill(in, count, me ? -1 : mark(0) + i);
        MPI_Recv(in, count, MPI_DOUBLE, me ? me - 1 : MPI_PROC_NULL, i, W, IGNORE);
        CHECK(holds(in, count, mark(0) + i));
        MPI_Send(in, count, MPI_DOUBLE, me + 1 < np ? me + 1 : MPI_PROC_NULL, i, W);
    }
}

/* A sparse exchange that ends by consensus: synchronous sends, probes and a nonblocking barrier. */
static void consensus(void) {
    MPI_Request send, barrier = MPI_REQUEST_NULL;
    int received = 0, done = 0, flag, tag = stamp & 1;
    fill(out, count, mark(me)), MPI_Issend(out, count, MPI_DOUBLE, after(), tag, W, &send);
    while (!done) {
        MPI_Iprobe(MPI_ANY_SOURCE, tag, W, &flag, IGNORE);
        if (flag) MPI_Recv(in, count, MPI_DOUBLE, MPI_ANY_SOURCE, tag, W, IGNORE), received++;
        if (barrier != MPI_REQUEST_NULL) MPI_Test(&barrier, &done, IGNORE);
        else if (MPI_Test(&send, &flag, IGNORE), flag) MPI_Ibarrier(W, &barrier);
    }
    CHECK(received == 1 && holds(in, count, mark(before())));
}

/* A count, and then a message of that length, which changes at each call. */
static void migrate(void) {
    int sending = 1 + stamp * 37 % count, coming;
    MPI_Sendrecv(&sending, 1, MPI_INT, after(), 0, &coming, 1, MPI_INT, before(), 0, W, IGNORE);
    fill(out, sending, mark(me));
    MPI_Sendrecv(out, sending, MPI_DOUBLE, after(), 1, in, coming, MPI_DOUBLE, before(), 1, W, IGNORE);
    CHECK(holds(in, coming, mark(before())));
}

static void freed_send(void) {
    MPI_Request request;
    double *slot = out + stamp % 4 * count;
    fill(slot, count, mark(me));
    MPI_Isend(slot, count, MPI_DOUBLE, partner, 0, W, &request), MPI_Request_free(&request);
    MPI_Recv(in, count, MPI_DOUBLE, partner, 0, W, IGNORE);
    CHECK(holds(in, count, mark(partner)));
}

static void cancelled_receive(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Irecv(in, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 99, W, &request), MPI_Cancel(&request), MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

/* A square matrix of the case's order, sent by rows and received by columns. */
static void open_columns(void) {
    MPI_Datatype column;
    MPI_Type_vector(size, 1, size, MPI_DOUBLE, &column), MPI_Type_create_resized(column, 0, 8, &type);
    MPI_Type_free(&column), MPI_Type_commit(&type);
}
static void transpose(void) {
    out[1] = mark(me);
    MPI_Sendrecv(out, size * size, MPI_DOUBLE, partner, 0, in, size, type, partner, 0, W, IGNORE);
    CHECK(in[size] == mark(partner));
}

static void packed_record(void) {
    char record[512], arrived[512];
    int position = 0, number = stamp, length;
    fill(out, 20, mark(me));
    MPI_Pack(&number, 1, MPI_INT, record, sizeof record, &position, W);
    MPI_Pack(out, 20, MPI_DOUBLE, record, sizeof record, &position, W);
    MPI_Sendrecv(record, length = position, MPI_PACKED, partner, 0, arrived, sizeof arrived, MPI_PACKED, partner, 0, W, IGNORE);
    position = 0, MPI_Unpack(arrived, length, &position, &number, 1, MPI_INT, W);
    MPI_Unpack(arrived, length, &position, in, 20, MPI_DOUBLE, W);
    CHECK(number == stamp && holds(in, 20, mark(partner)));
}

static void open_intercomm(void) {
    MPI_Comm half;
    MPI_Comm_split(W, me % 2, me, &half), MPI_Intercomm_create(half, 0, W, !(me % 2), 7, &made), MPI_Comm_free(&half);
}
static void intercomm_allreduce(void) {
    long own = stamp, theirs;
    MPI_Allreduce(&own, &theirs, 1, MPI_LONG, MPI_SUM, made);
    CHECK(theirs == stamp * (np / 2));
}

static void max_location(void) {
    struct { double value; int rank; } own = {me == stamp % np, me}, best;
    MPI_Allreduce(&own, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, W);
    CHECK(best.rank == stamp % np);
}

static void add_up(void *from, void *to, int *length, MPI_Datatype *unused) {
    for (int i = 0; i < *length; i++) ((double *)to)[i] += ((double *)from)[i];
}
static void open_op(void) { MPI_Op_create(add_up, 1, &op); }
static void close_op(void) { MPI_Op_free(&op); }
static void user_reduction(void) {
    fill(in, count, mark(me));
    if (!thorough) memset(in + 1, 0, size - 16);
    MPI_Allreduce(MPI_IN_PLACE, in, count, MPI_DOUBLE, op, W);
    CHECK(holds_sum(in, count, marks_below(np), np));
}

static void alltoall_in_place(void) {
    for (int r = 0; r < np; r++) fill(in + r * count, count, mark(me) + r);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DOUBLE, in, count, MPI_DOUBLE, W);
    for (int r = 0; r < np; r++) CHECK(holds(in + r * count, count, mark(r) + me));
}

static void overlapping_reductions(void) {
    MPI_Request requests[STEPS];
    for (int i = 0; i < STEPS; i++)
        out[i] = mark(me) + i, MPI_Iallreduce(out + i, in + i, 1, MPI_DOUBLE, MPI_MAX, W, requests + i);
    MPI_Waitall(STEPS, requests, IGNORE_ALL);
    for (int i = 0; i < STEPS; i++) CHECK(in[i] == mark(np - 1) + i);
}

/* An iteration of conjugate gradients: a halo and two dot products. */
static void krylov_step(void) {
    MPI_Request requests[2];
    fill(out, count, mark(me));
    MPI_Irecv(in, count, MPI_DOUBLE, before(), 0, W, requests), MPI_Isend(out, count, MPI_DOUBLE, after(), 0, W, requests + 1);
    MPI_Waitall(2, requests, IGNORE_ALL);
    for (int i = 0; i < 2; i++) {
        double sum = in[0];
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, W);
        CHECK(sum == marks_below(np));
    }
}

/* Reversed ranks, in a communicator of pairs. */
static void open_rows(void) { MPI_Comm_split(W, me / 2, -me, &made); }
static void panel_broadcast(void) {
    int root = stamp % 2, owner = (me | 1) - root;
    if (me == owner) fill(in, count, mark(me));
    MPI_Bcast(in, count, MPI_DOUBLE, root, made);
    CHECK(holds(in, count, mark(owner)));
}

static void open_strided(void) { MPI_Type_vector(count, 1, 3, MPI_DOUBLE, &type), MPI_Type_commit(&type); }
static void strided_broadcast(void) {
    if (me == stamp % np) in[0] = in[3 * count - 3] = mark(me);
    MPI_Bcast(in, 1, type, stamp % np, W);
    CHECK(in[0] == mark(stamp % np) && in[3 * count - 3] == in[0]);
}

static void bitwise_flags(void) {
    unsigned char *own = (void *)out, *all = (void *)in;
    own[0] = own[size - 1] = me == stamp % np ? stamp : 0;
    MPI_Allreduce(own, all, size, MPI_UNSIGNED_CHAR, MPI_BOR, W);
    CHECK(all[0] == (unsigned char)stamp && all[size - 1] == all[0]);
}

static void open_cells(void) {
    MPI_Alloc_mem(ROOM / 16, MPI_INFO_NULL, &cells), memset(cells, 0, ROOM / 16);
    MPI_Win_create(cells, ROOM / 16, sizeof *cells, MPI_INFO_NULL, W, &window), MPI_Win_lock_all(0, window);
}
static void close_cells(void) { MPI_Win_unlock_all(window), MPI_Win_free(&window), MPI_Free_mem(cells); }

/* All ranks draw tasks from rank 0's counter. */
static void task_counter(void) {
    long one = 1, task;
    MPI_Fetch_and_op(&one, &task, MPI_LONG, 0, 0, MPI_SUM, window), MPI_Win_flush_local(0, window);
    CHECK(task >= stamp - 1);
}

/* Scattered updates of every rank, and one read of the last of them. */
static void scattered_updates(void) {
    long value = stamp, seen, place = 0;
    for (int i = 0; i < 4 * STEPS; i++)
        MPI_Accumulate(&value, 1, MPI_LONG, i % np, place = i * 613 % 4096, 1, MPI_LONG, MPI_MAX, window);
    MPI_Fetch_and_op(0, &seen, MPI_LONG, (4 * STEPS - 1) % np, place, MPI_NO_OP, window), MPI_Win_flush_all(window);
    CHECK(seen >= stamp);
}

/* A put, and then a message that says so. */
static void notified_put(void) {
    long slot = stamp % 2 * count;
    fill(out, count, mark(me));
    MPI_Put(out, count, MPI_DOUBLE, after(), slot, count, MPI_DOUBLE, window), MPI_Win_flush(after(), window);
    MPI_Sendrecv(0, 0, MPI_BYTE, after(), 0, 0, 0, MPI_BYTE, before(), 0, W, IGNORE), MPI_Win_sync(window);
    CHECK(holds((double *)cells + slot, count, mark(before())));
    MPI_Sendrecv(0, 0, MPI_BYTE, before(), 1, 0, 0, MPI_BYTE, after(), 1, W, IGNORE);
}

/* A patch of a matrix, as Global Arrays fetches it. */
static void open_patch(void) {
    open_cells();
    for (int i = 0; i < ROOM / 16 / 8; i++) cells[i] = me + i;
    MPI_Type_vector(size, size, 128, MPI_LONG, &type), MPI_Type_commit(&type), MPI_Win_sync(window), MPI_Barrier(W);
}
static void close_patch(void) { close_cells(), free_type(); }
static void get_patch(void) {
    long *patch = (long *)in, corner = stamp % 64;
    MPI_Get(patch, size * size, MPI_LONG, after(), corner, 1, type, window), MPI_Win_flush_local(after(), window);
    CHECK(patch[0] == after() + corner && patch[size * size - 1] == patch[0] + 129 * (size - 1));
}

static void add_untuned(void) {
    add((struct spec){wavefront}, SIZES(1200), "p2p/wavefront");
    add((struct spec){consensus}, SIZES(200), "p2p/consensus");
    add((struct spec){migrate}, SIZES(40000), "p2p/migrate");
    add((struct spec){freed_send}, SIZES(320), "p2p/freed-send");
    add((struct spec){cancelled_receive}, NO_SIZE, "p2p/cancel");
    add((struct spec){transpose, open_columns, free_type}, SIZES(100), "p2p/transpose");
    add((struct spec){packed_record}, NO_SIZE, "p2p/packed-record");
    add((struct spec){intercomm_allreduce, open_intercomm, free_comm}, NO_SIZE, "coll/intercomm-allreduce");
    add((struct spec){max_location}, NO_SIZE, "coll/maxloc");
    add((struct spec){user_reduction, open_op, close_op}, SIZES(2400), "coll/user-reduction");
    add((struct spec){alltoall_in_place}, SIZES(3000), "coll/alltoall-in-place");
    add((struct spec){overlapping_reductions}, NO_SIZE, "coll/overlapping-reductions");
    add((struct spec){krylov_step}, SIZES(4000), "coll/krylov-step");
    add((struct spec){panel_broadcast, open_rows, free_comm}, SIZES(200000), "coll/panel-broadcast");
    add((struct spec){strided_broadcast, open_strided, free_type}, SIZES(24000), "coll/strided-broadcast");
    add((struct spec){bitwise_flags}, SIZES(50001), "coll/bitwise-flags");
    add((struct spec){task_counter, open_cells, close_cells}, NO_SIZE, "rma/task-counter");
    add((struct spec){scattered_updates, open_cells, close_cells}, NO_SIZE, "rma/scattered-updates");
    add((struct spec){notified_put, open_cells, close_cells}, SIZES(30000), "rma/notified-put");
    add((struct spec){get_patch, open_patch, close_patch}, SIZES(40), "rma/get-patch");
}
