/* Point-to-point calls. A ping-pong's figure is one way, and a stream's is one message. Each thread has its own tag. */

enum { MOST_IN_FLIGHT = 32, PARTITIONS = 8, HALO_DEGREE = 6 };
enum sending { STANDARD, SYNCHRONOUS, BUFFERED, NONBLOCKING_SEND };
enum receiving { NAMED, WILDCARD, PROBE, IPROBE, MPROBE, IMPROBE };
enum completing { WAITALL, WAITANY, WAITSOME, WAIT_EACH, TESTALL, TESTANY, TESTSOME, TEST_EACH };

static MPI_Request persistent[2 * MOST_IN_FLIGHT];
static int persistent_count, in_flight;
/* The communicator of each thread, if they do not share one. */
static MPI_Comm thread_comms[THREADS];
static int comm_per_thread;

static inline MPI_Comm own_comm(void) { return comm_per_thread ? thread_comms[thread] : comm; }

static inline void send_one(enum sending how) {
    MPI_Request request;
    fill(out, count, mark(me));
    switch (how) {
    case STANDARD: MPI_Send(out, count, MPI_DOUBLE, partner, thread, own_comm()); break;
    case SYNCHRONOUS: MPI_Ssend(out, count, MPI_DOUBLE, partner, thread, comm); break;
    case BUFFERED: MPI_Bsend(out, count, MPI_DOUBLE, partner, thread, comm); break;
    case NONBLOCKING_SEND:
        MPI_Isend(out, count, MPI_DOUBLE, partner, thread, comm, &request), MPI_Wait(&request, IGNORE);
    }
}

