/* The floor: one room, one send() for each push, no parsing and no buffers. Linux only. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 1 << 20, PING_SLICES = 100, EVENTS = 256 };

static char watching[MAX_FD];
static int highest_fd, count, recent, changed;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int count_frame(char *out) {
    int size = sprintf(out + 2,
                       "{\"type\":\"count\",\"room\":\"bench\",\"count\":%d,\"recent\":%d,"
                       "\"total\":%d,\"counters\":{},\"interval\":15}",
                       count, recent, recent);
    out[0] = (char)0x81;
    out[1] = (char)size;
    return size + 2;
}

static void send_to_viewers(const char *frame, int size, int first_fd, int stride) {
    for (int fd = first_fd; fd <= highest_fd; fd += stride)
        if (watching[fd]) send(fd, frame, size, MSG_NOSIGNAL);
}

static void admit(int fd, const char *key) {
    char text[64], reply[512];
    unsigned char digest[SHA_DIGEST_LENGTH], proof[32];
    int size = sprintf(text, "%.24s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    EVP_EncodeBlock(proof, SHA1((unsigned char *)text, size, digest), sizeof digest);
    watching[fd] = changed = 1;
    count++, recent++;
    if (fd > highest_fd) highest_fd = fd;
    size = sprintf(reply,
                   "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
                   "Connection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n",
                   proof);
    send(fd, reply, size + count_frame(reply + size), MSG_NOSIGNAL);
}

static void read_from(int fd) {
    static const char header[] = "Sec-WebSocket-Key: ";
    char data[4096], *key;
    ssize_t size = recv(fd, data, sizeof data - 1, 0);
    data[size > 0 ? size : 0] = 0;
    if (watching[fd]) {
        if (size > 0 && data[0] != (char)0x88) return;
        watching[fd] = 0, changed = 1, count--;
    } else if ((key = strcasestr(data, header))) {
        admit(fd, key + sizeof header - 1);
        return;
    }
    close(fd);
}

static void watch(int poller, int fd) {
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    double push_interval = atof(argv[2]), ping_step = atof(argv[3]) / PING_SLICES;
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), poller = epoll_create1(0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 4096)) {
        perror("listen");
        return 1;
    }
    watch(poller, listener);

    double next_push = 0, next_ping = now();
    for (int slice = 0;;) {
        struct epoll_event events[EVENTS];
        double wait = (changed && next_push < next_ping ? next_push : next_ping) - now();
        int ready = epoll_wait(poller, events, EVENTS, wait > 0 ? (int)(wait * 1000) + 1 : 0);
        for (int i = 0, fd; i < ready; i++) {
            if (events[i].data.fd != listener)
                read_from(events[i].data.fd);
            else if ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= MAX_FD)
                close(fd);
            else if (fd >= 0)
                watch(poller, fd);
        }
        if (changed && now() >= next_push) {
            char frame[160];
            send_to_viewers(frame, count_frame(frame), 0, 1);
            changed = 0, next_push = now() + push_interval;
        }
        if (now() >= next_ping) {
            send_to_viewers("\x89\x00", 2, slice, PING_SLICES);
            slice = (slice + 1) % PING_SLICES, next_ping += ping_step;
        }
    }
}
