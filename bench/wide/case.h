/* What a case of the wide benchmark is, and what it may use. */
#include <stdarg.h>

#include "../placement.h"

#define IGNORE MPI_STATUS_IGNORE
#define IGNORE_ALL MPI_STATUSES_IGNORE
#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))
/* Open MPI 5 has partitioned calls and persistent collectives, but reports MPI 3.1. */
#define HAS_MPI_4 (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)

/* `out` and `in` each have ROOM bytes. */
enum { ROOM = 4 << 20, THREADS = 2, MOST_CASES = 1024 };
enum { SHORT = 8, MEDIUM = 8192, LONG = 1 << 20 };

enum trait {
    MULTIPLE = 1, /* it needs MPI_THREAD_MULTIPLE */
    THREADED = 2, /* THREADS threads of each rank run it at once */
    ONE_NODE = 4, /* it needs shared memory */
    COLD = 8,     /* it is in the sample that is also timed at a job's start */
};

static struct spec {
    /* One call, and what comes before the first and after the last. */
    void (*run)(void), (*open)(void), (*close)(void);
    int variant, traits;
    long size;
    char name[56];
} cases[MOST_CASES];
static int case_count;

/* The case's size, which is bytes unless it says otherwise; that as doubles; and its variant. */
static long size;
static int count, variant;
/* How many operations one call counts as. A case may set it in `open`. */
static double operations;
/* Ranks work in pairs, in which the lower one leads. */
static int partner, leads;
/* Whether this call writes and checks every element, and not only the first and the last. */
static int thorough;
static MPI_Comm comm;
/* The thread's number, and how many calls of this case it has begun. */
static _Thread_local int thread;
static _Thread_local long stamp;
static _Thread_local double *out, *in;

#define SIZES(...) (const long[]){__VA_ARGS__, -1}
#define THREE_SIZES SIZES(SHORT, MEDIUM, LONG)
#define NO_SIZE SIZES(0)

/* Adds a case for each of `sizes`. */
static void add(struct spec spec, const long *sizes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(spec.name, sizeof spec.name, format, arguments);
    va_end(arguments);
    for (; (spec.size = *sizes) >= 0; sizes++) {
        if (spec.size) snprintf(spec.name + length, sizeof spec.name - length, ":%ld", spec.size);
        if (case_count == MOST_CASES) abort();
        cases[case_count++] = spec;
    }
}

/* Adds a case to the cold sample, if this MPI has it. */
static inline void also_cold(const char *name) {
    for (int i = 0; i < case_count; i++)
        if (!strcmp(cases[i].name, name)) cases[i].traits |= COLD;
}

/* A number that differs for each rank and call. */
static inline double mark(int rank) { return (double)stamp * np + rank; }

/* Element i becomes `first` + i. */
static inline void fill(double *items, long length, double first) {
    items[0] = first, items[length - 1] = first + length - 1;
    if (thorough) for (long i = 0; i < length; i++) items[i] = first + i;
}

/* Whether element i is `first` + i * `step`, as in the sum of `step` filled arrays. */
static inline int holds_sum(const double *items, long length, double first, double step) {
    if (thorough) for (long i = 0; i < length; i++) if (items[i] != first + i * step) return 0;
    return items[0] == first && items[length - 1] == first + (length - 1) * step;
}

static inline int holds(const double *items, long length, double first) { return holds_sum(items, length, first, 1); }

/* The sum of the marks of the first `ranks` ranks. */
static inline double marks_below(int ranks) { return ranks * mark(0) + ranks * (ranks - 1) / 2; }
