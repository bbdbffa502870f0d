#include "daemon/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/paths.h"

#define OWN_SOCKET "own-socket"
#define OWN_LOCK "own-lock"

static int failure(struct error *error, const char *verb, const char *path) {
    return error_set(error, -errno, "cannot %s %s: %s; choose another place with --socket", verb,
                     path, strerror(errno));
}

static int in_use(const struct listener *listener, struct error *error) {
    return error_set(error, -EADDRINUSE,
                     "another daemon is already serving %s; stop it, or choose another --socket",
                     listener->address.sun_path);
}

static void name_lock(struct listener *listener) {
    snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock",
             listener->address.sun_path);
}

/* Of two daemons that start at once, both would find the socket stale; the lock admits one. */
static int take_lock(struct listener *listener, struct error *error) {
    name_lock(listener);
    for (;;) {
        const int lock = open(listener->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (lock < 0)
            return failure(error, "create", listener->lock_path);
        struct stat status;
        if (flock(lock, LOCK_EX | LOCK_NB) < 0 || fstat(lock, &status) < 0) {
            const int r = errno == EWOULDBLOCK ? in_use(listener, error)
                                               : failure(error, "lock", listener->lock_path);
            close(lock);
            return r;
        }
        if (status.st_nlink > 0) {
            listener->lock = lock;
            return 0;
        }
        close(lock); /* its last holder removed it as we opened it */
    }
}

static int remove_stale(struct listener *listener, struct error *error) {
    const char *path = listener->address.sun_path;
    struct stat status;
    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST,
                         "%s exists and is not a socket; move it, or choose another --socket",
                         path);
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return failure(error, "check", path);
    const bool stale =
        connect(probe, (const void *)&listener->address, sizeof listener->address) < 0 &&
        errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return in_use(listener, error);
    listener->was_stale = true;
    return unlink(path) < 0 ? failure(error, "remove the stale socket", path) : 0;
}

static int start_listening(struct listener *listener, int type, bool is_for_all,
                           struct error *error) {
    const int descriptor = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* The file takes the mode that the socket has when it is bound, less the umask. */
    if (descriptor < 0 || fchmod(descriptor, 0600) < 0 ||
        bind(descriptor, (const void *)&listener->address, sizeof listener->address) < 0 ||
        (is_for_all && chmod(listener->address.sun_path, 0666) < 0) ||
        listen(descriptor, SOMAXCONN) < 0) {
        const int r = failure(error, "listen on", listener->address.sun_path);
        if (descriptor >= 0)
            close(descriptor);
        return r;
    }
    listener->socket = descriptor;
    return 0;
}

int listener_open(struct listener *listener, const struct sockaddr_un *address, int type,
                  bool is_for_all, struct error *error) {
    if (listener->socket >= 0 && strcmp(listener->address.sun_path, address->sun_path) == 0 &&
        chmod(address->sun_path, is_for_all ? 0666 : 0600) == 0)
        return 0;
    listener_close(listener);
    *listener = (struct listener){.address = *address, .socket = -1, .lock = -1};
    int r = socket_make_folder(*address, is_for_all, error);
    if (r == 0)
        r = take_lock(listener, error);
    if (r == 0)
        r = remove_stale(listener, error);
    if (r == 0)
        r = start_listening(listener, type, is_for_all, error);
    if (r < 0)
        listener_close(listener);
    return r;
}

static bool read_address(struct listener *listener) {
    socklen_t size = sizeof listener->address - 1;
    return getsockname(listener->socket, (void *)&listener->address, &size) == 0;
}

bool listener_take(struct listener *listener, const char *name, int descriptor) {
    if (strcmp(name, OWN_LOCK) == 0) {
        listener->lock = descriptor;
        return true;
    }
    if (strcmp(name, OWN_SOCKET) == 0) {
        listener->socket = descriptor;
        read_address(listener);
        name_lock(listener);
        return true;
    }
    if (sd_is_socket(descriptor, AF_UNSPEC, 0, -1) <= 0)
        return false;
    if (listener->inherited++ == 0)
        listener->socket = descriptor;
    else
        close(descriptor);
    return true;
}

int listener_adopt(struct listener *listener, struct error *error) {
    /* Only a Unix socket tells who a client is, and can carry descriptors. */
    if (listener->inherited == 1 &&
        sd_is_socket_unix(listener->socket, SOCK_STREAM, 1, NULL, 0) > 0 &&
        read_address(listener) && listener->address.sun_path[0] &&
        fcntl(listener->socket, F_SETFL, O_NONBLOCK) == 0)
        return 0;
    listener_close(listener);
    return error_set(error, -EINVAL,
                     "cannot use what systemd has passed; give the socket unit one ListenStream= "
                     "with a path, and Accept=no");
}

void listener_bequeath(struct listener *listener, struct handover *handover) {
    handover_add(handover, listener->inherited ? "socket" : OWN_SOCKET, listener->socket);
    if (!listener->inherited)
        handover_add(handover, OWN_LOCK, listener->lock);
}

void listener_close(struct listener *listener) {
    if (listener->socket >= 0) {
        if (!listener->inherited)
            unlink(listener->address.sun_path);
        close(listener->socket);
    }
    if (listener->lock >= 0) {
        unlink(listener->lock_path);
        close(listener->lock);
    }
    listener->socket = listener->lock = -1;
}
