/* Random datatypes, each with the offsets of its items worked out here, and the chapter on packing. */
#include "random.h"

enum { MAX_PER_TYPE = 2048, MAX_BLOCKS = 12 };

MPI_Datatype integer_type(int width) {
    return width == 1 ? MPI_UINT8_T : width == 2 ? MPI_UINT16_T : width == 4 ? MPI_UINT32_T : MPI_UINT64_T;
}

int random_width(rng *r) { return 1 << below(r, 4); }

int random_items(rng *r, int width, int sharers) {
    long most = options.max_bytes / sharers / width + 1, scale = 1L << below(r, one_in(r, 3) ? 24 : 10);
    /* Protocols change at powers of two. */
    long items = one_in(r, 3) ? scale / width + below(r, 3) - 1 : below(r, scale + 1);
    if (items >= most) items = below(r, most);
    /* A length with many divisors allows more datatypes. */
    return items < 0 ? 0 : items > 24 && one_in(r, 2) ? items - items % 24 : items;
}

struct layout plain_layout(int width, int items) {
    return (struct layout){integer_type(width), items, width, items, .per_type = 1, .extent = width};
}

void layout_free(struct layout *layout) {
    if (layout->offsets) MPI_Type_free(&layout->type);
    free(layout->offsets);
}

size_t layout_span(const struct layout *layout, int units) {
    return layout->lb + (size_t)units * layout->count * layout->extent;
}

static int random_divisor(rng *r, int number, int most) {
    int divisor = 1 + below(r, number < most ? number : most);
    while (number % divisor) divisor--;
    return divisor;
}

/* Adds `copies` of `part`, one after another from `displacement`, to the items and bounds of `whole`. */
static void append(struct layout *whole, const struct layout *part, MPI_Aint displacement, int copies) {
    MPI_Aint lb = displacement + part->lb, ub = lb + copies * part->extent;
    if (whole->per_type && whole->lb + whole->extent > ub) ub = whole->lb + whole->extent;
    if (whole->per_type && whole->lb < lb) lb = whole->lb;
    whole->lb = lb, whole->extent = ub - lb;
    for (int copy = 0; copy < copies; copy++, displacement += part->extent)
        for (int item = 0; item < part->per_type; item++)
            whole->offsets[whole->per_type++] = displacement + (part->offsets ? part->offsets[item] : 0);
}

static void resize(struct layout *layout, MPI_Aint extent) {
    MPI_Datatype inner = layout->type;
    MPI_Type_create_resized(inner, layout->lb = 0, layout->extent = extent, &layout->type);
    MPI_Type_free(&inner);
}

static struct layout random_type(rng *, int width, int items, int depth);

static void make_struct(rng *r, struct layout *whole, int items, int depth) {
    int first = 1 + below(r, items - 1), lower = below(r, 2);
    struct layout parts[2];
    for (int i = 0; i < 2; i++) parts[i] = random_type(r, whole->width, i ? items - first : first, depth - 1);
    MPI_Aint at[2] = {0, 0};
    at[!lower] = parts[lower].lb + parts[lower].extent + whole->width * below(r, 3);
    MPI_Type_create_struct(2, (int[]){1, 1}, at, (MPI_Datatype[]){parts[0].type, parts[1].type}, &whole->type);
    for (int i = 0; i < 2; i++) append(whole, &parts[i], at[i], 1), layout_free(&parts[i]);
    /* If only one part was resized, its bounds alone would count. */
    resize(whole, whole->lb + whole->extent);
}

/* Blocks of any lengths, in any order. */
static void make_indexed(rng *r, struct layout *whole, const struct layout *part, int copies) {
    bool are_equal = one_in(r, 2);
    int blocks = are_equal ? random_divisor(r, copies, MAX_BLOCKS) : 1 + below(r, copies < MAX_BLOCKS ? copies : MAX_BLOCKS);
    int lengths[blocks], order[blocks], at[blocks];
    MPI_Aint bytes[blocks];
    for (int i = 0, left = copies; i < blocks; left -= lengths[i++])
        lengths[i] = are_equal ? copies / blocks : i == blocks - 1 ? left : 1 + below(r, left - (blocks - 1 - i));
    shuffle(r, order, blocks);
    for (int i = 0, next = 0; i < blocks; next += lengths[order[i++]]) at[order[i]] = next += one_in(r, 2);
    for (int i = 0; i < blocks; i++) append(whole, part, bytes[i] = at[i] * part->extent, lengths[i]);
    switch (2 * are_equal + below(r, 2)) {
    case 0: MPI_Type_indexed(blocks, lengths, at, part->type, &whole->type); break;
    case 1: MPI_Type_create_hindexed(blocks, lengths, bytes, part->type, &whole->type); break;
    case 2: MPI_Type_create_indexed_block(blocks, *lengths, at, part->type, &whole->type); break;
    default: MPI_Type_create_hindexed_block(blocks, *lengths, bytes, part->type, &whole->type);
    }
}

