/* Objects are freed while calls use them: by another thread, or with an argument, by a callback at the lowest thread
 * level. The test has the C library overwrite freed memory. */
#include <pthread.h>

#include "check.h"

enum { LONG = 1 << 18 };

static MPI_Comm comm;
static MPI_Datatype type;
static MPI_Op op;
static int out[LONG], in[LONG];

static void free_all(void) {
    MPI_Comm others[8];
    MPI_Comm_free(&comm), MPI_Type_free(&type), MPI_Op_free(&op);
    /* These would take the memory of the freed one. */
    for (int i = 0; i < 8; i++) MPI_Comm_dup(MPI_COMM_SELF, &others[i]);
    for (int i = 0; i < 8; i++) MPI_Comm_free(&others[i]);
}

static void free_and_add(void *from, void *to, int *count, MPI_Datatype *items) {
    if (comm != MPI_COMM_NULL) free_all();
    for (int i = 0; i < *count; i++) ((int *)to)[i] += ((int *)from)[i];
}

static void make_all(void) {
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Type_contiguous(1, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Op_create(free_and_add, 1, &op);
}

/* The message is too long, and the error must reach the handler of the freed communicator. */
static void *exchange(void *unused) {
    CHECK_CLASS(MPI_Sendrecv(out, LONG, type, 1, 0, in, 1, type, 1, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    return unused;
}

static void *replace(void *unused) {
    CHECK(!MPI_Sendrecv_replace(in, LONG, type, 1, 0, 1, 0, comm, MPI_STATUS_IGNORE) && in[1] == 1);
    return unused;
}

static void *reduce(void *unused) {
    CHECK(!MPI_Allreduce(out, in, LONG, type, op, comm) && in[LONG - 1] == 2 * (LONG - 1));
    return unused;
}

static void answer(void) {
    MPI_Send(out, 2, MPI_INT, 0, 0, comm);
    MPI_Recv(in, LONG, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
}

/* Rank 0 frees the objects once rank 1 has seen the message of its thread. */
static void during(void *(*call)(void *)) {
    pthread_t thread;
    make_all();
    if (rank == 0) pthread_create(&thread, NULL, call, NULL);
    if (rank == 1) MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) free_all();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) pthread_join(thread, NULL);
    if (rank == 1) answer(), free_all();
}

static pthread_barrier_t turn;

/* Stays in the first call until the main thread has freed the objects. */
static void add_slowly(void *from, void *to, int *count, MPI_Datatype *items) {
    static int calls;
    if (calls++ == 0) pthread_barrier_wait(&turn), pthread_barrier_wait(&turn);
    for (int i = 0; i < *count; i++) ((int *)to)[i] += ((int *)from)[i];
}

static void during_a_reduction(void) {
    pthread_t thread;
    make_all();
    MPI_Op_free(&op), MPI_Op_create(add_slowly, 1, &op);
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, reduce, NULL);
    pthread_barrier_wait(&turn);
    free_all();
    pthread_barrier_wait(&turn);
    pthread_join(thread, NULL);
}

static int free_original(MPI_Comm old, int key, void *state, void *value, void *copy, int *flag) {
    *flag = 0;
    if (comm != MPI_COMM_NULL) free_all();
    return MPI_SUCCESS;
}

static void by_callbacks(void) {
    MPI_Comm copy;
    MPI_Request request;
    int key;
    make_all();
    reduce(NULL);
    if (comm != MPI_COMM_NULL) free_all();

    make_all();
    MPI_Comm_create_keyval(free_original, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    CHECK(!MPI_Comm_idup(comm, &copy, &request) && comm == MPI_COMM_NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(!MPI_Barrier(copy));
    MPI_Comm_free(&copy), MPI_Comm_free_keyval(&key);
}

static void before_a_wait(void) {
    MPI_Request request;
    make_all();
    MPI_Irecv(in, 1, type, 1 - rank, 0, comm, &request);
    MPI_Send(out, 2, type, 1 - rank, 0, comm);
    free_all();
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
}

int main(int argc, char **argv) {
    check_init_thread(argc > 1 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    CHECK_EQ(size, 2);
    for (int i = 0; i < LONG; i++) out[i] = i;
    if (argc == 1) during(exchange), during(replace), during_a_reduction();
    by_callbacks();
    before_a_wait();
    return check_finalize();
}
