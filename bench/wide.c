/* The wide benchmark. `wide FAMILY/NAME:SIZE...` prints "CASE microseconds-per-operation" on rank 0, or "CASE absent" if
 * this MPI lacks the calls. `wide --list` prints every case with its traits. The number of ranks must be even.
 *
 * A figure is the median of BATCHES batches of about BATCH_MS (in the environment; 1 by default). After `--cold` it is
 * the mean of the case's first COLD_CALLS calls instead. A case that hangs ends the job with SIGALRM.
 * -DUNTUNED builds the cases of wide/untuned.h in place of the others. */
#define _GNU_SOURCE
#include <pthread.h>

#include "wide/case.h"

#ifdef UNTUNED
#include "wide/untuned.h"
#else
#include "wide/p2p.h"
#include "wide/datatypes.h"
#include "wide/collectives.h"
#include "wide/one_sided.h"
#include "wide/threads.h"
#include "wide/objects.h"
#include "wide/files.h"
#endif

enum { BATCHES = 3, COLD_CALLS = 200, CASE_LIMIT_S = 4 };
/* Threads that share a core take turns, so their batches are this many times as long. */
enum { THREADED_BATCH = 4 };
/* A case whose one call takes longer than this many batches is timed only once. */
enum { SLOW_CALL = 10 };

static const struct spec *current;
static long batch_calls;
static pthread_barrier_t batch_edge;
static char *buffers[THREADS][2];

static void take_buffers(int index) {
    thread = index;
    out = (double *)buffers[index][0], in = (double *)buffers[index][1];
}

static void run_batch(void) {
    for (long i = 0; i < batch_calls; i++) stamp++, current->run();
}

/* Each thread but the first, for the length of one case. A batch of no calls ends it. */
static void *run_thread(void *index) {
    take_buffers((long)index);
    while (pthread_barrier_wait(&batch_edge), batch_calls) run_batch(), pthread_barrier_wait(&batch_edge);
    return 0;
}

/* The slowest rank's seconds for so many calls. */
static double timed(long calls) {
    batch_calls = calls;
    MPI_Barrier(W);
    double start = MPI_Wtime(), seconds;
    if (current->traits & THREADED) pthread_barrier_wait(&batch_edge);
    run_batch();
    if (current->traits & THREADED) pthread_barrier_wait(&batch_edge);
    start = MPI_Wtime() - start;
    MPI_Allreduce(&start, &seconds, 1, MPI_DOUBLE, MPI_MAX, W);
    return seconds;
}

static void check_every_element(void) { thorough = 1, timed(1), thorough = 0; }

static double time_cold(void) {
    double seconds = timed(COLD_CALLS) / COLD_CALLS;
    check_every_element();
    return seconds;
}

static double time_warm(void) {
    double batch = 1e-3 * (getenv("BATCH_MS") ? atof(getenv("BATCH_MS")) : 1), seconds[BATCHES], took;
    if (current->traits & THREADED) batch *= THREADED_BATCH;
    check_every_element();
    long calls = 1;
    while ((took = timed(calls)) < batch / 4) calls *= 4;
    if (calls == 1 && took > SLOW_CALL * batch) {
        double again = timed(1);
        return again < took ? again : took;
    }
    /* One stall must not leave the batches too short, so each batch sizes the next. */
    for (int b = 0; b < BATCHES; b++) {
        calls = calls * batch / took + 1;
        seconds[b] = (took = timed(calls)) / calls;
    }
    return median(seconds, BATCHES);
}

static double measure(double (*time_calls)(void)) {
    pthread_t others[THREADS];
    int threads = current->traits & THREADED ? THREADS : 1;
    alarm(CASE_LIMIT_S + (getenv("BATCH_MS") ? atof(getenv("BATCH_MS")) / 20 : 0));
    size = current->size, count = size / sizeof(double), variant = current->variant, stamp = 0, operations = 1;
    if (current->open) current->open();
    for (long i = 1; i < threads; i++) pthread_create(others + i, 0, run_thread, (void *)i);
    double seconds = time_calls() / operations / threads;
    batch_calls = 0;
    if (threads > 1) pthread_barrier_wait(&batch_edge);
    for (int i = 1; i < threads; i++) pthread_join(others[i], 0);
    if (current->close) current->close();
    MPI_Barrier(W);
    alarm(0);
    return seconds;
}

static const struct spec *find(const char *name) {
    for (int i = 0; i < case_count; i++)
        if (!strcmp(cases[i].name, name)) return cases + i;
    return 0;
}

int main(int argc, char **argv) {
#ifdef UNTUNED
    add_untuned();
#else
    add_p2p(), add_datatypes(), add_collectives(), add_one_sided(), add_threads(), add_objects(), add_files();
#endif
    if (argc == 2 && !strcmp(argv[1], "--list")) {
        for (const struct spec *c = cases; c < cases + case_count; c++)
            printf("%s%s%s%s\n", c->name, c->traits & MULTIPLE ? " multiple" : "",
                   c->traits & ONE_NODE ? " one-node" : "", c->traits & COLD ? " cold" : "");
        return 0;
    }
    int is_cold = argc > 1 && !strcmp(argv[1], "--cold"), level = MPI_THREAD_SINGLE, given;
    for (int i = 1 + is_cold; i < argc; i++)
        if (find(argv[i]) && find(argv[i])->traits & MULTIPLE) level = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &given);
    MPI_Comm_rank(W, &me), MPI_Comm_size(W, &np);
    CHECK(np % 2 == 0 && given >= level);
    partner = me ^ 1, leads = me < partner, comm = W;
    for (int i = 0; i < (level == MPI_THREAD_MULTIPLE ? THREADS : 1); i++)
        buffers[i][0] = touched(ROOM), buffers[i][1] = touched(ROOM);
    take_buffers(0);
    pthread_barrier_init(&batch_edge, 0, THREADS);

    for (int i = 1 + is_cold; i < argc; i++) {
        double seconds = 0;
        if ((current = find(argv[i]))) do {
            await_placement();
            seconds = measure(is_cold ? time_cold : time_warm);
        } while (!is_cold && !is_placed());
        if (me) continue;
        current ? printf("%s %.5f\n", argv[i], 1e6 * seconds) : printf("%s absent\n", argv[i]);
        fflush(stdout);
    }
    alarm(CASE_LIMIT_S);
    return MPI_Finalize();
}