/* Equal blocks at equal distances. */
static void make_strided(rng *r, struct layout *whole, const struct layout *part, int copies) {
    int length = random_divisor(r, copies, one_in(r, 2) ? 4 : copies), rows = copies / length;
    int stride = length + below(r, 3), start = 0, kind = below(r, part->lb ? 3 : 4);
    if (kind == 0) stride = length, MPI_Type_contiguous(copies, part->type, &whole->type);
    if (kind == 1) MPI_Type_vector(rows, length, stride, part->type, &whole->type);
    if (kind == 2) MPI_Type_create_hvector(rows, length, stride * part->extent, part->type, &whole->type);
    if (kind == 3) {
        start = below(r, stride - length + 1);
        MPI_Type_create_subarray(2, (int[]){rows, stride}, (int[]){rows, length}, (int[]){0, start}, MPI_ORDER_C,
                                 part->type, &whole->type);
    }
    for (int row = 0; row < rows; row++) append(whole, part, (row * stride + start) * part->extent, length);
    if (kind == 3) whole->lb = 0, whole->extent = rows * stride * part->extent;
}

/* A type of exactly `items` items, no two of which overlap. */
static struct layout random_type(rng *r, int width, int items, int depth) {
    if (items == 1 && (depth <= 0 || one_in(r, 2))) return plain_layout(width, 1);
    struct layout whole = {.width = width, .offsets = allocate(items, sizeof(MPI_Aint))};
    if (items > 1 && depth > 0 && one_in(r, 4)) return make_struct(r, &whole, items, depth), whole;
    int per_part = depth > 0 ? random_divisor(r, items, items) : 1;
    struct layout part = random_type(r, width, per_part, depth - 1);
    (one_in(r, 3) ? make_indexed : make_strided)(r, &whole, &part, items / per_part);
    layout_free(&part);
    if (one_in(r, 6)) resize(&whole, whole.lb + whole.extent + width * below(r, 3));
    return whole;
}

struct layout random_layout(rng *r, int width, int items) {
    if (!items || one_in(r, 2)) return plain_layout(width, items);
    int per_type = random_divisor(r, items, MAX_PER_TYPE), size;
    struct layout layout = random_type(r, width, per_type, below(r, 3));
    layout.items = items, layout.count = items / per_type;
    if (layout.offsets) MPI_Type_commit(&layout.type);
    MPI_Aint lb, extent;
    MPI_Type_get_extent(layout.type, &lb, &extent);
    MPI_Type_size(layout.type, &size);
    EXPECT(lb, layout.lb);
    EXPECT(extent, layout.extent);
    EXPECT(size, per_type * width);
    return layout;
}

void packing_step(struct step *step) {
    rng *r = &step->own;
    int width = random_width(r), items = random_items(r, width, 1), room, position = 0;
    uint64_t key = draw(r);
    doing("packing %d items of %d bytes", items, width);
    struct message from = message_new(r, random_layout(r, width, items));
    struct message to = message_new(r, random_layout(r, width, items));
    message_fill(&from, key);
    MPI_Pack_size(from.layout.count, from.layout.type, step->comm, &room);
    struct buffer packed = buffer_new(r, room);
    MPI_Pack(DATA(from), packed.address, room, &position, step->comm);
    if (one_in(r, 2)) {
        MPI_Unpack(packed.address, position, &(int){0}, DATA(to), step->comm);
    } else {
        MPI_Sendrecv(packed.address, position, MPI_PACKED, step->rank, 0, DATA(to), step->rank, 0, step->comm,
                     MPI_STATUS_IGNORE);
    }
    message_expect(&to, key);
    message_finish(&from, "packed data"), message_finish(&to, "unpacked data");
    buffer_free(&packed);
}
