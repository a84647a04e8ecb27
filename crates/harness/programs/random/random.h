/* A seeded random MPI program that checks every byte. main.c lists its options.
 *
 * A run is a series of steps, each from one chapter of the standard. All ranks of a step draw the same plan from the
 * same seed, so each knows what it must receive. A step may run others inside it while its operations are in flight.
 */
#ifndef RANDOM_H
#define RANDOM_H

#define _GNU_SOURCE
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* ---- main.c */

extern struct options {
    const char *program, *chapters, *folder;
    long seed, first, steps, max_bytes, threads, watchdog, pauses, in_turn;
} options;

/* Says what went wrong and how to repeat it, and ends the process. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t count, size_t size);

#define EXPECT(actual, expected) \
    do { \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected); \
        if (actual_ != expected_) fail("%s:%d: %s is %lld, not %lld", __FILE__, __LINE__, #actual, actual_, expected_); \
    } while (0)

/* ---- Random numbers (SplitMix64) */

typedef struct {
    uint64_t state;
} rng;

static inline uint64_t draw(rng *r) {
    uint64_t z = r->state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline int below(rng *r, long bound) { return draw(r) % bound; }
static inline bool one_in(rng *r, int cases) { return below(r, cases) == 0; }
static inline uint64_t mix(uint64_t a, uint64_t b) { return draw(&(rng){draw(&(rng){a}) ^ b}); }

/* Fills `order` with 0 to count - 1, shuffled. */
static inline void shuffle(rng *r, int *order, int count) {
    for (int i = 0; i < count; i++) {
        int j = below(r, i + 1);
        order[i] = i, order[i] = order[j], order[j] = i;
    }
}

/* ---- steps.c */

struct step {
    MPI_Comm comm;
    int rank, size, depth;
    /* Every rank of `comm` must make the same draws from `shared`. Draws from `own` concern this rank alone. */
    rng shared, own;
    /* Other threads are using `comm` too, so only the TAGS tags from `first_tag` may be used, and no collective. */
    bool shares_comm;
    int first_tag;
};

enum { TAGS = 1000 };

struct step step_on(MPI_Comm comm, uint64_t seed, int depth);
/* Runs a step from a random chapter, or with --in-turn from the one that `turn` comes to, if that is not negative. */
void run_step(struct step *, long turn);
/* Runs a step inside `outer`. Ranks that pass MPI_COMM_NULL take no part, but must call it too. */
void run_inner_step(struct step *outer, MPI_Comm comm);
/* Collective. Now and then runs another step, for use while operations are in flight. */
void interleave(struct step *);
/* Local. Now and then computes, sleeps, or has the process stopped. */
void maybe_pause(struct step *);
/* Completes the requests by any of the calls that can. `statuses` may be NULL. */
void complete(struct step *, int count, MPI_Request *, MPI_Status *statuses);
/* Gives the core away between two polls. */
void relax(void);
void check_chapter_names(const char *list);

/* ---- watchdog.c */

void watchdog_start(void);
void watchdog_end(void);
/* Records what this thread is about to do, which counts as progress. */
void doing(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *current_activity(void);
/* Has this process stopped by SIGSTOP after `delay_us`, for `length_us`. It returns at once. */
void request_stop(int delay_us, int length_us);
void set_position(int world_rank, int world_size, long step);
void report_failure(const char *what);

/* ---- datatypes.c */

/* `count` of `type` hold one *unit* of `items` unsigned integers, each `width` bytes long. */
struct layout {
    MPI_Datatype type;
    int count, width, items;
    /* One `type` has `per_type` items, at `offsets`. */
    int per_type;
    MPI_Aint *offsets, lb, extent;
};

MPI_Datatype integer_type(int width);
int random_width(rng *);
/* A number of items, such that `sharers` messages of that length stay within --max-bytes. It may be 0. */
int random_items(rng *, int width, int sharers);
struct layout plain_layout(int width, int items);
struct layout random_layout(rng *, int width, int items);
void layout_free(struct layout *);
/* The bytes that `units` units span, from the start of their buffer. */
size_t layout_span(const struct layout *, int units);

/* ---- buffers.c */

/* Memory that MPI is given, and a model of what it must hold. Chapters read and write only the model. */
struct buffer {
    void *address;
    unsigned char *model;
    size_t size, margin;
    /* NULL if the memory is MPI's own. */
    void *allocation;
};

/* Its model is noise. The memory matches the model only after `buffer_upload`. */
struct buffer buffer_new(rng *, size_t size);
/* The same for host memory that MPI has allocated. */
struct buffer buffer_adopt(rng *, void *address, size_t size);
void buffer_free(struct buffer *);
void buffer_upload(struct buffer *);
/* Compares every byte with the model: also the gaps of datatypes, and a margin on each side. */
void buffer_verify(const struct buffer *, const char *what);
void buffer_verify_range(const struct buffer *, size_t start, size_t size, const char *what);
/* Scatters `units` packed units into `model`, from unit `first`. */
void place(unsigned char *model, const struct layout *, int first, int units, const void *packed);
/* The same for the data that `key` stands for. */
void place_pattern(unsigned char *model, const struct layout *, int first, int units, uint64_t key);
/* The data that `key` stands for. The caller frees it. */
unsigned char *pattern(uint64_t key, size_t size);

/* One unit in a buffer of its own, in a random layout. */
struct message {
    struct layout layout;
    struct buffer buffer;
};

#define DATA(message) (message).buffer.address, (message).layout.count, (message).layout.type

struct message message_new(rng *, struct layout);
/* Writes the data of `key` into the message, to be sent. */
void message_fill(struct message *, uint64_t key);
/* Notes that the message must come to hold the data of `key`. */
void message_expect(struct message *, uint64_t key);
/* Verifies it and frees it. */
void message_finish(struct message *, const char *what);

/* ---- reductions.c */

enum operation { SUM, PROD, BXOR, BAND, BOR, MAX, MIN, PREDEFINED_OPERATIONS, COMPOSE = PREDEFINED_OPERATIONS };

/* The caller frees the handle of COMPOSE, which does not commute. */
MPI_Op operation_handle(enum operation);
/* Sets `right` to `left` combined with `right`. */
void combine(enum operation, int width, size_t items, const void *left, void *right);

/* ---- The chapters */

enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };

/* Calls a collective in one of its three forms. */
#define IN_FORM(form, request, blocking, nonblocking, ...) \
    ((form) == BLOCKING      ? blocking(__VA_ARGS__) \
     : (form) == NONBLOCKING ? nonblocking(__VA_ARGS__, request) \
                             : blocking##_init(__VA_ARGS__, MPI_INFO_NULL, request))

void messages_step(struct step *);
void exchange_step(struct step *);
void persistent_step(struct step *);
void partitioned_step(struct step *);
void packing_step(struct step *);
void collectives_step(struct step *);
void communicators_step(struct step *);
void topologies_step(struct step *);
void windows_step(struct step *);
void files_step(struct step *);
void threads_step(struct step *);
void sessions_step(struct step *);
void ports_step(struct step *);
void spawn_step(struct step *);

/* Sends data across an intercommunicator, and runs a step on its two groups merged. Both sides pass the same seed. */
void use_intercommunicator(MPI_Comm, bool is_second, uint64_t seed, int depth);
void run_as_child(MPI_Comm parent);

#endif
