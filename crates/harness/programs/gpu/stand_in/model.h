/* What the two stand-in drivers share: a strict model of devices, made of host memory.
 *
 * - A device pointer faults when the host touches it. The bytes are in a second mapping.
 * - Work on a stream is done only when the stream is waited for.
 * - A freed address is given out again at once, with a new buffer id.
 * - What the vendors call an error is returned as one. What they call undefined ends the process.
 *
 * STAND_IN_FAULT makes one thing go wrong: `pack`, `reduce` or `ipc` gives wrong bytes, and `ptx` cannot be loaded.
 */
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

#define LOCKED std::lock_guard<std::recursive_mutex> guard(model.lock)
#define REQUIRE(condition, what) do { if (!(condition)) fprintf(stderr, "stand-in driver: %s\n", what), abort(); } while (0)

enum { DEVICES = 3, ALIGNMENT = 64 << 10 };
enum Kind { PLAIN, POOLED, MAPPED, MANAGED, PINNED, IMPORTED };

struct Context { int device; unsigned long long id; bool is_alive; };
struct Stream { Context *context; std::vector<std::function<void()>> work; };

struct Allocation {
    char *address, *bytes;
    size_t size;
    Kind kind;
    int device, file;
    /* None for memory from a pool or from the virtual-memory API. */
    Context *context;
    unsigned long long id;
    /* Of imported memory: the process that it is from, and how often it is open. */
    int owner, opens;
};

struct Handle { int process, file; unsigned long long id; size_t size; ino_t inode; };

static struct Model {
    std::recursive_mutex lock;
    std::map<char *, Allocation> allocations;
    std::multimap<size_t, char *> freed;
    std::set<Stream *> streams;
    std::map<std::string, long> counts;
    unsigned long long next_id = 1;
} &model = *new Model;

/* How often something has happened, for tests: "copies", "row_copies", "kernels", "opens", "closes", "pins", "queries",
 * "host_bytes", "contexts_on_N". */
extern "C" long stand_in_count(const char *what) { LOCKED; return model.counts[what]; }

static bool has_fault(const char *name) { return getenv("STAND_IN_FAULT") && !strcmp(getenv("STAND_IN_FAULT"), name); }
static size_t rounded(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static Context *new_context(int device) {
    model.counts["contexts_on_" + std::to_string(device)]++;
    return new Context{device, model.next_id++, true};
}

static Allocation *find(const void *address) {
    auto after = model.allocations.upper_bound((char *)address);
    if (after == model.allocations.begin()) return nullptr;
    Allocation *found = &std::prev(after)->second;
    return address < found->address + found->size ? found : nullptr;
}

static bool is_on_device(const void *address) { return find(address) && find(address)->kind != PINNED; }

/* Where the model keeps these bytes. */
static char *bytes_of(const void *address, size_t size) {
    Allocation *found = find(address);
    if (!found) return (char *)address;
    REQUIRE((char *)address + size <= found->address + found->size, "an access passes the end of its allocation");
    return found->bytes + ((char *)address - found->address);
}

static char *reserve(size_t size) {
    auto old = model.freed.find(rounded(size));
    if (old == model.freed.end()) return (char *)mmap(0, rounded(size), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *address = old->second;
    return model.freed.erase(old), address;
}

static Allocation &enter(char *address, size_t size, Kind kind, int device, Context *context, int file) {
    char *bytes = (char *)mmap(0, size, PROT_READ | PROT_WRITE, file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    REQUIRE(bytes != MAP_FAILED, "the host is out of memory");
    if (!address) address = kind == MANAGED || kind == PINNED ? bytes : reserve(size);
    return model.allocations[address] = {address, bytes, size, kind, device, file, context, model.next_id++, 0, 0};
}

static char *allocate(size_t size, Kind kind, int device, Context *context) {
    int file = kind == PLAIN ? memfd_create("stand-in", MFD_CLOEXEC) : -1;
    REQUIRE(kind != PLAIN || (file >= 0 && !ftruncate(file, size)), "the host is out of descriptors");
    return enter(nullptr, size, kind, device, context, file).address;
}

static bool release(const void *address, std::set<Kind> kinds) {
    Allocation *found = find(address);
    if (!found || found->address != address || !kinds.count(found->kind)) return false;
    if (found->kind == IMPORTED && --found->opens) return true;
    model.counts["closes"] += found->kind == IMPORTED;
    if (found->bytes != found->address && found->kind != MAPPED) model.freed.emplace(rounded(found->size), found->address);
    munmap(found->bytes, found->size), close(found->file);
    return model.allocations.erase(found->address);
}

static bool pin(void *address, size_t size, Context *context) {
    if (find(address) || find((char *)address + size - 1)) return false;
    model.counts["pins"]++;
    model.allocations[(char *)address] = {(char *)address, (char *)address, size, PINNED, context->device, -1, context, model.next_id++, 0, 0};
    return true;
}

static Stream *new_stream(Context *context) { return *model.streams.insert(new Stream{context, {}}).first; }

static void finish(Stream *stream) {
    for (auto &work : stream->work) work();
    stream->work.clear();
}

static void copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows) {
    if (is_on_device(to) != is_on_device(from)) model.counts["host_bytes"] += width * rows;
    for (size_t row = 0; row < rows; row++)
        memmove(bytes_of((char *)to + row * to_pitch, width), bytes_of((char *)from + row * from_pitch, width), width);
    if (has_fault("ipc") && find(from) && find(from)->kind == IMPORTED) memset(bytes_of(to, width), 0x5a, width);
}

static bool export_handle(const void *address, void *out) {
    Allocation *found = find(address);
    struct stat status;
    if (!found || found->kind != PLAIN || found->address != address || fstat(found->file, &status)) return false;
    Handle handle = {getpid(), found->file, found->id, found->size, status.st_ino};
    return memcpy(memset(out, 0, 64), &handle, sizeof handle);
}

/* A process cannot open its own handles, and may have each open in only one context of a device. */
static char *open_handle(const void *bytes, Context *context) {
    Handle handle;
    struct stat status;
    memcpy(&handle, bytes, sizeof handle);
    if (handle.process == getpid()) return nullptr;
    for (auto &[address, it] : model.allocations)
        if (it.kind == IMPORTED && it.owner == handle.process && it.id == handle.id && it.device == context->device)
            return it.context == context ? it.opens++, address : nullptr;
    int file = open(("/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file)).c_str(), O_RDWR | O_CLOEXEC);
    REQUIRE(file >= 0 && !fstat(file, &status) && status.st_ino == handle.inode, "a handle was opened after its memory was freed");
    Allocation &opened = enter(nullptr, handle.size, IMPORTED, context->device, context, file);
    opened.id = handle.id, opened.owner = handle.process, opened.opens = 1, model.counts["opens"]++;
    return opened.address;
}

static void destroy(Context *context) {
    std::vector<char *> doomed;
    for (auto &[address, it] : model.allocations)
        if (it.context == context) doomed.push_back(address), it.opens = 1;
    for (char *address : doomed)
        find(address)->kind == PINNED ? model.allocations.erase(address) : release(address, {PLAIN, MANAGED, IMPORTED});
    context->is_alive = false;
}
