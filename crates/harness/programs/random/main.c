/* The options of the random program, and its loop over steps. */
#include "random.h"

#include <stdarg.h>
#include <unistd.h>

static const char USAGE[] =
    "options:\n"
    "  --seed N         what decides every choice (1)\n"
    "  --steps N        how many steps to run (100)\n"
    "  --first N        the number of the first; a step does not depend on earlier ones (0)\n"
    "  --chapters LIST  only these chapters, or after ^ all but these\n"
    "  --in-turn 0|1    whether the steps go through the chapters in order, so that a short run has all (0)\n"
    "  --max-bytes N    the longest message (1048576)\n"
    "  --threads N      the most threads that a rank runs steps in; above 1 needs MPI_THREAD_MULTIPLE (1)\n"
    "  --pauses 0|1     whether ranks compute, sleep and are stopped (1)\n"
    "  --watchdog N     the seconds without progress that count as a hang; 0 for no watchdog and no stops (120)\n"
    "  --folder DIR     where to make files (.)\n";

struct options options = {
    .chapters = "^", .folder = ".", .seed = 1, .steps = 100, .max_bytes = 1 << 20, .threads = 1, .watchdog = 120, .pauses = 1};

void fail(const char *format, ...) {
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(what, 256, format, arguments);
    va_end(arguments);
    sprintf(what + (length < 256 ? length : 255), ", in %s", current_activity());
    report_failure(what);
    _exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) fputs("random: the program itself is out of memory\n", stderr), _exit(1);
    return memory;
}

static bool set_option(const char *name, const char *value) {
    const struct {
        const char *name;
        long *value, least;
    } numbers[] = {{"--seed", &options.seed, 0},       {"--steps", &options.steps, 1},
                   {"--first", &options.first, 0},     {"--max-bytes", &options.max_bytes, 8},
                   {"--threads", &options.threads, 1}, {"--watchdog", &options.watchdog, 0},
                   {"--pauses", &options.pauses, 0},   {"--in-turn", &options.in_turn, 0}};
    if (!strcmp(name, "--chapters")) return check_chapter_names(options.chapters = value), true;
    if (!strcmp(name, "--folder")) return options.folder = value, true;
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        if (strcmp(name, numbers[i].name)) continue;
        char *end;
        *numbers[i].value = strtol(value, &end, 10);
        return *value && !*end && *numbers[i].value >= numbers[i].least;
    }
    return false;
}

static void run_steps(int rank, int size) {
    /* Some of a communicator's state is set up only after many calls, so these two last for the whole run. */
    MPI_Comm lasting[2] = {MPI_COMM_WORLD};
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &lasting[1]);
    for (long number = options.first; number < options.first + options.steps; number++) {
        set_position(rank, size, number);
        uint64_t seed = mix(options.seed, number);
        struct step step = step_on(lasting[seed % 4 == 0], seed, 0);
        run_step(&step, number);
    }
    MPI_Comm_free(&lasting[1]);
}

int main(int argc, char **argv) {
    options.program = argv[0];
    for (int i = 1; i < argc; i += 2)
        if (!argv[i + 1] || !set_option(argv[i], argv[i + 1])) return fprintf(stderr, "bad %s; %s", argv[i], USAGE), 2;
    watchdog_start();

    int level = options.threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided, rank, size;
    doing("MPI_Init_thread");
    MPI_Init_thread(NULL, NULL, level, &provided);
    EXPECT(provided >= level, true);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    set_position(rank, size, options.first);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
#ifdef MPI_BUFFER_AUTOMATIC
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
#else
    MPI_Buffer_attach(allocate(1, 1 << 28), 1 << 28);
#endif

    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    bool is_child = parent != MPI_COMM_NULL;
    is_child ? run_as_child(parent) : run_steps(rank, size);

    doing("MPI_Finalize");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    watchdog_end();
    if (rank == 0 && !is_child) puts("passed");
    return 0;
}
