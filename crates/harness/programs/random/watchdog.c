/* A child process of each rank, which reports a hang and stops the rank on request.
 *
 * It is not a thread or a signal handler, because the library judges deadlocks differently in a process that has those.
 */
#include "random.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ACTIVITY_SIZE = 160 };

/* What the rank shares with its watchdog. */
static struct {
    atomic_long progress;
    atomic_flag is_writing;
    int rank, size;
    long step;
    char latest[ACTIVITY_SIZE];
} *state;

struct stop {
    int delay_us, length_us;
};

static _Thread_local char activity[ACTIVITY_SIZE];
static int requests[2] = {-1, -1};
static pid_t watchdog;

void set_position(int world_rank, int world_size, long step) {
    state->rank = world_rank, state->size = world_size, state->step = step;
}

void doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
    state->progress++;
    if (atomic_flag_test_and_set(&state->is_writing)) return;
    memcpy(state->latest, activity, sizeof activity);
    atomic_flag_clear(&state->is_writing);
}

const char *current_activity(void) { return activity; }

void report_failure(const char *what) {
    dprintf(2,
            "random: FAILED on rank %d in step %ld of seed %ld: %s\n"
            "random: to repeat it, with the same settings: mpirun -n %d %s --seed %ld --first %ld --steps %ld "
            "--chapters %s --max-bytes %ld --threads %ld --pauses %ld --in-turn %ld\n",
            state->rank, state->step, options.seed, what, state->size, options.program, options.seed, options.first,
            state->step - options.first + 1, options.chapters, options.max_bytes, options.threads, options.pauses,
            options.in_turn);
}

static _Noreturn void watch(pid_t rank) {
    /* The launcher must see the rank's other descriptors close when the rank ends. */
    dup2(requests[0], 0);
    close(1);
    closefrom(3);
    for (long seen = -1, idle_seconds = 0; idle_seconds < options.watchdog;) {
        struct stop stop;
        if (poll(&(struct pollfd){.fd = 0, .events = POLLIN}, 1, 1000) == 0) {
            idle_seconds = state->progress == seen ? idle_seconds + 1 : 0;
            seen = state->progress;
        } else if (read(0, &stop, sizeof stop) == sizeof stop) {
            usleep(stop.delay_us);
            kill(rank, SIGSTOP);
            usleep(stop.length_us);
            kill(rank, SIGCONT);
        } else {
            _exit(0);
        }
    }
    char what[2 * ACTIVITY_SIZE];
    sprintf(what, "no progress for %ld s, in %.*s", options.watchdog, ACTIVITY_SIZE, state->latest);
    report_failure(what);
    /* The other ranks' watchdogs get time to say where those are. */
    sleep(3);
    kill(rank, SIGKILL);
    _exit(0);
}

void watchdog_start(void) {
    static __typeof__(*state) unshared = {.rank = -1};
    state = &unshared;
    if (!options.watchdog) return;
    void *shared = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || pipe(requests)) fail("cannot prepare the watchdog");
    state = memcpy(shared, state, sizeof *state);
    pid_t rank = getpid();
    if ((watchdog = fork()) < 0) fail("cannot start the watchdog");
    if (!watchdog) prctl(PR_SET_PDEATHSIG, SIGKILL), watch(rank);
    close(requests[0]);
}

void request_stop(int delay_us, int length_us) {
    struct stop stop = {delay_us, length_us};
    if (watchdog && write(requests[1], &stop, sizeof stop) != sizeof stop) fail("the watchdog has gone");
}

void watchdog_end(void) {
    if (!watchdog) return;
    /* One byte is not a whole request, so the watchdog exits once it has served the earlier ones. */
    if (write(requests[1], "", 1) == 1) waitpid(watchdog, NULL, 0);
}
