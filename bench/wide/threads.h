/* Under MPI_THREAD_MULTIPLE: two threads of each rank that share a communicator or a window, two that each have a
 * communicator, and one thread alone. A figure is for one operation of any thread. */

static void open_comms(void) {
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(W, thread_comms + i);
    comm_per_thread = 1;
}
static void open_comms_stream(void) { open_comms(), open_stream(); }
static void close_comms(void) {
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(thread_comms + i);
    comm_per_thread = 0;
}

static void put_to_own_slot(void) { put(thread), flush(); }

static void add_threads(void) {
    enum { BOTH = MULTIPLE | THREADED };
    const long *two_sizes = SIZES(SHORT, MEDIUM);
    add((struct spec){bounce_sending, two_ways, 0, STANDARD, BOTH}, THREE_SIZES, "threads/shared-send");
    add((struct spec){bounce_receiving, two_ways, 0, MPROBE, BOTH}, two_sizes, "threads/shared-mprobe");
    add((struct spec){shift, .traits = BOTH}, two_sizes, "threads/shared-sendrecv");
    add((struct spec){stream, open_stream, .traits = BOTH}, THREE_SIZES, "threads/shared-stream");
    add((struct spec){put_to_own_slot, open_locked, close_put, ALLOCATED, BOTH}, two_sizes, "threads/shared-put");
    add((struct spec){stream, open_comms_stream, close_comms, 0, BOTH}, two_sizes, "threads/own-stream");
    add((struct spec){allreduce, open_comms, close_comms, BLOCKING, BOTH}, two_sizes, "threads/own-allreduce");
    add((struct spec){bounce_sending, two_ways, 0, STANDARD, MULTIPLE}, two_sizes, "threads/alone-send");
    add((struct spec){halo, .traits = MULTIPLE}, SIZES(SHORT), "threads/alone-halo");
    also_cold("threads/shared-stream:8"), also_cold("threads/alone-send:8");
}
