#include "daemon/server/holder.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/list.h"
#include "common/log.h"
#include "common/paths.h"
#include "daemon/server/listener.h"
#include "daemon/systemd/notice.h"

struct held {
    struct list link;
    struct notice notice;
};

static struct list all = LIST_INIT(all);

static void obey(const struct notice *notice) {
    if (notice->kind != NOTICE_STORE && notice->kind != NOTICE_REMOVE)
        return;
    LIST_FOR_EACH (struct held, held, &all, link) {
        if (strcmp(held->notice.name, notice->name) == 0) {
            close(held->notice.descriptor);
            list_remove(&held->link);
            free(held);
            break;
        }
    }
    if (notice->kind == NOTICE_REMOVE)
        return;
    struct held *held = malloc(sizeof *held);
    if (!held) {
        log_warning("a buffer will end with the daemon: out of host memory");
        close(notice->descriptor);
        return;
    }
    held->notice = *notice;
    list_append(&all, &held->link);
}

/* A list that lacks something must not pass for whole. */
static int send_list(int socket) {
    unsigned count = 0;
    LIST_FOR_EACH (struct held, held, &all, link) {
        const int r = notice_send(socket, held->notice.name, held->notice.descriptor);
        if (r < 0)
            return r;
        count++;
    }
    log_info("a daemon has come, and gets %u descriptors", count);
    return send(socket, NOTICE_READY, strlen(NOTICE_READY), MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void serve(int socket) {
    struct error error;
    if (notice_check_peer(socket, &error) < 0) {
        log_warning("turning a daemon away: %s", error.text);
        return;
    }
    if (send_list(socket) < 0)
        shutdown(socket, SHUT_RDWR);
    struct notice notice;
    for (int r; (r = notice_receive(socket, &notice)) == 0 || r == -EMFILE;) {
        if (r == 0)
            obey(&notice);
        else
            log_warning("a buffer will end with the daemon: the holder has no file descriptor "
                        "left; raise its RLIMIT_NOFILE");
    }
    log_info("the daemon has gone");
}

/* The first process of a container gets no signal that it does not handle. */
static void leave(int number) {
    (void)number;
    _exit(EXIT_SUCCESS);
}

int holder_run(const char *path, struct error *error) {
    struct socket_paths paths;
    struct listener listener = LISTENER_INIT;
    int r = socket_paths_find(&paths, path, error);
    if (r < 0 ||
        (r = listener_open(&listener, &paths.addresses[0], SOCK_SEQPACKET, false, error)) < 0)
        return r;
    signal(SIGTERM, leave);
    signal(SIGINT, leave);
    log_info("holding buffers at %s", listener.address.sun_path);
    for (;;) {
        poll(&(struct pollfd){.fd = listener.socket, .events = POLLIN}, 1, -1);
        const int socket = accept4(listener.socket, NULL, NULL, SOCK_CLOEXEC);
        if (socket >= 0) {
            serve(socket);
            close(socket);
        }
    }
}
