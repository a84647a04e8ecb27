/* Two ranks over a fabric, in microseconds an operation. Every case checks its payload.
 *
 * latency:BYTES   half a round trip
 * stream:BYTES    one of many nonblocking messages in flight: the message rate, or for long ones the bandwidth
 * put:BYTES       a put and its flush; get:BYTES likewise, and puts:BYTES for one of many before a flush
 * fetchop         MPI_Fetch_and_op and its flush
 * late:MICROS     from a send to the end of its receive, which has been waiting about that long
 * late-get:MICROS a get and its flush, from a rank that is in the middle of computing for that long */
#include <time.h>

#include "bench.h"

enum { BATCHES = 5, MOST_IN_FLIGHT = 64, MOST_BYTES_IN_FLIGHT = 64 << 20, LATE_TRIES = 15 };
static const double BATCH_US = 8000;

static size_t bytes;
static int in_flight;
static char *out, *in, stamp;
static MPI_Win win;

/* Both ranks are on one host, so they share this clock. */
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}
static void compute(double micros) { for (double end = now() + micros; now() < end;) {} }

static void latency(void) {
    out[0] = out[bytes - 1] = ++stamp;
    if (me == 0) MPI_Send(out, bytes, MPI_BYTE, 1, 0, W);
    MPI_Recv(in, bytes, MPI_BYTE, 1 - me, 0, W, MPI_STATUS_IGNORE);
    if (me == 1) MPI_Send(out, bytes, MPI_BYTE, 0, 0, W);
    CHECK(in[0] == stamp && in[bytes - 1] == stamp);
}

static void stream(void) {
    MPI_Request requests[MOST_IN_FLIGHT];
    out[0] = out[in_flight * bytes - 1] = ++stamp;
    for (int i = 0; i < in_flight; i++) {
        if (me) MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, 0, 1, W, requests + i);
        else MPI_Isend(out + i * bytes, bytes, MPI_BYTE, 1, 1, W, requests + i);
    }
    MPI_Waitall(in_flight, requests, MPI_STATUSES_IGNORE);
    if (me) MPI_Send(0, 0, MPI_BYTE, 0, 2, W);
    else MPI_Recv(0, 0, MPI_BYTE, 1, 2, W, MPI_STATUS_IGNORE);
    CHECK(!me || (in[0] == stamp && in[in_flight * bytes - 1] == stamp));
}

/* Rank 1 only waits in these, and `measure` checks its window afterwards. */
static void put(void) {
    out[0] = out[in_flight * bytes - 1] = ++stamp;
    if (me) return;
    for (int i = 0; i < in_flight; i++) MPI_Put(out + i * bytes, bytes, MPI_BYTE, 1, i * bytes, bytes, MPI_BYTE, win);
    MPI_Win_flush(1, win);
}
static void get(void) {
    if (me) return;
    out[0] = out[bytes - 1] = 0;
    MPI_Get(out, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, win), MPI_Win_flush(1, win);
    CHECK(out[0] == 1 && out[bytes - 1] == 1);
}
static void fetchop(void) {
    long one = 1, before, *expected = (long *)out;
    if (me) return;
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 1, 0, MPI_SUM, win), MPI_Win_flush(1, win);
    CHECK(before == (*expected)++);
}

/* Rank 0's time for `count` runs, which both ranks get. */
static double batch(void (*run)(void), long count) {
    MPI_Barrier(W);
    double took = now();
    for (long i = 0; i < count; i++) run();
    took = now() - took;
    MPI_Bcast(&took, 1, MPI_DOUBLE, 0, W);
    return took;
}
static double each(void (*run)(void)) {
    double took[BATCHES];
    long count = 1;
    batch(run, 1);
    while (batch(run, count) < BATCH_US) count *= 2;
    for (int i = 0; i < BATCHES; i++) took[i] = batch(run, count) / count;
    return median(took, BATCHES);
}

/* The waits vary, so that no timer keeps in step with them. */
static double late(double micros) {
    double delays[LATE_TRIES], sent;
    for (int i = 0; i < LATE_TRIES; i++) {
        MPI_Barrier(W);
        if (me) compute(micros * (0.5 + drand48())), sent = now(), MPI_Send(&sent, 1, MPI_DOUBLE, 0, 3, W);
        else MPI_Recv(&sent, 1, MPI_DOUBLE, 1, 3, W, MPI_STATUS_IGNORE);
        delays[i] = now() - sent;
    }
    return median(delays, LATE_TRIES);
}
static double late_get(double micros) {
    double took[LATE_TRIES];
    for (int i = 0; i < LATE_TRIES; i++) {
        MPI_Barrier(W);
        compute(me ? micros : micros * (0.25 + drand48() / 2));
        took[i] = now(), get(), took[i] = now() - took[i];
    }
    return median(took, LATE_TRIES);
}

static double one_sided(const char *name, long number) {
    int is_put = !strncmp(name, "put", 3);
    double figure = 0;
    MPI_Win_create(in, in_flight * bytes, 1, MPI_INFO_NULL, W, &win), MPI_Win_lock_all(0, win);
    if (is_put) figure = each(put) / in_flight;
    else if (!strcmp(name, "get")) figure = each(get);
    else if (!strcmp(name, "fetchop")) figure = each(fetchop);
    else if (!strcmp(name, "late-get")) figure = late_get(number);
    else CHECK(!"there is no such case");
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
    CHECK(!me || !is_put || (in[0] == stamp && in[in_flight * bytes - 1] == stamp));
    return figure;
}

static double measure(const char *name, long number) {
    bytes = number > 0 && strncmp(name, "late-", 5) && strcmp(name, "late") ? number : 8;
    in_flight = strcmp(name, "stream") && strcmp(name, "puts") ? 1 : MOST_IN_FLIGHT;
    while (in_flight > 1 && in_flight * bytes > MOST_BYTES_IN_FLIGHT) in_flight /= 2;
    out = touched(in_flight * bytes), in = touched(in_flight * bytes);
    double figure = !strcmp(name, "latency") ? each(latency) / 2
                  : !strcmp(name, "stream")  ? each(stream) / in_flight
                  : !strcmp(name, "late")    ? late(number)
                                             : one_sided(name, number);
    free(out), free(in);
    return figure;
}

int main(int argc, char **argv) { return run_cases(argc, argv, measure); }
