/* Two ranks that talk while the mishap named by the argument befalls them. */
#include "check.h"
#include <arpa/inet.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PIECE = 100000, FIRST_PORT = 7000 };
static char data[3 << 20];

static void greet(void) {
    int theirs;
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 0, &theirs, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(theirs, 1 - rank);
}

static int is_tcp(int descriptor) {
    int protocol = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    return protocol == IPPROTO_TCP;
}

static void count_sockets(void) {
    int count = 0;
    greet();
    MPI_Barrier(MPI_COMM_WORLD);
    for (int descriptor = 0; descriptor < 1024; descriptor++) count += is_tcp(descriptor);
    printf("%d sockets\n", count);
}

/* Calls on both of this job's ports, and says nothing, a little, or much nonsense. */
static void strays(void) {
    for (size_t i = 0; i < 1000; i++) data[i] = (char)(i * i);
    for (int i = 0; i < 300; i++) {
        struct sockaddr_in address = {AF_INET, htons(FIRST_PORT + i % 2), {htonl(INADDR_LOOPBACK)}, {0}};
        int stray = socket(AF_INET, SOCK_STREAM, 0);
        CHECK_EQ(connect(stray, (struct sockaddr *)&address, sizeof address), 0);
        send(stray, data, i % 30 ? i % 3 : 1000, MSG_NOSIGNAL);
    }
    greet();
}

/* Rank 1 is stopped, with its socket full, for longer than btl_tcp_timeout. */
static void stopped(void) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 1) raise(SIGSTOP);
    if (rank == 0 && fork() == 0) sleep(4), kill(pid, SIGCONT), _exit(0);
    for (int i = 0; i < 400; i++) {
        if (rank == 0) data[PIECE - 1] = (char)i, MPI_Send(data, PIECE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(data, PIECE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(data[PIECE - 1], (char)i);
    }
}

/* Rank 1's connections end as if it had died, but no launcher can tell. */
static void vanishes(void) {
    greet();
    for (int descriptor = 0; rank == 1 && descriptor < 1024; descriptor++)
        if (is_tcp(descriptor)) shutdown(descriptor, SHUT_WR);
    pause();
}

/* Rank 0 runs `command` between greetings, while rank 1 waits. */
static void cut(const char *command) {
    greet();
    if (rank == 0) CHECK_EQ(system(command), 0);
    greet();
    greet();
    FAIL("the link still works");
}

static void forks(void) {
    MPI_Request request;
    int status;
    if (rank == 0) memset(data, 7, sizeof data), MPI_Isend(data, sizeof data, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &request);
    else MPI_Irecv(data, sizeof data, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &request);
    for (int i = 0; i < 3; i++) {
        greet();
        pid_t child = fork();
        for (size_t at = 0; child == 0 && at < sizeof data; at += 1024) CHECK(data[at] == 7 || (rank && !data[at]));
        if (child == 0) exit(0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    CHECK_EQ(system("true"), 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (size_t at = 0; at < sizeof data; at += 1024) CHECK_EQ(data[at], 7);
}

/* Rank 1 is sent 200 MB of short messages, and at first receives none. */
static void flood(void) {
    struct rusage usage;
    greet();
    if (rank == 1) sleep(1);
    for (int i = 0; i < 50000; i++) {
        if (rank == 0) MPI_Send(data, 4000, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(data, 4000, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 100000);
}

static void one_way(void) {
    for (int i = 0; i < 10; i++) {
        if (rank == 0) MPI_Send(data, 10000, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(data, 10000, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Both ranks send 256 KiB before they receive, and take back as much. */
static void head_to_head(void) {
    enum { LENGTH = 256 << 10 };
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    memset(data, 1 + rank, LENGTH);
    MPI_Isend(data, LENGTH, MPI_BYTE, 1 - rank, 1, MPI_COMM_WORLD, &request);
    for (int i = 0; i < 8; i++) MPI_Send(data, LENGTH, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
    for (int i = 0; i < 8; i++) {
        memset(data, 0, LENGTH);
        MPI_Recv(data, LENGTH, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < LENGTH; at++) CHECK_EQ(data[at], 2 - rank);
    }
}

int main(int argc, char **argv) {
    check_init();
    CHECK(argc > 1 && size == 2);
    if (!strcmp(argv[1], "sockets")) count_sockets();
    else if (!strcmp(argv[1], "strays")) strays();
    else if (!strcmp(argv[1], "stopped")) stopped();
    else if (!strcmp(argv[1], "vanishes")) vanishes();
    else if (!strcmp(argv[1], "cut")) cut(argv[2]);
    else if (!strcmp(argv[1], "forks")) forks();
    else if (!strcmp(argv[1], "flood")) flood();
    else if (!strcmp(argv[1], "one_way")) one_way();
    else if (!strcmp(argv[1], "head_to_head")) head_to_head();
    else if (!strcmp(argv[1], "lingers")) greet();
    else FAIL("no such mishap");
    check_finalize();
    /* The other rank's exit must not trouble one that is still there. */
    if (rank == 0 && !strcmp(argv[1], "lingers")) usleep(1500000);
    return 0;
}
