/* Preloaded, it stands in for a faulty card: the middle byte of each long piece that goes to `sendmsg` arrives wrong. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/socket.h>

enum { LONG = 200000 };

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    ssize_t (*real)(int, const struct msghdr *, int) = dlsym(RTLD_NEXT, "sendmsg");
    char *middle = &(char){0};
    for (size_t i = 0; i < message->msg_iovlen; i++)
        if (message->msg_iov[i].iov_len >= LONG) middle = (char *)message->msg_iov[i].iov_base + LONG / 2;
    *middle ^= 1;
    ssize_t sent = real(socket, message, flags);
    *middle ^= 1;
    return sent;
}
