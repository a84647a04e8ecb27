/* Prints what a process can learn of how it was started. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments, char **environment) {
    char name[16] = "", program[4096] = "";
    if (prctl(PR_GET_NAME, name) || readlink("/proc/self/exe", program, sizeof program - 1) < 0) return 1;
    printf("%s, which is %s, with %s children\n", name, program, wait(NULL) < 0 ? "no" : "some");
    for (int i = 0; i < count; i++) printf("argument '%s'\n", arguments[i]);
    for (int descriptor = 0; descriptor < 100; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf("descriptor %d\n", descriptor);
    while (*environment) puts(*environment++);

    /* Go's runtime finds the auxiliary vector in this way. */
    unsigned long *pair = (unsigned long *)environment + 1;
    while (pair[0] && pair[0] != AT_PAGESZ) pair += 2;
    return pair[1] != getauxval(AT_PAGESZ);
}
