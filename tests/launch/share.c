/* Preloaded, this makes every path with "/share/" in it behave like a network share.
 * REFUSED lists what fails there, out of: bind connect link chmod flock. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define REAL(name) ((int (*)())dlsym(RTLD_NEXT, name))

static int refuses(const char *call, const char *path) {
    if (!strstr(path, "/share/") || !strstr(getenv("REFUSED"), call)) return 0;
    errno = EOPNOTSUPP;
    return 1;
}

static const char *path_of(const struct sockaddr *address) {
    return address->sa_family == AF_UNIX ? ((const struct sockaddr_un *)address)->sun_path : "";
}

int bind(int fd, const struct sockaddr *address, socklen_t size) {
    return refuses("bind", path_of(address)) ? -1 : REAL("bind")(fd, address, size);
}

int connect(int fd, const struct sockaddr *address, socklen_t size) {
    return refuses("connect", path_of(address)) ? -1 : REAL("connect")(fd, address, size);
}

int link(const char *from, const char *to) {
    return refuses("link", to) ? -1 : REAL("link")(from, to);
}

int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags) {
    return refuses("link", to) ? -1 : REAL("linkat")(from_dir, from, to_dir, to, flags);
}

int chmod(const char *path, mode_t mode) {
    return refuses("chmod", path) ? -1 : REAL("chmod")(path, mode);
}

int flock(int fd, int operation) {
    char name[32], path[4096] = "";
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    if (readlink(name, path, sizeof path - 1) > 0 && refuses("flock", path)) return -1;
    return REAL("flock")(fd, operation);
}
