/* Files: the ranks write interleaved blocks in any way, and each reads another's back in any other. */
#include "random.h"

#include <limits.h>
#include <stdatomic.h>
#include <unistd.h>

enum way { AT, POINTER, STARTED, AT_ALL, POINTER_ALL, STARTED_ALL, SPLIT, ORDERED, WAYS };

/* After `header` bytes, the file has `rows` rows. Each row has a block of `block` items from each rank. */
struct shape {
    int header, rows, block, width;
    uint64_t key;
};

static void view_blocks_of(struct step *step, MPI_File file, const struct shape *shape, int owner) {
    MPI_Datatype item = integer_type(shape->width), block, row;
    MPI_Aint block_size = (MPI_Aint)shape->block * shape->width;
    MPI_Type_contiguous(shape->block, item, &block);
    MPI_Type_create_resized(block, 0, block_size * step->size, &row);
    MPI_Type_commit(&row);
    MPI_File_set_view(file, shape->header + owner * block_size, item, row, "native", MPI_INFO_NULL);
    MPI_Type_free(&row), MPI_Type_free(&block);
}

/* Writes this rank's blocks, or reads those of `owner`. */
static void transfer(struct step *step, MPI_File file, const struct shape *shape, int owner, bool writes) {
    /* The shared pointer goes through the ranks in order, which fits the shape only if it has one row. */
    enum way way = below(&step->shared, shape->rows == 1 ? WAYS : ORDERED);
    if (way == ORDERED) {
        MPI_Datatype item = integer_type(shape->width);
        MPI_File_set_view(file, shape->header, item, item, "native", MPI_INFO_NULL);
        owner = step->rank;
    } else {
        view_blocks_of(step, file, shape, owner);
    }
    int items = shape->rows * shape->block, moved;
    struct message data = message_new(&step->own, random_layout(&step->own, shape->width, items));
    (writes ? message_fill : message_expect)(&data, mix(shape->key, owner));
    MPI_Request request;
    MPI_Status status;
    doing("%s %d rows of %d bytes in way %d", writes ? "writing" : "reading", shape->rows, shape->block * shape->width, way);
#define CALL(prefix, suffix, ...) \
    (writes ? MPI_File_##prefix##write##suffix(file, __VA_ARGS__) : MPI_File_##prefix##read##suffix(file, __VA_ARGS__))
    switch (way) {
    case AT: CALL(, _at, 0, DATA(data), &status); break;
    case POINTER: CALL(, , DATA(data), &status); break;
    case STARTED: CALL(i, _at, 0, DATA(data), &request); break;
    case AT_ALL: CALL(, _at_all, 0, DATA(data), &status); break;
    case POINTER_ALL: CALL(, _all, DATA(data), &status); break;
    case STARTED_ALL: CALL(i, _all, DATA(data), &request); break;
    case SPLIT: CALL(, _all_begin, DATA(data)); break;
    default: CALL(, _ordered, DATA(data), &status);
    }
    interleave(step);
    if (way == SPLIT) CALL(, _all_end, data.buffer.address, &status);
    if (way == STARTED || way == STARTED_ALL) complete(step, 1, &request, &status);
    MPI_Get_count(&status, integer_type(shape->width), &moved);
    EXPECT(moved, items);
    message_finish(&data, writes ? "data for a file" : "data from a file");
}

/* Reads all blocks with no view, since writes and reads that misplace data alike would agree. */
static void check_whole(struct step *step, MPI_File file, const struct shape *shape) {
    size_t block_size = (size_t)shape->block * shape->width;
    struct message all = message_new(&step->own, plain_layout(1, block_size * shape->rows * step->size));
    for (int owner = 0; owner < step->size; owner++) {
        unsigned char *data = pattern(mix(shape->key, owner), block_size * shape->rows);
        for (int row = 0; row < shape->rows; row++)
            memcpy(all.buffer.model + (row * step->size + owner) * block_size, data + row * block_size, block_size);
        free(data);
    }
    MPI_Offset size;
    MPI_File_get_size(file, &size);
    EXPECT(size, shape->header + all.buffer.size);
    MPI_File_read_at(file, shape->header, DATA(all), MPI_STATUS_IGNORE);
    message_finish(&all, "a whole file");
}

void files_step(struct step *step) {
    static atomic_int files;
    rng *r = &step->shared;
    struct shape shape = {.header = below(r, 5000)};
    shape.rows = one_in(r, 3) ? 1 : 1 + below(r, 40), shape.width = random_width(r);
    shape.block = 1 + random_items(r, shape.width, shape.rows * step->size), shape.key = draw(r);

    int name[2] = {getpid(), files++};
    char path[PATH_MAX];
    MPI_Bcast(name, 2, MPI_INT, 0, step->comm);
    snprintf(path, sizeof path, "%s/random-%016llx-%d-%d", options.folder, (unsigned long long)shape.key, name[0], name[1]);
    MPI_File file;
    MPI_File_open(step->comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    if (one_in(r, 4)) MPI_File_set_atomicity(file, true);
    transfer(step, file, &shape, step->rank, true);
    MPI_File_sync(file), MPI_Barrier(step->comm), MPI_File_sync(file);
    transfer(step, file, &shape, (step->rank + below(r, step->size)) % step->size, false);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    if (step->rank == below(r, step->size)) check_whole(step, file, &shape);
    MPI_File_close(&file);
}
