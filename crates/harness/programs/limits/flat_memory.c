/* Making and freeing things, each with a tag, a name or a key of its own, leaves the heap, the mappings and the
 * descriptors as they were. It runs on 2 ranks, and the argument is a file to open. */
#include <dirent.h>
#include <malloc.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define INFO MPI_INFO_NULL

enum { FIRST_ROUNDS = 200, MOST_ROUNDS = 81 * FIRST_ROUNDS, MOST_BYTES_A_ROUND = 4 };

static MPI_Group all, own, others;
static const char *path;
static char name[64];
static int value;

static void create_group(int tag) {
    MPI_Comm comm;
    MPI_Comm_create_group(WORLD, all, tag, &comm), MPI_Comm_free(&comm);
}

static void from_groups(int tag) {
    MPI_Comm comm;
    MPI_Comm_create_from_group(all, name, INFO, MPI_ERRORS_ARE_FATAL, &comm), MPI_Comm_free(&comm);
    MPI_Intercomm_create_from_groups(own, 0, others, 0, name, INFO, MPI_ERRORS_ARE_FATAL, &comm), MPI_Comm_free(&comm);
}

static void intercomm(int tag) {
    MPI_Comm comm;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, tag, &comm), MPI_Comm_free(&comm);
}

static void partitioned(int tag) {
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(&value, 1, 1, MPI_INT, 1, tag, WORLD, INFO, &request);
    else MPI_Precv_init(&value, 1, 1, MPI_INT, 0, tag, WORLD, INFO, &request);
    if (tag % 2) {
        MPI_Start(&request);
        if (rank == 0) MPI_Pready(0, request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
}

/* The second message is received first, which takes the index of the queue. */
static void matching(int tag) {
    for (int i = 0; i < 2; i++) MPI_Send(&value, 1, MPI_INT, 1 - rank, 2 * tag + i, WORLD);
    for (int i = 2; i--;) MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 2 * tag + i, WORLD, MPI_STATUS_IGNORE);
}

/* After enough collectives, a communicator sets up shared memory for them. */
static void collectives(int tag) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, tag, 0, &comm);
    for (int i = 0; i < (tag % 16 ? 1 : 40); i++) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, comm);
    MPI_Comm_free(&comm);
}

static int free_inner(MPI_Comm comm, int key, void *inner, void *state) { return MPI_Comm_free(inner); }

static void keyvals(int tag) {
    MPI_Comm outer, inner;
    MPI_Comm_dup(WORLD, &outer), MPI_Comm_dup(WORLD, &inner);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_inner, &value, NULL);
    MPI_Comm_set_attr(outer, value, &inner), MPI_Comm_free_keyval(&value);
    MPI_Comm_set_name(outer, name), MPI_Allreduce(MPI_IN_PLACE, &tag, 1, MPI_INT, MPI_MAX, outer);
    MPI_Comm_free(&outer);
}

static void sessions(int tag) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(INFO, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, name, INFO, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}

static void ports(int tag) {
    char port[MPI_MAX_PORT_NAME];
    if (rank != 0) return;
    MPI_Open_port(INFO, port);
    MPI_Publish_name(name, INFO, port), MPI_Unpublish_name(name, INFO, port);
    MPI_Close_port(port);
}

static void windows(int tag) {
    static char room[MOST_ROUNDS];
    MPI_Win win;
    void *base;
    if (tag % 2) MPI_Win_create_dynamic(INFO, WORLD, &win), MPI_Win_attach(win, room + tag, 1);
    else MPI_Win_allocate(tag, 1, INFO, WORLD, &base, &win);
    MPI_Win_free(&win);
}

static void files(int tag) {
    MPI_File file;
    CHECK(!MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, INFO, &file));
    CHECK(!MPI_File_set_view(file, tag, MPI_INT, MPI_INT, "native", INFO));
    CHECK(!MPI_File_write_shared(file, &tag, 1, MPI_INT, MPI_STATUS_IGNORE) && !MPI_File_close(&file));
}

/* A freed handle rests until 4,096 more of its kind have been freed, so the tables grow until then. */
static void fill_tables(void) {
    for (int i = 0; i < 4200; i++) {
        MPI_Comm comm;
        MPI_Win win;
        MPI_File file;
        MPI_Comm_dup(MPI_COMM_SELF, &comm), MPI_Comm_free(&comm);
        MPI_Win_create(NULL, 0, 1, INFO, MPI_COMM_SELF, &win), MPI_Win_free(&win);
        CHECK(!MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_RDWR, INFO, &file));
        MPI_File_close(&file);
    }
}

static void fill_tables_of_sessions(void) {
    for (int i = 0; i < 4200; i++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Session_init(INFO, MPI_ERRORS_ARE_FATAL, &session), MPI_Session_finalize(&session);
        MPI_Comm_group(WORLD, &group), MPI_Group_free(&group);
    }
}

struct Use {
    long heap, mappings, descriptors;
};

static struct Use use(void) {
    /* The barriers of freed communicators end in the background. */
    for (int i = 0; i < 8; i++) MPI_Barrier(WORLD), MPI_Iprobe(0, 0, MPI_COMM_SELF, &value, MPI_STATUS_IGNORE);
    struct Use use = {mallinfo2().uordblks + mallinfo2().hblkhd};
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = getc(maps)) != EOF;) use.mappings += letter == '\n';
    fclose(maps);
    DIR *descriptors = opendir("/proc/self/fd");
    while (readdir(descriptors)) use.descriptors++;
    closedir(descriptors);
    return use;
}

/* Queues grow by up to 20 kB at any time, when a rank happens to run ahead. But a leak shows each time that the rounds
 * are trebled, and the last time it is more than that. */
static void stays_flat(const char *what, void (*round)(int)) {
    struct Use before = use();
    for (int tag = 0, end = FIRST_ROUNDS;; end *= 3) {
        int rounds = end - tag;
        for (; tag < end; tag++) {
            if (tag % 8 == 0) MPI_Barrier(WORLD);
            sprintf(name, "name %d", tag);
            round(tag);
        }
        struct Use after = use();
        long heap = after.heap - before.heap, mappings = after.mappings - before.mappings;
        long descriptors = after.descriptors - before.descriptors;
        int grew = heap > MOST_BYTES_A_ROUND * rounds || mappings > 20 || descriptors > 20;
        if (grew && end == MOST_ROUNDS)
            FAIL("%s: %d rounds left %ld bytes, %ld mappings and %ld descriptors", what, rounds, heap, mappings, descriptors);
        MPI_Allreduce(MPI_IN_PLACE, &grew, 1, MPI_INT, MPI_LOR, WORLD);
        if (!grew && end > FIRST_ROUNDS) return;
        before = after;
    }
}

#define STAYS_FLAT(round) stays_flat(#round, round)

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 2 && size == 2);
    path = argv[1];
    MPI_Comm_group(WORLD, &all), MPI_Comm_group(MPI_COMM_SELF, &own), MPI_Group_difference(all, own, &others);
    fill_tables();
    STAYS_FLAT(create_group), STAYS_FLAT(from_groups), STAYS_FLAT(intercomm), STAYS_FLAT(partitioned);
    STAYS_FLAT(matching), STAYS_FLAT(collectives);
    STAYS_FLAT(keyvals), STAYS_FLAT(ports), STAYS_FLAT(windows), STAYS_FLAT(files);
    /* Last, since a session makes the library ready for threads. */
    fill_tables_of_sessions();
    STAYS_FLAT(sessions);
    return check_finalize();
}
