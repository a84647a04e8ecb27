/* Each kind of window and synchronisation. Every rank accesses its partner. A window has two slots of the case's size,
 * whose element i starts as the owner's rank + i. What a passive target received is checked when the window closes. */

enum flavour { CREATED, ALLOCATED, DYNAMIC, SHARED };
enum { BURST = 32 };

static MPI_Win window;
static MPI_Group partner_group;
static MPI_Datatype every_other;
static double *exposed;
static MPI_Aint partner_base;
static int is_locked;

static inline MPI_Aint slot(int index) { return partner_base + index * size; }

static void open_window(void) {
    MPI_Aint room = 2 * size, base = 0;
    MPI_Group world;
    if (variant == ALLOCATED) MPI_Win_allocate(room, 1, MPI_INFO_NULL, W, &exposed, &window);
    else if (variant == SHARED) MPI_Win_allocate_shared(room, 1, MPI_INFO_NULL, W, &exposed, &window);
    else exposed = malloc(room);
    if (variant == CREATED) MPI_Win_create(exposed, room, 1, MPI_INFO_NULL, W, &window);
    if (variant == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, W, &window);
        MPI_Win_attach(window, exposed, room), MPI_Get_address(exposed, &base);
    }
    for (int i = 0; i < count; i++) exposed[i] = exposed[count + i] = me + i, out[i] = 1;
    MPI_Comm_group(W, &world), MPI_Group_incl(world, 1, &partner, &partner_group), MPI_Group_free(&world);
    MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &every_other), MPI_Type_commit(&every_other);
    MPI_Sendrecv(&base, 1, MPI_AINT, partner, 0, &partner_base, 1, MPI_AINT, partner, 0, W, IGNORE);
}
static void open_fenced(void) { open_window(), MPI_Win_fence(0, window); }
static void open_locked(void) { open_window(), MPI_Win_lock_all(0, window), is_locked = 1; }
static void open_burst(void) { open_locked(), operations = BURST; }

static void end_access(void) {
    if (is_locked) MPI_Win_unlock_all(window);
    is_locked = 0;
    MPI_Barrier(W);
}
static void close_window(void) {
    end_access();
    if (variant == DYNAMIC) MPI_Win_detach(window, exposed);
    MPI_Win_free(&window), MPI_Group_free(&partner_group), MPI_Type_free(&every_other);
    if (variant == CREATED || variant == DYNAMIC) free(exposed);
}
static void close_holding(int index, double value) {
    end_access();
    MPI_Win_lock(MPI_LOCK_SHARED, me, 0, window);
    CHECK(exposed[index] == value);
    MPI_Win_unlock(me, window), close_window();
}
static void close_put(void) { close_holding(count - 1, mark(partner) + count - 1); }
static void close_strided(void) { close_holding(2 * count - 2, mark(partner) + count - 1); }
static void close_summed(void) { close_holding(count - 1, me + count - 1 + stamp); }

static inline void put(int index) {
    fill(out, count, mark(me));
    MPI_Put(out, count, MPI_DOUBLE, partner, slot(index), count, MPI_DOUBLE, window);
}
static inline void get(void) { in[0] = -1, MPI_Get(in, count, MPI_DOUBLE, partner, slot(0), count, MPI_DOUBLE, window); }
static inline void accumulate(int index) {
    MPI_Accumulate(out, count, MPI_DOUBLE, partner, slot(index), count, MPI_DOUBLE, MPI_SUM, window);
}
static inline void flush(void) { MPI_Win_flush(partner, window); }

