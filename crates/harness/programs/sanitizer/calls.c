/* Makes each kind of call twice on two ranks: with rank 1's memory poisoned just past the bytes that the call moves,
 * which must draw no report, and with the last of them poisoned too, which must. The memory is really there, so the
 * sanitizer can go on after a report. It writes the file `data`. */
#include "check.h"

#include <sanitizer/asan_interface.h>
#include <stdatomic.h>

#define WORLD MPI_COMM_WORLD
#define SPARE 64

static atomic_int reports;
static void count_report(const char *text) { reports++; }
const char *__asan_default_options(void) { return "halt_on_error=0:suppress_equal_pcs=0:symbolize=0:log_path=reports"; }

/* Each call moves `n` doubles to or from `tested`. Those at `other` are always good. */
static double *tested, *other;
static int n;
static MPI_File file;

static void send_from(void *data, int to) { MPI_Send(data, n, MPI_DOUBLE, to, 0, WORLD); }

static void receive(void) {
    /* The count allows more than comes, and more than there is. */
    if (rank) MPI_Recv(tested, n + SPARE, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    else send_from(other, 1);
}

static void send(void) {
    if (rank) send_from(tested, 0);
    else MPI_Recv(other, n, MPI_DOUBLE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void receive_posted_early(void) {
    MPI_Request request;
    MPI_Recv_init(tested, n, MPI_DOUBLE, 1 - rank, 0, WORLD, &request);
    MPI_Start(&request);
    MPI_Barrier(WORLD);
    send_from(other, 1 - rank);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static void receive_unexpected(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Isend(other, n, MPI_DOUBLE, 1 - rank, 0, WORLD, &request);
    MPI_Mprobe(1 - rank, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(tested, n, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void from_itself(void) {
    MPI_Sendrecv(other, n, MPI_DOUBLE, rank, 0, tested, n, MPI_DOUBLE, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Every other double, ending with the last. The gaps are poisoned. */
static void with_gaps(void) {
    MPI_Datatype type;
    int count = (n + 1) / 2, first = 1 - n % 2;
    MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    for (int i = first + 1; i < n; i += 2) ASAN_POISON_MEMORY_REGION(tested + i, sizeof(double));
    MPI_Sendrecv(other, count, MPI_DOUBLE, 1 - rank, 0, tested + first, 1, type, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
}

static void broadcast(void) { MPI_Bcast(tested, n, MPI_DOUBLE, 0, WORLD); }
static void reduce_into(void) { MPI_Allreduce(other, tested, n, MPI_DOUBLE, MPI_SUM, WORLD); }
static void reduce_from(void) { MPI_Reduce(tested, other, n, MPI_DOUBLE, MPI_SUM, 0, WORLD); }
static void reduce_locally(void) { MPI_Reduce_local(other, tested, n, MPI_DOUBLE, MPI_SUM); }
static void gather(void) { MPI_Allgather(other, n, MPI_FLOAT, tested, n, MPI_FLOAT, WORLD); }

static void exchange(void) {
    MPI_Request request;
    MPI_Ialltoall(other, n, MPI_FLOAT, tested, n, MPI_FLOAT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void pack(void) {
    int position = 0;
    MPI_Pack(other, n, MPI_DOUBLE, tested, (n + SPARE) * sizeof(double), &position, WORLD);
}

static MPI_Win open_window(double *memory) {
    MPI_Win window;
    void *allocated;
    MPI_Aint bytes = (n + SPARE) * sizeof(double);
    if (memory) MPI_Win_create(memory, bytes, sizeof(double), MPI_INFO_NULL, WORLD, &window);
    else MPI_Win_allocate(bytes, sizeof(double), MPI_INFO_NULL, WORLD, &allocated, &window);
    MPI_Win_fence(0, window);
    return window;
}

static void close_window(MPI_Win window) {
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void get(void) {
    MPI_Win window = open_window(NULL);
    MPI_Get(tested, n, MPI_DOUBLE, 1 - rank, 0, n, MPI_DOUBLE, window);
    close_window(window);
}

static void fetch_and_add(void) {
    MPI_Win window = open_window(NULL);
    MPI_Fetch_and_op(other, tested + n - 1, MPI_INT64_T, 1 - rank, 0, MPI_SUM, window);
    close_window(window);
}

static void put_into(void) {
    MPI_Win window = open_window(tested);
    MPI_Put(other, n, MPI_DOUBLE, 1 - rank, 0, n, MPI_DOUBLE, window);
    close_window(window);
}

static void accumulate_into(void) {
    MPI_Win window = open_window(tested);
    MPI_Accumulate(other, n, MPI_DOUBLE, 1 - rank, 0, n, MPI_DOUBLE, MPI_SUM, window);
    close_window(window);
}

static void write_file(void) { MPI_File_write_at_all(file, 0, tested, n, MPI_DOUBLE, MPI_STATUS_IGNORE); }

/* The file ends before the count does. */
static void read_file(void) {
    MPI_File_set_size(file, n * sizeof(double));
    MPI_File_read_at(file, 0, tested, n + SPARE, MPI_DOUBLE, MPI_STATUS_IGNORE);
}

static void try(void (*call)(void), const char *name) {
    for (int is_bad = 0; is_bad < 2; is_bad++) {
        tested = calloc(n + SPARE, sizeof(double)), other = calloc(n, sizeof(double));
        if (rank) ASAN_POISON_MEMORY_REGION(tested + n - is_bad, (SPARE + is_bad) * sizeof(double));
        reports = 0;
        MPI_Barrier(WORLD);
        call();
        MPI_Barrier(WORLD);
        if ((reports > 0) != (rank && is_bad)) FAIL("%s of %d doubles drew %d reports", name, n, reports);
        free(tested), free(other);
    }
}

#define TRY(call) try(call, #call)

int main(void) {
    static const int COUNTS[] = {1, 4, 300, 5000, 200000};
    check_init();
    __asan_set_error_report_callback(count_report);
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++) {
        n = COUNTS[i];
        TRY(receive), TRY(send), TRY(receive_posted_early), TRY(receive_unexpected), TRY(from_itself), TRY(with_gaps);
        TRY(broadcast), TRY(reduce_into), TRY(reduce_from), TRY(reduce_locally), TRY(gather), TRY(exchange), TRY(pack);
        TRY(get), TRY(fetch_and_add), TRY(put_into), TRY(accumulate_into), TRY(write_file), TRY(read_file);
    }
    MPI_File_close(&file);
    return check_finalize();
}
