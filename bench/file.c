/* `file write:BYTES...` prints "write:BYTES microseconds" on rank 0: the time to create a file in this folder,
 * write a block-distributed 3-D array of BYTES in all with one collective call, and close the file.
 * The most processes go to the fastest dimension, so that even two ranks interleave in every row.
 * The quickest of three counts, since a virtual machine's first touch of a page may cost far more than the write.
 * The whole file is read back with plain system calls, so a fast wrong answer fails. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define W MPI_COMM_WORLD
#define CHECK(c) do { if (!(c)) { fprintf(stderr, "wrong result: %s\n", #c); MPI_Abort(W, 3); } } while (0)

static int me, np;

/* Every element of the array holds its own index. */
static void verify(const char *path, long elements) {
    static double chunk[1 << 16];
    int file = open(path, O_RDONLY);
    long seen = 0;
    for (ssize_t got; (got = read(file, chunk, sizeof chunk)) > 0;)
        for (size_t i = 0; i < got / sizeof(double); i++, seen++) CHECK(chunk[i] == seen);
    CHECK(seen == elements);
    close(file);
}

static double write_array(const char *path, long bytes) {
    int edge = 1, grid[3] = {0}, sizes[3], own[3], starts[3];
    while ((edge + 1L) * (edge + 1) * (edge + 1) * (long)sizeof(double) <= bytes) edge++;
    MPI_Dims_create(np, 3, grid);
    for (int d = 2, rest = me; d >= 0; rest /= grid[2 - d], d--) {
        int parts = grid[2 - d], part = rest % parts;
        sizes[d] = edge, starts[d] = edge * part / parts, own[d] = edge * (part + 1) / parts - starts[d];
    }
    long count = (long)own[0] * own[1] * own[2];
    double *block = malloc(count * sizeof *block), *next = block;
    for (long z = starts[0]; z < starts[0] + own[0]; z++)
        for (long y = starts[1]; y < starts[1] + own[1]; y++)
            for (long x = starts[2]; x < starts[2] + own[2]; x++) *next++ = (z * edge + y) * edge + x;
    MPI_Datatype view;
    MPI_Type_create_subarray(3, sizes, own, starts, MPI_ORDER_C, MPI_DOUBLE, &view), MPI_Type_commit(&view);

    MPI_File file;
    MPI_Barrier(W);
    double start = MPI_Wtime();
    MPI_File_open(W, path, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_DOUBLE, view, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, block, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Barrier(W);
    double seconds = MPI_Wtime() - start;

    if (!me) verify(path, (long)edge * edge * edge), unlink(path);
    MPI_Type_free(&view), free(block);
    return seconds;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(W, &me), MPI_Comm_size(W, &np);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    char path[64];
    snprintf(path, sizeof path, "bench-%d.array", getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, W);
    for (int i = 1; i < argc; i++) {
        CHECK(strchr(argv[i], ':'));
        double seconds = 0;
        for (int turn = 0; turn < 3; turn++) {
            double took = write_array(path, atol(strchr(argv[i], ':') + 1));
            if (!turn || took < seconds) seconds = took;
        }
        if (!me) printf("%s %.4f\n", argv[i], 1e6 * seconds), fflush(stdout);
    }
    return MPI_Finalize();
}
