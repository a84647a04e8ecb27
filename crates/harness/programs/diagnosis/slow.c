/* Two ranks look deadlocked for longer than a verdict takes, in the way that the argument names, and then finish. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

enum { SECONDS = 5 };

static int value, work_millis = SECONDS * 1000;
static sem_t rung;
static MPI_Request generalized;

static void send_one(void) { MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD); }
static void receive_one(void) { MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void ring(int signal) { sem_post(&rung); }

static void *sleep_and_send(void *unused) {
    sleep(SECONDS);
    send_one();
    return unused;
}

/* It waits with no time limit, as an idle thread of a pool does. */
static void *await_alarm_and_send(void *unused) {
    signal(SIGALRM, ring);
    alarm(SECONDS);
    while (sem_wait(&rung)) continue;
    send_one();
    return unused;
}

static void *sleep_and_complete(void *unused) {
    usleep(work_millis * 1000);
    MPI_Grequest_complete(generalized);
    return unused;
}

static void in_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    receive_one();
    pthread_join(thread, NULL);
}

static void stopped(void) {
    pid_t parent = getpid();
    if (fork() == 0) {
        /* By then this rank has said that it has stalled. */
        usleep(1500000);
        kill(parent, SIGSTOP);
        sleep(SECONDS);
        kill(parent, SIGCONT);
        _exit(0);
    }
}

static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }

static void request(void) {
    pthread_t thread;
    MPI_Grequest_start(query, release, cancel, NULL, &generalized);
    MPI_Request copy = generalized;
    pthread_create(&thread, NULL, sleep_and_complete, NULL);
    MPI_Wait(&copy, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
}

static void port(void) {
    char name[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "timeout", "5");
    MPI_Open_port(MPI_INFO_NULL, name);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Comm_accept(name, info, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
}

/* Both ranks are held back until their budgets grow. */
static void flood(void) {
    static char block[1024];
    for (int i = 0; i < 100; i++) {
        MPI_Send(block, sizeof block, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD);
        MPI_Iprobe(1 - rank, 2, MPI_COMM_WORLD, &value, MPI_STATUS_IGNORE);
        usleep(1000);
    }
    for (int i = 0; i < 100; i++)
        MPI_Recv(block, sizeof block, MPI_CHAR, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const char *way = argv[1];
    if (!strcmp(way, "brief_request")) way = "request", work_millis = 3500;
    int threaded = !strcmp(way, "thread") || !strcmp(way, "alarm");
    check_init_thread(threaded || !strcmp(way, "request") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    sem_init(&rung, 0, 0);
    if (!strcmp(way, "flood")) flood();
    if (rank == 1) {
        if (!strcmp(way, "stopped")) stopped();
        receive_one();
        if (threaded) send_one();
    } else if (threaded) {
        in_thread(strcmp(way, "alarm") ? sleep_and_send : await_alarm_and_send);
    } else {
        if (!strcmp(way, "rank")) sleep(SECONDS);
        if (!strcmp(way, "request")) request();
        if (!strcmp(way, "port")) port();
        /* The message reaches the stopped rank's ring, and the answer to it cannot come. */
        if (!strcmp(way, "stopped")) sleep(2);
        MPI_Ssend(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    return check_finalize();
}
