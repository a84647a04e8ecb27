/* Two ranks wait for each other until something outside MPI acts, in the way that the argument names. That happens
 * when the test sends rank 0 the signal that it prints, so never before the report. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static const char *way;
static sem_t rung;
static MPI_Request request;
static sigset_t awaited;

static int is(const char *name) { return !strcmp(way, name); }

static void announce(pid_t process, int signal) { printf("signal %d %d\n", process, signal), fflush(stdout); }

static void ring(int signal) { sem_post(&rung); }

/* A word that another process shares holds the number of a thread here, as that of `pthread_join` does. */
static void await_another_process(void) {
    int *word = mmap(NULL, sizeof *word, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), signal;
    pid_t own = *word = getpid();
    if (fork() == 0) {
        /* The grandchild is no child of the rank. */
        if (fork() != 0) _exit(0);
        announce(getpid(), SIGUSR1), sigwait(&awaited, &signal);
        *word = 0, syscall(SYS_futex, word, FUTEX_WAKE, 1);
        _exit(0);
    }
    wait(NULL);
    while (*(volatile int *)word == own) syscall(SYS_futex, word, FUTEX_WAIT, own, NULL);
}

static void *await_and_complete(void *unused) {
    int number = is("sigterm") ? SIGTERM : is("sigint") ? SIGINT : SIGQUIT;
    if (is("shared_memory")) {
        await_another_process();
    } else if (is("sigwait")) {
        announce(getpid(), SIGUSR1), sigwait(&awaited, &number);
    } else {
        signal(number, ring), announce(getpid(), number);
        while (sem_wait(&rung)) continue;
    }
    MPI_Grequest_complete(request);
    return unused;
}

static void *await_and_exit(void *unused) {
    int number;
    announce(getpid(), SIGUSR1), sigwait(&awaited, &number);
    exit(3);
}

static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }

int main(int argc, char **argv) {
    pthread_t thread;
    int number;
    CHECK(argc == 2);
    way = argv[1];
    sem_init(&rung, 0, 0);
    sigemptyset(&awaited), sigaddset(&awaited, SIGUSR1), sigprocmask(SIG_BLOCK, &awaited, NULL);
    check_init_thread(is("watchdog") || is("child") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE);
    if (rank == 0) {
        MPI_Grequest_start(query, release, cancel, NULL, &request);
        if (!is("child")) {
            pthread_create(&thread, NULL, is("watchdog") ? await_and_exit : await_and_complete, NULL);
        } else if (fork() == 0) {
            announce(getpid(), SIGUSR1), sigwait(&awaited, &number), _exit(0);
        } else {
            /* Once the child has gone without a trace, the deadlock is certain. */
            signal(SIGCHLD, SIG_IGN);
        }
        MPI_Request copy = request;
        MPI_Wait(&copy, MPI_STATUS_IGNORE);
        pthread_join(thread, NULL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return check_finalize();
}
