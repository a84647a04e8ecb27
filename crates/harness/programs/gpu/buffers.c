/* `buffers CHAPTER...`: calls on GPU buffers, and which ways they take. Chapters that count the driver's calls need a
 * stand-in. The random program covers the calls more widely. */
#include <unistd.h>

#include "check.h"
#include "gpu.h"

#include <mpi-ext.h>

#define W MPI_COMM_WORLD
enum { LONG = 1 << 18 };

static int next, previous;
static int host[4 * LONG];

static int *filled(enum memory kind, int count, int first) {
    int *buffer = gpu_allocate(kind, count * sizeof(int));
    for (int i = 0; i < count; i++) host[i] = first + i;
    return gpu_copy(buffer, host, count * sizeof(int)), buffer;
}

static int *fetched(const int *buffer, int count) { return gpu_copy(host, buffer, count * sizeof(int)), host; }

static void expect(const int *buffer, int count, int first, int step) {
    fetched(buffer, count);
    for (int i = 0; i < count; i++) CHECK_EQ(host[i], first + i * step);
}

static void shift(enum memory from, enum memory to, int count, int key) {
    int *out = filled(from, count, key + rank), *in = filled(to, count, -1);
    MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, W, MPI_STATUS_IGNORE);
    expect(in, count, key + previous, 1);
    gpu_free(to, in, count * sizeof(int)), gpu_free(from, out, count * sizeof(int));
}

/* Every pair of kinds, at lengths of each protocol. */
static void kinds(void) {
    for (int from = 0; from < MEMORIES; from++)
        for (int to = 0; to < MEMORIES; to++)
            for (int count = 2; count < 2 * LONG; count *= 53) shift(from, to, count, count + from + 10 * to);
}

/* A long message passes the host in a few chunks, through buffers that are pinned once. */
static void pipeline(void) {
    shift(POOL, POOL, 4 * LONG, 1);
    long pins = gpu_counted("pins"), copies = gpu_counted("copies");
    for (int i = 0; i < 3; i++) shift(POOL, POOL, 4 * LONG, i);
    CHECK(gpu_counted("pins") - pins <= 2 && gpu_counted("pins") <= 4);
    CHECK_EQ(gpu_counted("copies") - copies, 3 * 2 * 4);
}

/* An allocation is opened once, and again when its address has been freed and reused. */
static void ipc(void) {
    int *in = filled(DEVICE, LONG, -1), *first = 0;
    for (int round = 0; round < 3; round++) {
        int *out = filled(DEVICE, LONG, 100 * round + rank);
        CHECK(!first || out == first);
        for (int skip = 0; skip < 3; skip++) {
            MPI_Sendrecv(out + skip, LONG - skip, MPI_INT, next, 0, in, LONG, MPI_INT, previous, 0, W, MPI_STATUS_IGNORE);
            expect(in, LONG - skip, 100 * round + previous + skip, 1);
        }
        CHECK(gpu_counted("opens") == round + 1 && gpu_counted("closes") == round);
        gpu_free(DEVICE, first = out, 0);
    }
    CHECK(gpu_counted("host_bytes") < 1000);
}

static long driver_calls(void) { return gpu_counted("copies") + gpu_counted("row_copies") + gpu_counted("kernels"); }

/* Two of every four, on both sides. The first message also pays for the library's check of the device. */
static void strided(void) {
    MPI_Datatype type;
    MPI_Type_vector(LONG / 4, 2, 4, MPI_INT, &type), MPI_Type_commit(&type);
    for (int round = 0; round < 2; round++) {
        int *out = filled(DEVICE, LONG, rank), *in = filled(DEVICE, LONG, -LONG);
        long before = driver_calls();
        MPI_Sendrecv(out, 1, type, next, 0, in, 1, type, previous, 0, W, MPI_STATUS_IGNORE);
        CHECK(!round || driver_calls() - before <= 16);
        fetched(in, LONG);
        for (int i = 0; i < LONG; i++) CHECK_EQ(host[i], i + (i % 4 < 2 ? previous : -LONG));
    }
    MPI_Type_free(&type);
}

static void sum_on(enum memory kind) {
    int *in = filled(kind, size * LONG / 2, rank), *out = filled(kind, LONG, 0), ranks = size * (size - 1) / 2;
    MPI_Request request;
    MPI_Allreduce(in, out, LONG - 1, MPI_INT, MPI_SUM, W), expect(out, LONG - 1, ranks, size);
    MPI_Iallreduce(MPI_IN_PLACE, out, LONG - 1, MPI_INT, MPI_SUM, W, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(out, LONG - 1, size * ranks, size * size);
    MPI_Reduce(in, rank == 1 ? out : 0, LONG, MPI_INT, MPI_MAX, 1, W);
    if (rank == 1) expect(out, LONG, size - 1, 1);
    MPI_Reduce_scatter_block(in, out, LONG / 2, MPI_INT, MPI_MIN, W), expect(out, LONG / 2, rank * LONG / 2, 1);
    MPI_Reduce_local(in, out, LONG / 2, MPI_INT, MPI_SUM), expect(out, LONG / 2, rank * LONG / 2 + rank, 2);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, in, LONG / 2, MPI_INT, MPI_MAX, W);
    expect(in, LONG / 2, rank * LONG / 2 + size - 1, 1);
}

