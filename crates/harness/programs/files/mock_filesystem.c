/* Preloaded, this makes the working directory pass for the file system that MOCK_FILESYSTEM names:
 *
 *   lustre          has layouts, with the limits in Lustre's manual, on 8 targets
 *   beegfs          has locks that stay on their node, as by default
 *   beegfs-global   has tuneUseGlobalFileLocks
 *   no-locks        is unknown to Tutti, and refuses locks
 *   local-locks     is unknown, and grants every lock
 *   global-locks    is unknown, and has the kernel's locks
 *
 * A layout is kept in a second file. Each lock adds a line to the file `locks`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define LAST_ARGUMENT(type, name, previous) \
    va_list list; \
    va_start(list, previous); \
    type name = va_arg(list, type); \
    va_end(list)

enum { TARGETS = 8, DELAY_LAYOUT = O_NOCTTY | O_ASYNC };

struct layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t stripe_bytes;
    uint16_t stripe_count, first_target;
};

static const struct layout DEFAULT = {0x0bd10bd0, 1, {0, 0}, 1 << 20, 1, 0};

static int is(const char *name) { return !strcmp(getenv("MOCK_FILESYSTEM"), name); }
static int is_beegfs(void) { return is("beegfs") || is("beegfs-global"); }
static int failure(int cause) { return errno = cause, -1; }

/* Creates a file with these contents, unless it exists. */
static int store(const char *path, int flags, const void *data, size_t len) {
    int fd = REAL(open)(path, O_WRONLY | O_CREAT | flags, 0600);
    return fd < 0 ? -1 : (write(fd, data, len), close(fd));
}

static const char *layout_file(int fd) {
    static __thread char path[4200];
    char link[32];
    sprintf(link, "/proc/self/fd/%d", fd);
    strcpy(path + readlink(link, path, 4096), ".layout");
    return path;
}

int fstatfs(int fd, struct statfs *status) {
    int result = REAL(fstatfs)(fd, status);
    status->f_type = is("lustre") ? 0x0bd00bd0 : is_beegfs() ? 0x19830326 : 0x12345678;
    return result;
}

/* A file that is opened for writing gets the default layout, unless it has one or the caller asks to delay. */
int open64(const char *path, int flags, ...) {
    LAST_ARGUMENT(int, mode, flags);
    int fd = REAL(open64)(path, flags, mode), cause = errno;
    if (fd >= 0 && is("lustre") && path[0] != '/' && flags & O_RDWR && (flags & DELAY_LAYOUT) != DELAY_LAYOUT)
        store(layout_file(fd), O_EXCL, &DEFAULT, sizeof DEFAULT);
    return errno = cause, fd;
}

static int set_layout(int fd, struct layout layout) {
    if (layout.magic != DEFAULT.magic || layout.stripe_bytes % 65536) return failure(EINVAL);
    if (layout.stripe_count > 2000 && layout.stripe_count != 0xffff) return failure(EINVAL);
    if (layout.first_target >= TARGETS && layout.first_target != 0xffff) return failure(EINVAL);
    if (!layout.stripe_bytes) layout.stripe_bytes = DEFAULT.stripe_bytes;
    if (!layout.stripe_count) layout.stripe_count = DEFAULT.stripe_count;
    if (layout.stripe_count > TARGETS) layout.stripe_count = TARGETS;
    return store(layout_file(fd), O_EXCL, &layout, sizeof layout);
}

int ioctl(int fd, unsigned long request, ...) {
    LAST_ARGUMENT(void *, argument, request);
    if (is("lustre") && request == 0x4008669a) return set_layout(fd, *(struct layout *)argument);
    if (is_beegfs() && request == 0x90046617) {
        char settings[64];
        sprintf(argument, "settings.%d", getpid());
        int len = sprintf(settings, "tuneRemoteFSync = 1\ntuneUseGlobalFileLocks = %d\n", is("beegfs-global"));
        return store(argument, 0, settings, len);
    }
    return REAL(ioctl)(fd, request, argument);
}

ssize_t fgetxattr(int fd, const char *name, void *value, size_t size) {
    int stored = strcmp(name, "lustre.lov") ? -1 : REAL(open)(layout_file(fd), O_RDONLY);
    if (stored < 0) return failure(ENODATA);
    ssize_t len = read(stored, value, size);
    return close(stored), len;
}

int fcntl(int fd, int command, ...) {
    LAST_ARGUMENT(void *, argument, command);
    if (command == F_OFD_SETLK || command == F_OFD_SETLKW) {
        store("locks", O_APPEND, "lock\n", 5);
        if (is("no-locks")) return failure(ENOSYS);
        if (is("local-locks")) return 0;
    }
    return REAL(fcntl)(fd, command, argument);
}