static inline void receive_one(enum receiving how) {
    MPI_Status status;
    MPI_Message message;
    int found = 0, length = count;
    switch (how) {
    case PROBE: MPI_Probe(partner, thread, comm, &status); break;
    case IPROBE: while (!found) MPI_Iprobe(MPI_ANY_SOURCE, thread, comm, &found, &status); break;
    case MPROBE: MPI_Mprobe(partner, thread, comm, &message, &status); break;
    case IMPROBE: while (!found) MPI_Improbe(partner, thread, comm, &found, &message, &status); break;
    default: break;
    }
    if (how >= PROBE) MPI_Get_count(&status, MPI_DOUBLE, &length);
    if (how >= MPROBE) MPI_Mrecv(in, length, MPI_DOUBLE, &message, IGNORE);
    else if (how == WILDCARD) MPI_Recv(in, length, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
    else MPI_Recv(in, length, MPI_DOUBLE, partner, thread, own_comm(), IGNORE);
    CHECK(holds(in, count, mark(partner)) && (how == NAMED || status.MPI_SOURCE == partner));
}

static void two_ways(void) { operations = 2; }

static inline void bounce(enum sending sending, enum receiving receiving) {
    if (leads) send_one(sending);
    receive_one(receiving);
    if (!leads) send_one(sending);
}
static void bounce_sending(void) { bounce(variant, NAMED); }
static void bounce_receiving(void) { bounce(STANDARD, variant); }

static void attach_buffer(void) {
    int room = 4 * (size + MPI_BSEND_OVERHEAD);
    two_ways(), MPI_Buffer_attach(touched(room), room);
}
static void detach_buffer(void) {
    void *buffer;
    int room;
    MPI_Buffer_detach(&buffer, &room), free(buffer);
}

/* The leader's message says that its receive is posted, and the answer goes in ready mode. */
static void bounce_ready(void) {
    MPI_Request request;
    if (leads) {
        MPI_Irecv(in, count, MPI_DOUBLE, partner, 0, comm, &request);
        send_one(STANDARD), MPI_Wait(&request, IGNORE);
        CHECK(holds(in, count, mark(partner)));
    } else {
        receive_one(NAMED), fill(out, count, mark(me));
        MPI_Rsend(out, count, MPI_DOUBLE, partner, 0, comm);
    }
}

static void free_persistent(void) { while (persistent_count) MPI_Request_free(persistent + --persistent_count); }

static void open_persistent(void) {
    two_ways(), persistent_count = 2;
    MPI_Send_init(out, count, MPI_DOUBLE, partner, 0, comm, persistent);
    MPI_Recv_init(in, count, MPI_DOUBLE, partner, 0, comm, persistent + 1);
}

static void bounce_persistent(void) {
    fill(out, count, mark(me));
    MPI_Start(persistent + !leads), MPI_Wait(persistent + !leads, IGNORE);
    MPI_Start(persistent + leads), MPI_Wait(persistent + leads, IGNORE);
    CHECK(holds(in, count, mark(partner)));
}

#if HAS_MPI_4
static void open_partitioned(void) {
    two_ways(), persistent_count = 2;
    MPI_Psend_init(out, PARTITIONS, count / PARTITIONS, MPI_DOUBLE, partner, 0, comm, MPI_INFO_NULL, persistent);
    MPI_Precv_init(in, PARTITIONS, count / PARTITIONS, MPI_DOUBLE, partner, 0, comm, MPI_INFO_NULL, persistent + 1);
}

static void bounce_partitioned(void) {
    fill(out, count, mark(me));
    MPI_Startall(2, persistent);
    if (!leads) MPI_Wait(persistent + 1, IGNORE);
    for (int i = 0; i < PARTITIONS; i++) MPI_Pready(i, persistent[0]);
    MPI_Waitall(2, persistent, IGNORE_ALL);
    CHECK(holds(in, count, mark(partner)));
}
#endif

static void shift(void) {
    int to = (me + 1) % np, from = (me + np - 1) % np;
    fill(variant ? in : out, count, mark(me));
    if (variant) MPI_Sendrecv_replace(in, count, MPI_DOUBLE, to, thread, from, thread, comm, IGNORE);
    else MPI_Sendrecv(out, count, MPI_DOUBLE, to, thread, in, count, MPI_DOUBLE, from, thread, comm, IGNORE);
    CHECK(holds(in, count, mark(from)));
}

static void to_self(void) {
    fill(out, count, mark(me));
    MPI_Sendrecv(out, count, MPI_DOUBLE, me, 0, in, count, MPI_DOUBLE, me, 0, comm, IGNORE);
    CHECK(holds(in, count, mark(me)));
}

static void complete(enum completing how, int requests, MPI_Request *request) {
    int done = 0, flag = 0, some, indices[2 * MOST_IN_FLIGHT];
    while (done < requests) switch (how) {
    case WAITALL: MPI_Waitall(requests, request, IGNORE_ALL), done = requests; break;
    case WAITANY: MPI_Waitany(requests, request, &some, IGNORE), done++; break;
    case WAITSOME: MPI_Waitsome(requests, request, &some, indices, IGNORE_ALL), done += some; break;
    case WAIT_EACH: MPI_Wait(request + done++, IGNORE); break;
    case TESTALL: MPI_Testall(requests, request, &flag, IGNORE_ALL), done = flag ? requests : 0; break;
    case TESTANY: MPI_Testany(requests, request, &some, &flag, IGNORE), done += flag; break;
    case TESTSOME: MPI_Testsome(requests, request, &some, indices, IGNORE_ALL), done += some; break;
    case TEST_EACH: MPI_Test(request + done, &flag, IGNORE), done += flag; break;
    }
}

/* The rank in a direction. Opposite directions differ in their last bit. */
static int halo_neighbour(int direction) {
    int distance = 1 + direction / 2 % (np - 1);
    return (me + (direction & 1 ? np - distance : distance)) % np;
}

static void post_halo(MPI_Request *requests, typeof(MPI_Irecv) receive, typeof(MPI_Isend) send) {
    for (int d = 0; d < HALO_DEGREE; d++)
        receive(in + d * count, count, MPI_DOUBLE, halo_neighbour(d), d ^ 1, comm, requests++);
    for (int d = 0; d < HALO_DEGREE; d++)
        send(out + d * count, count, MPI_DOUBLE, halo_neighbour(d), d, comm, requests++);
}

static void open_halo(void) { persistent_count = 2 * HALO_DEGREE, post_halo(persistent, MPI_Recv_init, MPI_Send_init); }

/* An exchange with six neighbours. */
static void halo(void) {
    MPI_Request fresh[2 * HALO_DEGREE], *requests = persistent_count ? persistent : fresh;
    for (int d = 0; d < HALO_DEGREE; d++) fill(out + d * count, count, mark(me) + d);
    if (persistent_count) MPI_Startall(persistent_count, requests);
    else post_halo(requests, MPI_Irecv, MPI_Isend);
    complete(variant, 2 * HALO_DEGREE, requests);
    for (int d = 0; d < HALO_DEGREE; d++) CHECK(holds(in + d * count, count, mark(halo_neighbour(d)) + (d ^ 1)));
}

static void open_stream(void) { operations = in_flight = size * MOST_IN_FLIGHT > ROOM ? ROOM / size : MOST_IN_FLIGHT; }

/* Many messages one way, and an empty one back. */
static void stream(void) {
    MPI_Request requests[MOST_IN_FLIGHT];
    for (int i = 0; i < in_flight; i++) {
        if (!leads) { MPI_Irecv(in + i * count, count, MPI_DOUBLE, partner, thread, own_comm(), requests + i); continue; }
        fill(out + i * count, count, mark(me) + i);
        (variant ? MPI_Issend : MPI_Isend)(out + i * count, count, MPI_DOUBLE, partner, thread, own_comm(), requests + i);
    }
    MPI_Waitall(in_flight, requests, IGNORE_ALL);
    if (leads) { MPI_Recv(0, 0, MPI_BYTE, partner, thread, own_comm(), IGNORE); return; }
    for (int i = 0; i < in_flight; i++) CHECK(holds(in + i * count, count, mark(partner) + i));
    MPI_Send(0, 0, MPI_BYTE, partner, thread, own_comm());
}

/* The receiver asks for the messages in the reverse of their order, so nearly all are unexpected. */
static void unexpected(void) {
    MPI_Request requests[MOST_IN_FLIGHT];
    for (int i = 0; i < in_flight; i++) {
        fill(out + i * count, count, mark(me) + i);
        MPI_Isend(out + i * count, count, MPI_DOUBLE, partner, i, comm, requests + i);
    }
    for (int i = in_flight; i--;) {
        MPI_Recv(in, count, MPI_DOUBLE, partner, i, comm, IGNORE);
        CHECK(holds(in, count, mark(partner) + i));
    }
    MPI_Waitall(in_flight, requests, IGNORE_ALL);
}

/* Rank 0 answers whoever asks. */
static void serve(void) {
    MPI_Status status;
    if (me) {
        fill(out, count, mark(me));
        MPI_Sendrecv(out, count, MPI_DOUBLE, 0, 0, in, count, MPI_DOUBLE, 0, 0, comm, IGNORE);
        CHECK(holds(in, count, mark(me)));
    } else for (int i = 1; i < np; i++) {
        MPI_Recv(in, count, MPI_DOUBLE, MPI_ANY_SOURCE, 0, comm, &status);
        MPI_Send(in, count, MPI_DOUBLE, status.MPI_SOURCE, 0, comm);
    }
}

static void add_p2p(void) {
    static const char *receiving[] = {0, "wildcard", "probe", "iprobe", "mprobe", "improbe"};
    static const char *completing[] = {"waitall", "waitany", "waitsome", "wait", "testall", "testany", "testsome", "test"};
    const long *halo_sizes = SIZES(SHORT, MEDIUM, LONG / 4);
    add((struct spec){bounce_sending, two_ways}, SIZES(SHORT, 64, 512, MEDIUM, 65536, LONG, ROOM), "p2p/send");
    add((struct spec){bounce_sending, two_ways, 0, SYNCHRONOUS}, THREE_SIZES, "p2p/ssend");
    add((struct spec){bounce_sending, attach_buffer, detach_buffer, BUFFERED}, THREE_SIZES, "p2p/bsend");
    add((struct spec){bounce_sending, two_ways, 0, NONBLOCKING_SEND}, THREE_SIZES, "p2p/isend");
    add((struct spec){bounce_ready, two_ways}, THREE_SIZES, "p2p/rsend");
    add((struct spec){bounce_persistent, open_persistent, free_persistent}, SIZES(SHORT, 512, MEDIUM, LONG), "p2p/persistent");
#if HAS_MPI_4
    add((struct spec){bounce_partitioned, open_partitioned, free_persistent}, SIZES(64, MEDIUM, LONG), "p2p/partitioned");
#endif
    for (int how = WILDCARD; how <= IMPROBE; how++)
        add((struct spec){bounce_receiving, two_ways, 0, how}, THREE_SIZES, "p2p/%s", receiving[how]);
    add((struct spec){shift}, THREE_SIZES, "p2p/sendrecv");
    add((struct spec){shift, .variant = 1}, THREE_SIZES, "p2p/sendrecv-replace");
    add((struct spec){to_self}, SIZES(SHORT, MEDIUM), "p2p/self");
    for (int how = WAITALL; how <= TEST_EACH; how++)
        add((struct spec){halo, .variant = how}, halo_sizes, "p2p/halo-%s", completing[how]);
    add((struct spec){halo, open_halo, free_persistent}, halo_sizes, "p2p/halo-persistent");
    add((struct spec){stream, open_stream}, THREE_SIZES, "p2p/stream");
    add((struct spec){stream, open_stream, .variant = 1}, SIZES(SHORT, MEDIUM), "p2p/stream-issend");
    add((struct spec){unexpected, open_stream}, SIZES(SHORT, MEDIUM), "p2p/unexpected");
    add((struct spec){serve}, SIZES(SHORT, MEDIUM), "p2p/server");
    also_cold("p2p/send:8"), also_cold("p2p/persistent:512"), also_cold("p2p/halo-waitall:8192");
}
