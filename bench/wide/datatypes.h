/* Derived datatypes: sending and packing them, and making them. They count with the point-to-point family. */
#include <stddef.h>

/* The faces of a cube of doubles with ghost cells, whose edge is the case's size. The X face is the most scattered. */
enum shape { Z_FACE, Y_FACE, X_FACE, STRUCTS, FIELDS, INDEXED };

struct particle { double position[3], velocity[3]; int id; char kind; };

static MPI_Datatype derived;
static int derived_count;
/* The doubles that `derived` selects, in order, as indices from the start of the buffer. */
static int *selected, selected_count;

static MPI_Datatype face_type(int edge, int across) {
    int sizes[] = {edge, edge, edge}, part[] = {edge - 2, edge - 2, edge - 2}, starts[] = {1, 1, 1};
    MPI_Datatype type;
    part[across] = 1;
    MPI_Type_create_subarray(3, sizes, part, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
    return type;
}

/* All fields of a particle, or only its position and id. */
static MPI_Datatype particle_type(int is_whole) {
    int lengths[] = {3, 1, 3, 1};
    MPI_Aint places[] = {offsetof(struct particle, position), offsetof(struct particle, id),
                         offsetof(struct particle, velocity), offsetof(struct particle, kind)};
    MPI_Datatype types[] = {MPI_DOUBLE, MPI_INT, MPI_DOUBLE, MPI_CHAR}, fields, type;
    if (is_whole) lengths[1] = 3, lengths[2] = 1, types[1] = MPI_DOUBLE, types[2] = MPI_INT,
        places[1] = offsetof(struct particle, velocity), places[2] = offsetof(struct particle, id);
    MPI_Type_create_struct(is_whole ? 4 : 2, lengths, places, types, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(struct particle), &type), MPI_Type_free(&fields);
    return type;
}

/* Blocks of one to three doubles with uneven gaps, as on the boundary of an unstructured mesh. */
static int *block_lengths, *block_places;
static void make_blocks(void) {
    block_lengths = malloc(size * sizeof(int)), block_places = malloc(size * sizeof(int));
    for (unsigned i = 0, place = 0, random = 1; i < size; i++, random = random * 1103515245 + 12345)
        block_places[i] = place, block_lengths[i] = 1 + (random >> 16) % 3, place += 4 + (random >> 20) % 5;
}
static void free_blocks(void) { free(block_lengths), free(block_places); }

static void open_derived(void) {
    selected = malloc(ROOM / 2), selected_count = 0, derived_count = 1;
    if (variant <= X_FACE) {
        int strides[] = {size * size, size, 1}, outer = strides[variant == Z_FACE], inner = strides[variant == X_FACE ? 1 : 2];
        derived = face_type(size, variant);
        for (int i = 1; i < size - 1; i++)
            for (int j = 1; j < size - 1; j++) selected[selected_count++] = strides[variant] + i * outer + j * inner;
    } else if (variant == INDEXED) {
        make_blocks(), MPI_Type_indexed(size, block_lengths, block_places, MPI_DOUBLE, &derived);
        for (int i = 0; i < size; i++)
            for (int j = 0; j < block_lengths[i]; j++) selected[selected_count++] = block_places[i] + j;
        free_blocks();
    } else {
        derived = particle_type(variant == STRUCTS), derived_count = size;
        for (int i = 0; i < size; i++)
            for (int j = 0; j < (variant == STRUCTS ? 6 : 3); j++)
                selected[selected_count++] = i * (sizeof(struct particle) / sizeof(double)) + j;
    }
    MPI_Type_commit(&derived);
}
static void close_derived(void) { MPI_Type_free(&derived), free(selected); }

static inline int selected_step(void) { return thorough ? 1 : selected_count - 1; }
static void fill_selected(void) {
    for (int i = 0; i < selected_count; i += selected_step()) out[selected[i]] = mark(me) + i;
}
static void check_selected(int from) {
    for (int i = 0; i < selected_count; i += selected_step()) CHECK(in[selected[i]] == mark(from) + i);
}

static void exchange_derived(void) {
    fill_selected();
    MPI_Sendrecv(out, derived_count, derived, partner, 0, in, derived_count, derived, partner, 0, comm, IGNORE);
    check_selected(partner);
}

static void pack_derived(void) {
    static char packed[LONG];
    int written = 0, read = 0;
    fill_selected();
    MPI_Pack(out, derived_count, derived, packed, sizeof packed, &written, comm);
    MPI_Unpack(packed, written, &read, in, derived_count, derived, comm);
    check_selected(me);
}

static void commit_and_free(MPI_Datatype type, long bytes) {
    int actual;
    MPI_Type_commit(&type), MPI_Type_size(type, &actual), MPI_Type_free(&type);
    CHECK(actual == bytes);
}
static void make_contiguous(void) { MPI_Type_contiguous(100, MPI_DOUBLE, &derived), commit_and_free(derived, 800); }
static void make_vector(void) { MPI_Type_vector(100, 2, 5, MPI_DOUBLE, &derived), commit_and_free(derived, 1600); }
static void make_subarray(void) { commit_and_free(face_type(34, X_FACE), 32 * 32 * 8); }
static void make_struct(void) { commit_and_free(particle_type(1), 53); }
static void make_nested(void) {
    MPI_Datatype row;
    MPI_Type_vector(16, 1, 4, MPI_DOUBLE, &row), MPI_Type_create_hvector(16, 1, 4096, row, &derived);
    MPI_Type_free(&row), commit_and_free(derived, 2048);
}
static void make_indexed(void) {
    long doubles = variant ? 2 * size : 0;
    if (variant) MPI_Type_create_indexed_block(size, 2, block_places, MPI_DOUBLE, &derived);
    else MPI_Type_indexed(size, block_lengths, block_places, MPI_DOUBLE, &derived);
    for (int i = 0; !variant && i < size; i++) doubles += block_lengths[i];
    commit_and_free(derived, 8 * doubles);
}

static void add_datatypes(void) {
    static const char *shapes[] = {"z-face", "y-face", "x-face", "structs", "fields", "indexed"};
    for (int shape = Z_FACE; shape <= INDEXED; shape++) {
        const long *sizes = shape <= X_FACE ? SIZES(10, 34, 80) : SIZES(4, 256, 16384);
        add((struct spec){exchange_derived, open_derived, close_derived, shape}, sizes, "p2p/type-%s", shapes[shape]);
        add((struct spec){pack_derived, open_derived, close_derived, shape}, SIZES(sizes[1]), "p2p/pack-%s", shapes[shape]);
    }
    add((struct spec){make_contiguous}, NO_SIZE, "p2p/make-contiguous");
    add((struct spec){make_vector}, NO_SIZE, "p2p/make-vector");
    add((struct spec){make_subarray}, NO_SIZE, "p2p/make-subarray");
    add((struct spec){make_struct}, NO_SIZE, "p2p/make-struct");
    add((struct spec){make_nested}, NO_SIZE, "p2p/make-nested");
    add((struct spec){make_indexed, make_blocks, free_blocks}, SIZES(8, 1024), "p2p/make-indexed");
    add((struct spec){make_indexed, make_blocks, free_blocks, 1}, SIZES(1024), "p2p/make-indexed-block");
    also_cold("p2p/type-x-face:34");
}
