/* With 8 times as many live requests or objects, an operation on each takes about 8 times the CPU time, and not 64.
 * It runs on 1 rank, and the first argument is a file to write. */
#include <time.h>

#include "check.h"

#define SELF MPI_COMM_SELF
#define INFO MPI_INFO_NULL
#define IGNORE MPI_STATUS_IGNORE
#define EACH for (int i = 0; i < n; i++)
#define EACH_BACKWARDS for (int i = n; i--;)
/* The factor is a prime that divides no n. */
#define EACH_SCATTERED for (int step = 0, i = 0; step < n; i = (long)++step * 7919 % n)

enum { FEW = 750, MANY = 8 * FEW, MOST_RATIO = 28, TRIES = 3 };

static MPI_Request requests[MANY], others[MANY];
static int values[MANY], place, flag;
static const char *path;
static char name[32];

static void post(int n) { EACH MPI_Irecv(&values[i], 1, MPI_INT, 0, i, SELF, &requests[i]); }
static void send(int tag) { MPI_Send(&tag, 1, MPI_INT, 0, tag, SELF); }
static void wait_all(int n) { MPI_Waitall(n, requests, MPI_STATUSES_IGNORE); }

static void waitany(int n) {
    post(n);
    EACH_SCATTERED send(i);
    EACH MPI_Waitany(n, requests, &place, IGNORE);
    post(n);
    EACH send(i), MPI_Waitany(n, requests, &place, IGNORE);
    post(n);
    EACH_BACKWARDS send(i), MPI_Waitany(n, requests, &place, IGNORE);
}

static void testany(int n) {
    post(n);
    EACH for (send(i), flag = 0; !flag;) MPI_Testany(n, requests, &place, &flag, IGNORE);
}

static void testall(int n) {
    post(n);
    EACH send(i), MPI_Testall(n, requests, &flag, MPI_STATUSES_IGNORE);
    wait_all(n);
}

static void one_by_one(int n) {
    post(n);
    EACH MPI_Test(&requests[i], &flag, IGNORE);
    EACH_SCATTERED send(i), MPI_Wait(&requests[i], IGNORE);
}

static void cancel_receives(int n) {
    post(n);
    EACH_SCATTERED MPI_Cancel(&requests[i]), MPI_Request_free(&requests[i]);
}

static void cancel_sends(int n) {
    EACH MPI_Issend(&values[i], 1, MPI_INT, 0, 0, SELF, &requests[i]);
    EACH_SCATTERED MPI_Cancel(&requests[i]);
    wait_all(n);
    MPI_Iprobe(0, 0, SELF, &flag, IGNORE);
    CHECK(!flag);
}

static void buffered_sends(int n) {
    static char block[300 << 10];
    void *buffer;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    /* The flushes all wait for a long message, which is received last. */
    MPI_Bsend(block, sizeof block, MPI_CHAR, 0, n, SELF);
    EACH MPI_Bsend(&i, 1, MPI_INT, 0, i, SELF), MPI_Buffer_iflush(&requests[i]);
    EACH_SCATTERED MPI_Recv(&values[i], 1, MPI_INT, 0, i, SELF, IGNORE);
    MPI_Recv(block, sizeof block, MPI_CHAR, 0, n, SELF, IGNORE);
    wait_all(n), MPI_Buffer_detach(&buffer, &flag);
}

static void matched_probes(int n) {
    static MPI_Message messages[MANY];
    EACH send(i);
    EACH_SCATTERED MPI_Mprobe(0, i, SELF, &messages[i], IGNORE);
    EACH MPI_Mrecv(&values[i], 1, MPI_INT, &messages[i], IGNORE);
}

static void tasks(int n) {
    EACH MPI_Isendrecv(&flag, 0, MPI_INT, MPI_PROC_NULL, 0, &values[i], 1, MPI_INT, 0, i, SELF, &requests[i]);
    EACH_SCATTERED send(i), MPI_Wait(&requests[i], IGNORE);
}

