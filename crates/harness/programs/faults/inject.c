/* Makes system calls of a job's processes fail, through a seccomp filter, which also sees calls that bypass libc.
 *
 *     inject count NUMBER,NUMBER,... COMMAND...
 *     inject fail NUMBER SUBJECT ERRNO FIRST LAST COMMAND...
 *
 * A subject is a rank's number, or -1 for mpirun. `count` prints "counted: SUBJECT NUMBER CALLS" for the first two ranks
 * and mpirun. `fail` makes the subject's calls from the FIRST to the LAST, counted from 1, give ERRNO without being made.
 * The exit status is the command's, or 128 more than its signal.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_NUMBERS = 64, MAX_NUMBER = 512, MPIRUN = -1, RANKS = 2 };

static _Noreturn void die(const char *what) {
    fprintf(stderr, "inject: %s: %s\n", what, strerror(errno));
    _exit(125);
}

static size_t read_proc(pid_t thread, const char *name, void *into, size_t room) {
    char path[64];
    sprintf(path, "/proc/%d/%s", thread, name);
    int file = open(path, O_RDONLY);
    ssize_t length = read(file, into, room);
    close(file);
    return length < 0 ? 0 : length;
}

static int subject_of(pid_t thread) {
    static char variables[1 << 18];
    size_t length = read_proc(thread, "environ", variables, sizeof variables - 1);
    variables[length] = 0;
    for (char *variable = variables; variable < variables + length; variable += strlen(variable) + 1)
        if (!strncmp(variable, "PMI_RANK=", 9)) return atoi(variable + 9);
    return MPIRUN;
}

/* Whether the dynamic loader made the call. It is the same file as this program's. */
static bool is_from_loader(const struct seccomp_notif *call) {
    const Elf64_Ehdr *loader = (void *)getauxval(AT_BASE);
    const Elf64_Phdr *segments = (void *)((char *)loader + loader->e_phoff);
    size_t span = 0;
    for (int i = 0; i < loader->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD) span = segments[i].p_vaddr + segments[i].p_memsz;
    Elf64_auxv_t vector[64];
    for (size_t i = 0, count = read_proc(call->pid, "auxv", vector, sizeof vector) / sizeof *vector; i < count; i++)
        if (vector[i].a_type == AT_BASE) return call->data.instruction_pointer - vector[i].a_un.a_val < span;
    return false;
}

/* Leaves out the uses of a call that Linux never fails or Tutti does not make, and the output by which the job is judged. */
static bool can_fail(const struct seccomp_notif *call) {
    int number = call->data.nr, command = call->data.args[1];
    if (number == SYS_futex) return (command & FUTEX_CMD_MASK) == FUTEX_WAIT || (command & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
    /* Rust's own start-up code maps a small stack for signals, and panics if it cannot. */
    if (number == SYS_mmap) return !(call->data.args[3] & MAP_STACK) || call->data.args[1] > 1 << 20;
    if (number == SYS_epoll_ctl) return command == EPOLL_CTL_ADD;
    if (number == SYS_fcntl) return command == F_DUPFD_CLOEXEC || command == F_OFD_SETLKW;
    if (number != SYS_read && number != SYS_write && number != SYS_readv && number != SYS_writev) return true;
    char path[64], target[32] = "";
    sprintf(path, "/proc/%d/fd/%d", call->pid, (int)call->data.args[0]);
    return readlink(path, target, sizeof target - 1) > 0 && strncmp(target, "pipe:", 5) && strncmp(target, "anon_inode:", 11);
}

/* Starts `command` with calls of those numbers sent to this process, and gives the descriptor on which they arrive. */
static int start(char **command, const int *numbers, int count, pid_t *child) {
    struct sock_filter filter[MAX_NUMBERS + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (int i = 0; i < count; i++) filter[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers[i], count - i, 0);
    filter[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    filter[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);

    /* Any call that could pass the descriptor may be filtered, so the child shares this process's table until exec. */
    atomic_int *listener = mmap(NULL, sizeof *listener, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (listener == MAP_FAILED || (*child = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0)) < 0) die("cannot fork");
    if (!*child) {
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        *listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){count + 3, filter});
        if (*listener < 0) die("cannot install the filter");
        execvp(*command, command);
        die(*command);
    }
    while (!*listener) sched_yield();
    if (*listener < 0) exit(125);
    return *listener;
}

int main(int argc, char **argv) {
    bool counts = argc > 3 && !strcmp(argv[1], "count");
    if (!counts && !(argc > 7 && !strcmp(argv[1], "fail"))) return fputs("inject: inject.c has the usage\n", stderr), 125;
    int numbers[MAX_NUMBERS], count = 0, status;
    for (char *word = strtok(argv[2], ","); word && count < MAX_NUMBERS; word = strtok(NULL, ",")) numbers[count++] = atoi(word) % MAX_NUMBER;

    static long seen[RANKS + 1][MAX_NUMBER];
    pid_t child;
    int listener = start(argv + (counts ? 3 : 7), numbers, count, &child);
    struct pollfd watched[] = {{listener, POLLIN}, {syscall(SYS_pidfd_open, child, 0), POLLIN}};
    while (poll(watched, 2, -1) >= 0 && !watched[1].revents) {
        struct seccomp_notif call = {0};
        if (!(watched[0].revents & POLLIN) || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        int subject = subject_of(call.pid);
        if ((counts ? subject < RANKS : subject == atoi(argv[3])) && can_fail(&call) && !is_from_loader(&call)) {
            long nth = ++seen[subject - MPIRUN][call.data.nr];
            if (!counts && nth >= atol(argv[5]) && nth <= atol(argv[6])) answer.flags = 0, answer.error = -atoi(argv[4]);
            if (answer.error && nth == atol(argv[5])) fprintf(stderr, "injected: call %d\n", call.data.nr);
        }
        /* This fails if the caller has been killed or interrupted meanwhile. */
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    waitpid(child, &status, 0);
    for (int subject = MPIRUN; counts && subject < RANKS; subject++)
        for (int i = 0; i < count; i++) printf("counted: %d %d %ld\n", subject, numbers[i], seen[subject - MPIRUN][numbers[i]]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