static void reductions(void) {
    sum_on(DEVICE), sum_on(rank ? DEVICE : HOST), sum_on(rank % MEMORIES + 1);
    int *in = filled(DEVICE, LONG, rank), *out = filled(DEVICE, LONG, 0);
    MPI_Scan(in, out, LONG, MPI_INT, MPI_SUM, W), expect(out, LONG, rank * (rank + 1) / 2, rank + 1);
}

static void reductions_stay_on_devices(void) {
    long before = gpu_counted("kernels");
    sum_on(DEVICE);
    CHECK(gpu_counted("kernels") - before >= 5 * (size - 1) && gpu_counted("host_bytes") < LONG / 4);
}

/* The kernel gives the host's bits for every operation and type that it takes. */
static void operations(void) {
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    struct { MPI_Datatype type; int ops; } types[] = {
        {MPI_INT8_T, 10}, {MPI_UINT8_T, 10}, {MPI_SHORT, 10}, {MPI_UINT16_T, 10}, {MPI_INT, 10}, {MPI_UNSIGNED, 10}, {MPI_LONG, 10},
        {MPI_UINT64_T, 10}, {MPI_FLOAT, 4}, {MPI_DOUBLE, 4}, {MPI_C_FLOAT_COMPLEX, 2}, {MPI_C_DOUBLE_COMPLEX, 2}};
    enum { COUNT = 256, FIRST = 0x3f812345 };
    for (size_t t = 0; t < sizeof types / sizeof *types; t++)
        for (int op = 0, width; op < types[t].ops; op++) {
            int *a = filled(DEVICE, COUNT, FIRST), *b = filled(DEVICE, COUNT, FIRST + 999);
            int *host_a = filled(HOST, COUNT, FIRST), *host_b = filled(HOST, COUNT, FIRST + 999);
            MPI_Type_size(types[t].type, &width);
            MPI_Reduce_local(a, b, 4 * COUNT / width, types[t].type, ops[op]);
            MPI_Reduce_local(host_a, host_b, 4 * COUNT / width, types[t].type, ops[op]);
            CHECK(!memcmp(fetched(b, COUNT), host_b, 4 * COUNT));
        }
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type) {
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

/* Calls whose work is done by code that can use only host memory. */
static void staged(void) {
    int *a = filled(DEVICE, 100, 7), *b = filled(DEVICE, 100, 0), *packed = filled(DEVICE, 100, 0);
    MPI_Aint position = 0;
    MPI_Op op;
    MPI_File file;
    MPI_Op_create(add_ints, 1, &op), MPI_Reduce_local(a, b, 100, MPI_INT, op), expect(b, 100, 7, 2), MPI_Op_free(&op);
    MPI_Pack_external("external32", a, 100, MPI_INT, packed, 400, &position);
    CHECK_EQ(fetched(packed, 1)[0], 7 << 24);
    position = 0, MPI_Unpack_external("external32", packed, 400, &position, b, 100, MPI_INT), expect(b, 100, 7, 1);
    CHECK(!MPI_File_open(W, "gpu.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    CHECK(!MPI_File_set_view(file, 400 * rank, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    CHECK(!MPI_File_write_at_all(file, 0, a, 100, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(!MPI_File_read_at(file, 1, packed, 99, MPI_INT, MPI_STATUS_IGNORE) && !MPI_File_close(&file));
    expect(packed, 99, 8, 1);
}

/* The target makes no call, so the progress thread, which has no context of its own, does its part. */
static void progress(void) {
    int *exposed = filled(POOL, LONG, 0), *own = filled(DEVICE, LONG, 5), *flag = filled(DEVICE, 1, -1);
    MPI_Win window;
    MPI_Win_create(exposed, LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, W, &window);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Accumulate(own + 1, LONG - 1, MPI_INT, 1, 1, LONG - 1, MPI_INT, MPI_SUM, window), MPI_Win_flush(1, window);
        MPI_Fetch_and_op(own, flag, MPI_INT, 1, 0, MPI_SUM, window), MPI_Win_unlock(1, window);
        expect(flag, 1, 0, 0);
    } else if (rank == 1) {
        while (fetched(exposed, 1)[0] == 0) usleep(1000);
        expect(exposed, LONG, 5, 2);
    }
    MPI_Win_free(&window);
}

/* Buffers on two devices, neither of which need be current. The third device is never touched. */
static void devices(void) {
    int *first = filled(DEVICE, LONG, rank);
    gpu_use(0);
    int *second = filled(DEVICE, LONG, 0), *third = filled(POOL, LONG, 0);
    gpu_use(1);
    MPI_Sendrecv(first, LONG, MPI_INT, next, 0, second, LONG, MPI_INT, previous, 0, W, MPI_STATUS_IGNORE);
    MPI_Sendrecv(second, LONG, MPI_INT, 0, 0, first, LONG, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Allreduce(first, third, LONG, MPI_INT, MPI_MAX, W);
    CHECK_EQ(gpu_current(), 1 % gpu_count);
    expect(first, LONG, previous, 1), expect(third, LONG, size - 1, 1);
    CHECK(gpu_counted("contexts_on_2") <= 0);
#ifdef HIP
    CHECK_EQ(GPU_FUNCTION(hipGetLastError)(), hipSuccess);
#endif
}

#ifndef HIP
/* As cudaDeviceReset does. It must be the first chapter. */
static void reset(void) {
    shift(DEVICE, DEVICE, LONG, 1), MPI_Barrier(W);
    GPU(cuDevicePrimaryCtxRelease, 1 % gpu_count);
    gpu_use(1), shift(DEVICE, DEVICE, LONG, 2), shift(POOL, DEVICE, LONG, 3);
}
#endif

static int has_kind(MPI_Info info, const char *kind) {
    char kinds[256];
    int found;
    MPI_Info_get(info, "mpi_memory_alloc_kinds", sizeof kinds - 1, kinds, &found), MPI_Info_free(&info);
    return found && strstr(kinds, kind);
}

static void queries(void) {
    MPI_Info info;
    int by_type;
    MPI_Comm_get_info(W, &info);
#ifdef HIP
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_HIP, &by_type);
    CHECK(MPIX_Query_hip_support() && MPIX_Query_rocm_support() && MPIX_ROCM_AWARE_SUPPORT && has_kind(info, "rocm:device"));
#else
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &by_type);
    CHECK(MPIX_Query_cuda_support() && MPIX_CUDA_AWARE_SUPPORT && has_kind(info, "cuda:device"));
#endif
    CHECK(by_type && !MPIX_Query_ze_support());
}

static long queries_for_a_message(MPI_Comm comm) {
    long before = gpu_counted("queries");
    MPI_Sendrecv_replace(host, 1, MPI_INT, next, 0, previous, 0, comm, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, host, 1, MPI_INT, MPI_MAX, comm);
    return gpu_counted("queries") - before;
}

static void asserted(void) {
    MPI_Comm promised;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_assert_memory_alloc_kinds", "system");
    MPI_Comm_dup_with_info(W, info, &promised), MPI_Info_free(&info);
    CHECK(queries_for_a_message(promised) == 0 && queries_for_a_message(W) > 0);
    MPI_Comm_free(&promised);
}

static void never_asks(void) { CHECK_EQ(queries_for_a_message(W), 0); }

static void refused(void) {
    CHECK(!MPIX_Query_cuda_support() && !MPIX_Query_hip_support());
    shift(PINNED, MANAGED, 10, 0), shift(DEVICE, HOST, 10, 0);
}

int main(int argc, char **argv) {
#define CHAPTER(run) {#run, run}
    const struct { const char *name; void (*run)(void); } chapters[] = {
        CHAPTER(kinds), CHAPTER(pipeline), CHAPTER(ipc), CHAPTER(strided), CHAPTER(reductions), CHAPTER(reductions_stay_on_devices),
        CHAPTER(operations), CHAPTER(staged), CHAPTER(progress), CHAPTER(devices), CHAPTER(queries), CHAPTER(asserted),
        CHAPTER(never_asks), CHAPTER(refused),
#ifndef HIP
        CHAPTER(reset),
#endif
    };
    check_init();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    /* The short paths are warm, and have seen no driver. */
    for (int i = 0; i < 10; i++) MPI_Sendrecv_replace(host, 1, MPI_INT, next, 0, previous, 0, W, MPI_STATUS_IGNORE);
    gpu_start(1);
    int *first = filled(DEVICE, 1, rank);
    if (strcmp(argv[1], "never_asks") && strcmp(argv[1], "refused")) {
        MPI_Send(first, 1, MPI_INT, next, 0, W), MPI_Recv(first, 1, MPI_INT, previous, 0, W, MPI_STATUS_IGNORE);
        expect(first, 1, previous, 0);
    }
    for (int i = 1; i < argc; i++) {
        size_t c = 0;
        while (strcmp(chapters[c].name, argv[i])) CHECK(++c < sizeof chapters / sizeof *chapters);
        chapters[c].run(), MPI_Barrier(W);
    }
    return check_finalize();
}