static void partitions(int n) {
    static int out[MANY];
    MPI_Psend_init(out, n, 1, MPI_INT, 0, 0, SELF, INFO, &requests[0]);
    MPI_Precv_init(values, n, 1, MPI_INT, 0, 0, SELF, INFO, &requests[1]);
    MPI_Startall(2, requests);
    EACH_SCATTERED MPI_Pready(i, requests[0]), MPI_Parrived(requests[1], i, &flag);
    wait_all(2), MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void partitioned_requests(int n) {
    EACH MPI_Psend_init(&place, 1, 1, MPI_INT, 0, i % 7, SELF, INFO, &others[i]);
    EACH MPI_Precv_init(&values[i], 1, 1, MPI_INT, 0, i % 7, SELF, INFO, &requests[i]);
    MPI_Startall(n, requests), MPI_Startall(n, others);
    EACH_SCATTERED MPI_Pready(0, others[i]), MPI_Wait(&others[i], IGNORE), MPI_Request_free(&others[i]);
    wait_all(n);
    EACH MPI_Request_free(&requests[i]);
}

static void attributes(int n) {
    MPI_Comm comm, copy;
    void *value;
    MPI_Comm_dup(SELF, &comm);
    EACH MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &values[i], NULL);
    EACH MPI_Comm_set_attr(comm, values[i], NULL);
    MPI_Comm_dup(comm, &copy), MPI_Comm_free(&copy);
    EACH_SCATTERED MPI_Comm_get_attr(comm, values[i], &value, &flag), MPI_Comm_delete_attr(comm, values[i]);
    EACH MPI_Comm_free_keyval(&values[i]);
    MPI_Comm_free(&comm);
}

static void info_keys(int n) {
    MPI_Info info;
    char key[MPI_MAX_INFO_KEY + 1];
    MPI_Info_create(&info);
    EACH sprintf(name, "key %d", i), MPI_Info_set(info, name, name);
    EACH {
        MPI_Info_get_nthkey(info, i % 3 % (n - i), key), MPI_Info_get(info, key, sizeof name - 1, name, &flag);
        CHECK(flag && !strcmp(key, name));
        MPI_Info_delete(info, key);
    }
    MPI_Info_free(&info);
}

static void error_classes(int n) {
    EACH MPI_Add_error_class(&values[i]);
    EACH MPI_Remove_error_class(values[i]);
}

static void fortran_kinds(int n) {
    MPI_Datatype type;
    static int made;
    EACH MPI_Type_create_f90_real(made % 15 + 1, made / 15 % 300, &type), made++;
}

static void attachments(int n) {
    MPI_Win win;
    MPI_Aint address;
    MPI_Win_create_dynamic(INFO, SELF, &win);
    EACH MPI_Win_attach(win, &values[i], sizeof(int)), MPI_Win_attach(win, &requests[i], 0);
    MPI_Win_lock_all(0, win);
    EACH MPI_Get_address(&values[i], &address), MPI_Rget(&others[i], 1, MPI_INT, 0, address, 1, MPI_INT, win, &requests[i]);
    wait_all(n), MPI_Win_unlock_all(win);
    EACH_SCATTERED MPI_Win_detach(win, &values[i]), MPI_Win_detach(win, &requests[i]);
    MPI_Win_free(&win);
}

static void file_requests(int n) {
    MPI_File file;
    CHECK(!MPI_File_open(SELF, path, MPI_MODE_CREATE | MPI_MODE_RDWR, INFO, &file));
    EACH MPI_File_iwrite_at(file, i * sizeof(int), &values[i], 1, MPI_INT, &requests[i]);
    wait_all(n), MPI_File_close(&file);
}

static double cost(void (*work)(int), int n) {
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    work(n);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec);
}

/* A busy machine can inflate one measurement, but a quadratic cost shows in each. */
static void is_linear(const char *what, void (*work)(int)) {
    double few, many;
    for (int try = 0; try < TRIES; try++) {
        few = cost(work, FEW), many = cost(work, MANY);
        if (many < MOST_RATIO * few) return;
    }
    FAIL("%s: %d take %.4f s, and %d take %.4f s", what, FEW, few, MANY, many);
}

#define IS_LINEAR(work) is_linear(#work, work)

int main(int argc, char **argv) {
    check_init();
    CHECK(argc == 2 && size == 1);
    path = argv[1];
    IS_LINEAR(waitany), IS_LINEAR(testany), IS_LINEAR(testall), IS_LINEAR(one_by_one);
    IS_LINEAR(cancel_receives), IS_LINEAR(cancel_sends), IS_LINEAR(buffered_sends), IS_LINEAR(matched_probes), IS_LINEAR(tasks);
    IS_LINEAR(partitions), IS_LINEAR(partitioned_requests);
    IS_LINEAR(attributes), IS_LINEAR(info_keys), IS_LINEAR(error_classes), IS_LINEAR(fortran_kinds);
    IS_LINEAR(attachments), IS_LINEAR(file_requests);
    return check_finalize();
}
