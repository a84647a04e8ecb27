/* Every buffer whose data MPI moves is allocated, filled and checked here. */
#include "random.h"

/* Only these four touch such memory. */
#ifdef GPU_BUFFERS
#include <pthread.h>

#include "gpu.h"

/* Half of the buffers are plain device memory, and the others of any kind, on either of two devices. */
static enum memory kind_for(size_t size) { return mix(size, 1) % 2 ? DEVICE : mix(size, 2) % MEMORIES; }
static void start(void) { gpu_start(0); }
static void use_device(int device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start), gpu_use(device);
}
static void *memory_allocate(size_t size) { return use_device(mix(size, 3) % 8 == 0), gpu_allocate(kind_for(size), size); }
static void memory_free(void *memory, size_t size) { use_device(0), gpu_free(kind_for(size), memory, size); }
static void memory_write(void *memory, const void *host, size_t size) { use_device(0), gpu_copy(memory, host, size); }
static void memory_read(void *host, const void *memory, size_t size) { use_device(0), gpu_copy(host, memory, size); }
#else
static void *memory_allocate(size_t size) { return allocate(1, size); }
static void memory_free(void *memory, size_t size) { free(memory); }
static void memory_write(void *memory, const void *host, size_t size) { memcpy(memory, host, size); }
static void memory_read(void *host, const void *memory, size_t size) { memcpy(host, memory, size); }
#endif

unsigned char *pattern(uint64_t key, size_t size) {
    uint64_t *words = allocate(size / 8 + 1, 8);
    rng r = {key};
    for (size_t i = 0; i <= size / 8; i++) words[i] = draw(&r);
    return (unsigned char *)words;
}

struct buffer buffer_new(rng *r, size_t size) {
    /* The margin also varies the alignment. */
    size_t margin = 8 * (1 + below(r, 16));
    char *allocation = memory_allocate(size + 2 * margin);
    return (struct buffer){allocation + margin, pattern(draw(r), size + 2 * margin) + margin, size, margin, allocation};
}

struct buffer buffer_adopt(rng *r, void *address, size_t size) {
    return (struct buffer){.address = address, .model = pattern(draw(r), size), .size = size};
}

void buffer_free(struct buffer *buffer) {
    if (buffer->allocation) memory_free(buffer->allocation, buffer->size + 2 * buffer->margin);
    free(buffer->model - buffer->margin);
}

void buffer_upload(struct buffer *buffer) {
    size_t margin = buffer->margin, size = buffer->size + 2 * margin;
    if (size) memory_write((char *)buffer->address - margin, buffer->model - margin, size);
}

static void compare(const struct buffer *buffer, long start, size_t size, const char *what) {
    if (!size) return;
    unsigned char *actual = allocate(1, size), *expected = buffer->model + start;
    memory_read(actual, (char *)buffer->address + start, size);
    if (memcmp(actual, expected, size)) {
        size_t first = 0, wrong = 0;
        while (actual[first] == expected[first]) first++;
        for (size_t i = first; i < size; i++) wrong += actual[i] != expected[i];
        fail("%s: %zu wrong bytes in a buffer of %zu; byte %ld is %#x, not %#x", what, wrong, buffer->size,
             start + (long)first, actual[first], expected[first]);
    }
    free(actual);
}

void buffer_verify(const struct buffer *buffer, const char *what) {
    compare(buffer, -(long)buffer->margin, buffer->size + 2 * buffer->margin, what);
}

void buffer_verify_range(const struct buffer *buffer, size_t start, size_t size, const char *what) {
    compare(buffer, start, size, what);
}

void place(unsigned char *model, const struct layout *layout, int first, int units, const void *packed) {
    const unsigned char *next = packed;
    size_t width = layout->width, types = (size_t)units * layout->count;
    model += (size_t)first * layout->count * layout->extent;
    if (!layout->offsets) {
        if (types) memcpy(model, packed, types * width);
        return;
    }
    for (size_t type = 0; type < types; type++, model += layout->extent)
        for (int item = 0; item < layout->per_type; item++, next += width) memcpy(model + layout->offsets[item], next, width);
}

void place_pattern(unsigned char *model, const struct layout *layout, int first, int units, uint64_t key) {
    unsigned char *packed = pattern(key, (size_t)units * layout->items * layout->width);
    place(model, layout, first, units, packed);
    free(packed);
}

struct message message_new(rng *r, struct layout layout) {
    struct message message = {layout, buffer_new(r, layout_span(&layout, 1))};
    buffer_upload(&message.buffer);
    return message;
}

void message_expect(struct message *message, uint64_t key) {
    place_pattern(message->buffer.model, &message->layout, 0, 1, key);
}

void message_fill(struct message *message, uint64_t key) {
    message_expect(message, key);
    buffer_upload(&message->buffer);
}

void message_finish(struct message *message, const char *what) {
    buffer_verify(&message->buffer, what);
    buffer_free(&message->buffer);
    layout_free(&message->layout);
}
