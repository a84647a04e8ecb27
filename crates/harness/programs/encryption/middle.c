/* `middle ADDRESS PORT ACTION CAPTURE` stands between host a of the rig and that address and port. It writes all that
 * passes to the file CAPTURE. It may change, replay or drop the first long piece that comes from a.
 *
 * It listens in the network namespace `middle`, which has that address too, and calls from its own. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

enum { LONG = 1000 };

static void relay(int ends[2], const char *action, int capture) {
    static char bytes[1 << 16];
    struct pollfd waits[2] = {{ends[0], POLLIN}, {ends[1], POLLIN}};
    for (int has_acted = 0; poll(waits, 2, -1) > 0;) {
        int from = !waits[0].revents, copies = 1;
        ssize_t len = read(ends[from], bytes, sizeof bytes);
        if (len <= 0) return;
        CHECK_EQ(write(capture, bytes, len), len);
        if (from == 0 && len >= LONG && !has_acted++) {
            if (!strcmp(action, "change")) bytes[len / 2] ^= 1;
            if (!strcmp(action, "change-length")) bytes[1] ^= 0x40;
            copies = !strcmp(action, "replay") ? 2 : !!strcmp(action, "drop");
        }
        while (copies--)
            if (write(ends[!from], bytes, len) != len) return;
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[2])), {inet_addr(argv[1])}};
    int capture = open(argv[4], O_WRONLY | O_CREAT | O_TRUNC, 0600), own = open("/proc/self/ns/net", O_RDONLY), on = 1;
    CHECK(!setns(open("/run/netns/middle", O_RDONLY), CLONE_NEWNET));
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    CHECK(!bind(listener, (void *)&address, sizeof address) && !listen(listener, 1) && !setns(own, CLONE_NEWNET));
    signal(SIGPIPE, SIG_IGN);
    puts("listening"), fflush(stdout);
    int ends[2] = {accept(listener, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0)};
    CHECK(!connect(ends[1], (void *)&address, sizeof address));
    for (int i = 0; i < 2; i++) setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    relay(ends, argv[3], capture);
    return 0;
}
