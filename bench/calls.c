/* The calls of `calls.rs` through the C interface, on two ranks. The figure is microseconds for each operation. */
#include "bench.h"

#include <mpi-ext.h>

enum { BATCHES = 7, PARTITIONS = 4 };
static const double BATCH_SECONDS = 0.012;

static int count, peer;
static double *out, *in;
static MPI_Comm comm;
static MPI_Request requests[2];
static MPI_Datatype type;
static MPI_Win window;

static void latency(double stamp) {
    out[0] = stamp;
    if (me == 0) MPI_Send(out, count, type, peer, 0, comm);
    MPI_Recv(in, count, type, peer, 0, comm, MPI_STATUS_IGNORE);
    if (me == 1) MPI_Send(out, count, type, peer, 0, comm);
    CHECK(in[0] == stamp);
}
static void start_and_wait(MPI_Request *request) { MPI_Start(request), MPI_Wait(request, MPI_STATUS_IGNORE); }
static void persistent(double stamp) {
    out[0] = stamp;
    start_and_wait(requests + me), start_and_wait(requests + 1 - me);
    CHECK(in[0] == stamp);
}
static void partitioned(double stamp) {
    MPI_Start(requests + 1), MPI_Start(requests);
    for (int i = 0; i < PARTITIONS; i++) out[i * count / PARTITIONS] = stamp, MPI_Pready(i, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in[0] == stamp);
}
static void mprobe(double stamp) {
    MPI_Message message;
    out[0] = stamp;
    MPI_Send(out, count, type, 1 - me, 0, W);
    MPI_Mprobe(1 - me, 0, W, &message, MPI_STATUS_IGNORE), MPI_Mrecv(in, count, type, &message, MPI_STATUS_IGNORE);
    CHECK(in[0] == stamp);
}
static void barrier(double stamp) { (void)stamp, MPI_Barrier(W); }
static void allreduce(double stamp) { out[0] = stamp, MPI_Allreduce(out, in, count, type, MPI_SUM, W); CHECK(in[0] == 2 * stamp); }
static void iscan(double stamp) {
    out[0] = stamp, MPI_Iscan(out, in, count, type, MPI_SUM, W, requests), MPI_Wait(requests, MPI_STATUS_IGNORE);
    CHECK(in[0] == (me + 1) * stamp);
}
static void persistent_allreduce(double stamp) { in[0] = stamp, start_and_wait(requests); CHECK(in[0] == 2 * stamp); }
static void neighbours(double stamp) { out[0] = stamp, MPI_Neighbor_alltoall(out, count, type, in, count, type, comm); CHECK(in[0] == stamp); }
static void shared(double stamp) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me, 0, window), in[0] = stamp, MPI_Win_unlock(me, window); }
static void agree(double stamp) { int flag = stamp; MPIX_Comm_agree(W, &flag); CHECK(flag == stamp); }
static void put(double stamp) {
    out[0] = stamp;
    MPI_Win_fence(0, window), MPI_Put(out, count, type, 1 - me, 0, count, type, window), MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

static double timed(void (*run)(double), long repeats) {
    MPI_Barrier(W);
    double took = -MPI_Wtime();
    for (long i = 0; i < repeats; i++) run(i & 255);
    took += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, W);
    return took;
}

static double microseconds(void (*run)(double)) {
    double times[BATCHES];
    long repeats = 1;
    for (timed(run, 1); timed(run, repeats) < BATCH_SECONDS;) repeats *= 2;
    for (int i = 0; i < BATCHES; i++) times[i] = timed(run, repeats);
    return 1e6 * median(times, BATCHES) / repeats;
}

static double measure(const char *name, long bytes) {
#define IS(text) !strcmp(name, text)
    int other = 1 - me;
    count = bytes > 8 ? bytes / 8 : 1, type = MPI_DOUBLE, comm = W, peer = other;
    out = (double *)touched(32 * count), in = (double *)touched(32 * count);
    if (IS("intercomm")) MPI_Intercomm_create(MPI_COMM_SELF, 0, W, other, 0, &comm), peer = 0;
    if (IS("column")) MPI_Type_vector(count, 1, 4, MPI_DOUBLE, &type), MPI_Type_commit(&type), count = 1;
    if (IS("latency") || IS("intercomm") || IS("column")) return microseconds(latency) / 2;
    if (IS("persistent")) {
        MPI_Send_init(out, count, type, other, 0, W, requests), MPI_Recv_init(in, count, type, other, 0, W, requests + 1);
        return microseconds(persistent) / 2;
    }
    if (IS("partitioned")) {
        MPI_Psend_init(out, PARTITIONS, count / PARTITIONS, type, other, 0, W, MPI_INFO_NULL, requests);
        MPI_Precv_init(in, PARTITIONS, count / PARTITIONS, type, other, 0, W, MPI_INFO_NULL, requests + 1);
        return microseconds(partitioned);
    }
    if (IS("persistent-allreduce")) {
        MPI_Allreduce_init(MPI_IN_PLACE, in, count, type, MPI_SUM, W, MPI_INFO_NULL, requests);
        return microseconds(persistent_allreduce);
    }
    if (IS("neighbours")) {
        MPI_Dist_graph_create_adjacent(W, 1, &other, MPI_UNWEIGHTED, 1, &other, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
        return microseconds(neighbours);
    }
    if (IS("shared")) return MPI_Win_allocate_shared(8 * count, 8, MPI_INFO_NULL, W, &in, &window), microseconds(shared);
    if (IS("put")) return MPI_Win_allocate(8 * count, 8, MPI_INFO_NULL, W, &in, &window), microseconds(put);
    CHECK(IS("mprobe") || IS("barrier") || IS("allreduce") || IS("iscan") || IS("agree"));
    return microseconds(IS("mprobe") ? mprobe : IS("barrier") ? barrier : IS("allreduce") ? allreduce : IS("iscan") ? iscan : agree);
}

int main(int argc, char **argv) { return run_cases(argc, argv, measure); }
