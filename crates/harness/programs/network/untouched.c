/* A library that Tutti loads must leave the process's signals, environment and memory functions as they were. */
#define _GNU_SOURCE
#include "check.h"
#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <unistd.h>

static const char *const HOOKED[] = {"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk", "malloc", "free"};

static int print_linkage(struct dl_phdr_info *program, size_t len, void *out) {
    (void)len;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = program->dlpi_phdr + i;
        for (size_t at = 0; part->p_type == PT_GNU_RELRO && at < part->p_memsz; at += sizeof(void *))
            fprintf(out, "linkage %zu: %p\n", at, *(void **)(program->dlpi_addr + part->p_vaddr + at));
    }
    return 1;
}

static char *snapshot(void) {
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        Dl_info handler = {.dli_fname = ""};
        dladdr((void *)action.sa_handler, &handler);
        fprintf(out, "signal %d: %s\n", signal, strstr(handler.dli_fname, "libuc") ? "UCX's" : "not UCX's");
    }
    for (char **variable = environ; *variable; variable++) fprintf(out, "variable %s\n", *variable);
    for (size_t i = 0; i < sizeof HOOKED / sizeof *HOOKED; i++) {
        const unsigned long *code = dlsym(RTLD_DEFAULT, HOOKED[i]);
        fprintf(out, "code of %s: %lx %lx\n", HOOKED[i], code[0], code[1]);
    }
    dl_iterate_phdr(print_linkage, out);
    fclose(out);
    return text;
}

static void check_other_threads_block_signals(void) {
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));) {
        char line[300];
        unsigned long blocked = 0;
        if (atoi(thread->d_name) == 0 || atoi(thread->d_name) == getpid()) continue;
        snprintf(line, sizeof line, "/proc/self/task/%s/status", thread->d_name);
        FILE *status = fopen(line, "r");
        while (fgets(line, sizeof line, status)) sscanf(line, "SigBlk: %lx", &blocked);
        CHECK(blocked >> (SIGUSR1 - 1) & 1);
        fclose(status);
    }
    closedir(threads);
}

int main(void) {
    static char out[1 << 20], in[1 << 20];
    char *before = snapshot();
    check_init();
    MPI_Sendrecv(out, sizeof out, MPI_BYTE, 1 - rank, 0, in, sizeof in, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD));
    char *after = snapshot();
    while (before || after) {
        const char *old = before ? strsep(&before, "\n") : "", *new = after ? strsep(&after, "\n") : "";
        if (strcmp(old, new)) FAIL("`%s` has become `%s`", old, new);
    }
    check_other_threads_block_signals();
    return check_finalize();
}