/* The slots take turns, so that the next epoch does not write what is being checked. */
static void fence_put(void) {
    put(stamp & 1), MPI_Win_fence(0, window);
    CHECK(holds(exposed + (stamp & 1) * count, count, mark(partner)));
}
static void fence_get(void) { get(), MPI_Win_fence(0, window); CHECK(holds(in, count, partner)); }
static void fence_accumulate(void) {
    accumulate(stamp & 1), MPI_Win_fence(0, window);
    CHECK(holds(exposed + (stamp & 1) * count, count, me + (stamp + 1) / 2));
}
static void post_put(void) {
    MPI_Win_post(partner_group, 0, window), MPI_Win_start(partner_group, 0, window);
    put(0), MPI_Win_complete(window), MPI_Win_wait(window);
    CHECK(holds(exposed, count, mark(partner)));
}
static void lock_put(void) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window), put(0), MPI_Win_unlock(partner, window); }
static void lock_get(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window), get(), MPI_Win_unlock(partner, window);
    CHECK(holds(in, count, partner));
}
static void flush_put(void) { put(0), flush(); }
static void flush_get(void) { get(), flush(); CHECK(holds(in, count, partner)); }
static void flush_accumulate(void) { accumulate(0), flush(); }
static void flush_strided(void) {
    fill(out, count, mark(me));
    MPI_Put(out, count, MPI_DOUBLE, partner, slot(0), 1, every_other, window), flush();
}
static void request_get(void) {
    MPI_Request request;
    in[0] = -1;
    MPI_Rget(in, count, MPI_DOUBLE, partner, slot(0), count, MPI_DOUBLE, window, &request), MPI_Wait(&request, IGNORE);
    CHECK(holds(in, count, partner));
}
static void get_accumulate(void) {
    MPI_Get_accumulate(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, partner, slot(0), count, MPI_DOUBLE, MPI_SUM, window);
    flush();
    CHECK(holds(in, count, partner + stamp - 1));
}
/* Many puts of one double before one flush. */
static void burst(void) {
    for (int i = 0; i < BURST; i++)
        out[i] = mark(me) + i, MPI_Put(out + i, 1, MPI_DOUBLE, partner, slot(0) + 8 * i, 1, MPI_DOUBLE, window);
    flush();
}
/* These two take the first double's bits for an integer, which each call raises by one. */
static long counter_before_call(void) { return (union { double real; long bits; }){partner}.bits + stamp - 1; }
static void fetch_and_add(void) {
    long one = 1, before;
    MPI_Fetch_and_op(&one, &before, MPI_LONG, partner, slot(0), MPI_SUM, window), flush();
    CHECK(before == counter_before_call());
}
static void compare_and_swap(void) {
    long expected = counter_before_call(), next = expected + 1, before;
    MPI_Compare_and_swap(&next, &expected, &before, MPI_LONG, partner, slot(0), window), flush();
    CHECK(before == expected);
}

static void add_one_sided(void) {
    static const char *flavours[] = {"create", "allocate", "dynamic", "shared"};
    /* Dynamic and shared windows run only the first COMMON. */
    enum { COMMON = 4 };
    const struct { const char *name; struct spec spec; const long *sizes; } all[] = {
        {"fence-put", {fence_put, open_fenced, close_window}, THREE_SIZES},
        {"put", {flush_put, open_locked, close_put}, THREE_SIZES},
        {"get", {flush_get, open_locked, close_window}, THREE_SIZES},
        {"fetch-add", {fetch_and_add, open_locked, close_window}, SIZES(8)},
        {"fence-get", {fence_get, open_fenced, close_window}, THREE_SIZES},
        {"fence-accumulate", {fence_accumulate, open_fenced, close_window}, THREE_SIZES},
        {"post-put", {post_put, open_window, close_window}, THREE_SIZES},
        {"lock-put", {lock_put, open_window, close_put}, THREE_SIZES},
        {"lock-get", {lock_get, open_window, close_window}, SIZES(SHORT, MEDIUM)},
        {"accumulate", {flush_accumulate, open_locked, close_summed}, THREE_SIZES},
        {"get-accumulate", {get_accumulate, open_locked, close_summed}, SIZES(SHORT, MEDIUM)},
        {"rget", {request_get, open_locked, close_window}, SIZES(SHORT, MEDIUM)},
        {"strided-put", {flush_strided, open_locked, close_strided}, SIZES(64, MEDIUM)},
        {"burst", {burst, open_burst, close_put}, SIZES(8 * BURST)},
        {"compare-swap", {compare_and_swap, open_locked, close_window}, SIZES(8)},
    };
    for (int flavour = CREATED; flavour <= SHARED; flavour++)
        for (int i = 0; i < (flavour < DYNAMIC ? LENGTH(all) : COMMON); i++) {
            struct spec spec = all[i].spec;
            spec.variant = flavour, spec.traits = flavour == SHARED ? ONE_NODE : 0;
            add(spec, all[i].sizes, "rma/%s-%s", flavours[flavour], all[i].name);
        }
    also_cold("rma/create-fence-put:8"), also_cold("rma/create-get:8192"), also_cold("rma/allocate-accumulate:8");
}
