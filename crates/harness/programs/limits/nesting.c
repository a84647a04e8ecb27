/* Everything that takes a datatype works at the limit of nesting, on a small stack, and one more level is an error.
 * The argument is a file to write. */
#include <pthread.h>

#include "check.h"

enum { LIMIT = 10000, FIELDS = 9, STEP = 128, EXTENT = STEP * (LIMIT + 1), SIZE = 1 + FIELDS * LIMIT };

static char out[2 * EXTENT], in[2 * EXTENT], is_data[EXTENT], packed[2 * SIZE];

/* A struct of `inner` and of characters that are too many to be merged with it, and unevenly spaced. */
static int wrap(MPI_Datatype inner, int level, MPI_Datatype *outer) {
    int lengths[FIELDS + 1] = {1};
    MPI_Aint places[FIELDS + 1] = {0};
    MPI_Datatype types[FIELDS + 1] = {inner};
    for (int i = 1; i <= FIELDS; i++) lengths[i] = 1, places[i] = level * STEP + i * i + 8, types[i] = MPI_CHAR;
    for (int i = 0; level < LIMIT && i <= FIELDS; i++) is_data[places[i]] = 1;
    return MPI_Type_create_struct(FIELDS + 1, lengths, places, types, outer);
}

static char value(int owner, int place) { return (place * 7 + owner) % 100 + 1; }

static void expect(int owner) {
    for (int i = 0; i < EXTENT; i++) CHECK_EQ(in[i], is_data[i] ? value(owner, i) : 0);
    memset(in, 0, sizeof in);
}

static void one_sided(MPI_Datatype type, int other) {
    MPI_Win win;
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(out, 1, type, other, 0, 1, type, win);
    MPI_Win_fence(0, win);
    expect(other);
    MPI_Win_fence(0, win);
    MPI_Accumulate(out, 1, type, other, 0, 1, type, MPI_REPLACE, win);
    MPI_Win_fence(0, win);
    MPI_Get(in + EXTENT, 1, type, other, 0, 1, type, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < EXTENT; i++) CHECK_EQ(in[EXTENT + i], is_data[i] ? value(rank, i) : 0);
    MPI_Win_free(&win);
    expect(other);
}

static void file(MPI_Datatype type, const char *path, const char *representation) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(!MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file));
    CHECK(!MPI_File_set_view(file, rank * EXTENT, MPI_CHAR, type, representation, MPI_INFO_NULL));
    CHECK(!MPI_File_write_at_all(file, 0, out, 1, type, MPI_STATUS_IGNORE));
    CHECK(!MPI_File_read_at(file, 0, in, 1, type, MPI_STATUS_IGNORE));
    expect(rank);
    CHECK(!MPI_File_close(&file));
}

static void *use(void *path) {
    MPI_Datatype type = MPI_CHAR, next, members[FIELDS + 1];
    MPI_Aint places[FIELDS + 1], external = 0;
    MPI_Status status;
    int other = 1 - rank, position = 0, elements, integers[FIELDS + 2];
    for (int level = 0; level < LIMIT; level++, type = next) {
        CHECK(!wrap(type, level, &next));
        if (level) MPI_Type_free(&type);
    }
    CHECK_CLASS(wrap(type, LIMIT, &next), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_dup(type, &next), MPI_ERR_TYPE);
    MPI_Type_commit(&type);
    for (int i = 0; i < EXTENT; i++) out[i] = value(rank, i);

    MPI_Sendrecv(out, 1, type, other, 0, in, 1, type, other, 0, MPI_COMM_WORLD, &status);
    expect(other);
    MPI_Get_elements(&status, type, &elements);
    CHECK_EQ(elements, SIZE);
    MPI_Pack(out, 2, type, packed, sizeof packed, &position, MPI_COMM_WORLD);
    CHECK_EQ(position, 2 * SIZE);
    MPI_Unpack_external("external32", packed, SIZE, &external, in, 1, type);
    expect(rank);
    one_sided(type, other);
    file(type, path, "native");
    file(type, path, "external32");
    CHECK(!MPI_Type_get_contents(type, FIELDS + 2, FIELDS + 1, FIELDS + 1, integers, places, members));
    MPI_Type_free(&type);
    MPI_Type_free(&members[0]);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    check_init_thread(MPI_THREAD_SERIALIZED);
    CHECK(argc == 2 && size == 2);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    CHECK(!pthread_create(&thread, &small, use, argv[1]));
    pthread_join(thread, NULL);
    return check_finalize();
}
