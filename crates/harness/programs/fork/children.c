/* Two ranks start children in every way, with messages of every size in flight. */
#define _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MESSAGES = 6, LONGEST = 2 << 20 };
static const int LENGTHS[MESSAGES] = {1, 100, 5000, 60000, 300000, LONGEST};
static char out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];
static MPI_Request requests[2 * MESSAGES];
static MPI_Win window;
static char *program;

/* Programs end MPI in this way, and children inherit it. */
static void finalize_at_exit(void) { MPI_Finalize(); }

static void check_ends_well(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

static void be_forked_child(int round) {
    int value = 0, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Group group;
    for (int i = 0; i < MESSAGES; i++)
        for (int at = 0; at < LENGTHS[i]; at += 1024) {
            CHECK_EQ(out[i][at], 2 * round + rank + 1);
            /* What the child writes must reach neither its parent nor the peer. */
            out[i][at] = in[i][at] = -1;
        }
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Recv(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Barrier(MPI_COMM_WORLD), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Put(&value, 1, MPI_INT, !rank, 0, 1, MPI_INT, window), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Comm_group(MPI_COMM_WORLD, &group), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Type_size(MPI_INT, &value), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
    MPI_Error_string(MPI_Comm_rank(MPI_COMM_WORLD, &value), text, &length);
    CHECK(strstr(text, "was forked"));
    if (round == 1) MPI_Abort(MPI_COMM_WORLD, 0);
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    exit(0);
}

/* A program that a rank runs. With `strict`, it must have no descriptor but the standard three. */
static int be_tool(int strict) {
    DIR *open = opendir("/proc/self/fd");
    for (struct dirent *entry; strict && (entry = readdir(open));) {
        char target[256] = "";
        readlinkat(dirfd(open), entry->d_name, target, sizeof target - 1);
        if (atoi(entry->d_name) > 2 && atoi(entry->d_name) != dirfd(open)) FAIL("inherited %s", target);
    }
    closedir(open);
    setenv("TUTTI_MCA_btl", "sm,self", 1);
    check_init();
    CHECK_EQ(size, 1);
    return MPI_Finalize();
}

static void run_tool(int round, char *role) {
    char command[4200], line[16] = "", *arguments[] = {program, role, NULL};
    snprintf(command, sizeof command, "'%s' %s && echo ran >%s", program, role, round ? "&1" : "/dev/null");
    pid_t child;
    if (round == 0) CHECK_EQ(system(command), 0);
    if (round == 1) {
        FILE *pipe = popen(command, "r");
        CHECK(fgets(line, sizeof line, pipe) && !strcmp(line, "ran\n") && pclose(pipe) == 0);
    }
    if (round == 2) CHECK_EQ(posix_spawn(&child, program, NULL, NULL, arguments, environ), 0);
    if (round == 3 && (child = fork()) == 0) execv(program, arguments), _exit(1);
    if (round >= 2) check_ends_well(child);
}

int main(int argc, char **argv) {
    const char *role = argc > 1 ? argv[1] : "";
    if (strstr(role, "tool")) return be_tool(!strcmp(role, "tool"));
    int *exposed;
    program = argv[0];
    check_init();
    CHECK_EQ(size, 2);
    if (strcmp(role, "unwary")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    atexit(finalize_at_exit);
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < MESSAGES; i++) {
            memset(out[i], 2 * round + rank + 1, LENGTHS[i]);
            MPI_Irecv(in[i], LENGTHS[i], MPI_BYTE, !rank, i, MPI_COMM_WORLD, &requests[2 * i]);
            MPI_Isend(out[i], LENGTHS[i], MPI_BYTE, !rank, i, MPI_COMM_WORLD, &requests[2 * i + 1]);
        }
        pid_t child = fork();
        if (child == 0) be_forked_child(round);
        run_tool(round, strcmp(role, "lax") ? "tool" : "lax-tool");
        CHECK_EQ(MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
        check_ends_well(child);
        for (int i = 0; i < MESSAGES; i++)
            for (int at = 0; at < LENGTHS[i]; at += 1024) CHECK_EQ(in[i][at], 2 * round + !rank + 1);
    }
    MPI_Win_free(&window);
    if (rank == 0) puts("passed");
    return 0;
}
