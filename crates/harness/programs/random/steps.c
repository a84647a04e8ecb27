/* Choosing a step's chapter, and what all chapters do between their calls. */
#include "random.h"

#include <sched.h>
#include <time.h>
#include <unistd.h>

enum { MAX_DEPTH = 3 };

static const struct chapter {
    const char *name;
    void (*run)(struct step *);
    /* How often it is chosen, and the deepest step that it can be. */
    int weight, max_depth;
} CHAPTERS[] = {
    {"messages", messages_step, 16, MAX_DEPTH},
    {"exchange", exchange_step, 4, MAX_DEPTH},
    {"persistent", persistent_step, 4, MAX_DEPTH},
    {"partitioned", partitioned_step, 4, MAX_DEPTH},
    {"packing", packing_step, 2, MAX_DEPTH},
    {"collectives", collectives_step, 20, MAX_DEPTH},
    {"communicators", communicators_step, 8, MAX_DEPTH},
    {"topologies", topologies_step, 4, MAX_DEPTH},
    {"windows", windows_step, 10, MAX_DEPTH},
    {"files", files_step, 4, MAX_DEPTH},
    {"threads", threads_step, 8, 0},
    {"sessions", sessions_step, 2, 0},
    {"ports", ports_step, 1, 0},
    {"spawn", spawn_step, 1, 0},
};

/* How many of the names in a list with commas are `name`, or how many it has if that is NULL. */
static int occurrences(const char *list, const char *name) {
    int found = 0;
    for (list += *list == '^'; *list; list += *list == ',') {
        size_t length = strcspn(list, ",");
        found += !name || (length == strlen(name) && !strncmp(list, name, length));
        list += length;
    }
    return found;
}

void check_chapter_names(const char *list) {
    int known = 0;
    for (int i = 0; i < COUNT_OF(CHAPTERS); i++) known += occurrences(list, CHAPTERS[i].name);
    if (known == occurrences(list, NULL)) return;
    fprintf(stderr, "bad --chapters %s; the chapters are:", list);
    for (int i = 0; i < COUNT_OF(CHAPTERS); i++) fprintf(stderr, " %s", CHAPTERS[i].name);
    fputc('\n', stderr);
    exit(2);
}

static int weight_of(const struct chapter *chapter, int depth) {
    bool is_wanted = (occurrences(options.chapters, chapter->name) > 0) != (*options.chapters == '^');
    bool can_run = depth <= chapter->max_depth && (chapter->run != threads_step || options.threads > 1);
    return is_wanted && can_run ? chapter->weight : 0;
}

struct step step_on(MPI_Comm comm, uint64_t seed, int depth) {
    struct step step = {.comm = comm, .depth = depth, .shared = {seed}};
    MPI_Comm_rank(comm, &step.rank);
    MPI_Comm_size(comm, &step.size);
    step.own.state = mix(seed, step.rank);
    return step;
}

void run_step(struct step *step, long turn) {
    bool is_in_turn = options.in_turn && turn >= 0;
    int weights[COUNT_OF(CHAPTERS)], total = 0, chosen = 0;
    for (int i = 0; i < COUNT_OF(CHAPTERS); i++) {
        int weight = weight_of(&CHAPTERS[i], step->depth);
        total += weights[i] = is_in_turn ? weight > 0 : weight;
    }
    if (!total) return;
    for (int left = is_in_turn ? turn % total : below(&step->shared, total); (left -= weights[chosen]) >= 0;) chosen++;
    const struct chapter *chapter = &CHAPTERS[chosen];
    doing("%s at depth %d", chapter->name, step->depth);
    maybe_pause(step);
    chapter->run(step);
}

void run_inner_step(struct step *outer, MPI_Comm comm) {
    uint64_t seed = draw(&outer->shared);
    if (comm == MPI_COMM_NULL) return;
    struct step inner = step_on(comm, seed, outer->depth + 1);
    run_step(&inner, -1);
}

void interleave(struct step *step) {
    maybe_pause(step);
    if (step->shares_comm || !one_in(&step->shared, 5)) return;
    MPI_Comm copy;
    MPI_Comm_dup(step->comm, &copy);
    run_inner_step(step, copy);
    MPI_Comm_free(&copy);
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void maybe_pause(struct step *step) {
    /* The draws are made even without pauses, so that the option changes nothing else. */
    int kind = below(&step->own, 30 * step->size), delay = below(&step->own, 300), length = below(&step->own, 6000);
    if (!options.pauses) return;
    if (kind < 3) {
        for (long end = microseconds() + delay; microseconds() < end;) continue;
    } else if (kind == 3) {
        usleep(length);
    } else if (kind == 4) {
        request_stop(delay, length);
    }
}

void relax(void) {
    static _Thread_local unsigned polls;
    ++polls % 8 ? sched_yield() : usleep(50);
}

/* Completes at least one request or polls once, and says which were completed. */
static int complete_some(int way, int count, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int done = 1;
    switch (way) {
    case 0: MPI_Waitany(count, requests, indices, statuses); break;
    case 1: MPI_Testany(count, requests, indices, &done, statuses); break;
    case 2: MPI_Waitsome(count, requests, &done, indices, statuses); break;
    default: MPI_Testsome(count, requests, &done, indices, statuses);
    }
    if (done == MPI_UNDEFINED || (way < 2 && done && *indices == MPI_UNDEFINED)) return MPI_UNDEFINED;
    if (!done) relax();
    return done;
}

void complete(struct step *step, int count, MPI_Request *requests, MPI_Status *wanted) {
    if (!count) return;
    MPI_Status statuses[count], some[count];
    int way = below(&step->own, 10), indices[count], flag = 0;
    memset(statuses, 0, sizeof statuses);
    if (way < 4) {
        for (int done; (done = complete_some(way, count, requests, indices, some)) != MPI_UNDEFINED;)
            for (int i = 0; i < done; i++) statuses[indices[i]] = some[i];
    } else if (way == 4) {
        while (MPI_Testall(count, requests, &flag, statuses), !flag) relax();
    } else if (way < 7) {
        shuffle(&step->own, indices, count);
        for (int i = 0; i < count; i++) {
            MPI_Request *request = &requests[indices[i]];
            while (way == 6 && (MPI_Request_get_status(*request, &flag, MPI_STATUS_IGNORE), !flag)) relax();
            MPI_Wait(request, &statuses[indices[i]]);
        }
    } else {
        MPI_Waitall(count, requests, statuses);
    }
    if (wanted) memcpy(wanted, statuses, sizeof statuses);
}
