#include "daemon/systemd/link.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/paths.h"
#include "daemon/systemd/notice.h"

enum { ANSWER_S = 10, REDIAL_MS = 250 };

struct queued {
    struct list link;
    struct notice notice;
};

static void hang_up(struct link *link) {
    if (link->socket >= 0)
        close(link->socket);
    link->socket = -1;
    for (struct queued *queued; (queued = LIST_POP(&link->queue, struct queued, link));)
        free(queued);
}

static int dial(struct link *link, int flags, struct error *error) {
    const struct timeval timeout = {.tv_sec = ANSWER_S};
    link->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
    const bool is_there =
        link->socket >= 0 &&
        setsockopt(link->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(link->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(link->socket, (const void *)&link->address, sizeof link->address) == 0;
    const int cause = errno;
    const int r = is_there ? notice_check_peer(link->socket, error)
                           : error_set(error, -cause, "%s", strerror(cause));
    if (r < 0)
        hang_up(link);
    return r;
}

/* Returns 0 at the end of the holder's list. */
static int read_list(struct link *link) {
    struct notice notice;
    int r;
    while ((r = notice_receive(link->socket, &notice)) == 0 && notice.kind != NOTICE_END_OF_LIST)
        if (notice.kind == NOTICE_STORE)
            link->handler.on_held(link->handler.context, notice.name, notice.descriptor);
    return r;
}

static void warn_of_absence(const struct link *link) {
    log_warning("no holder at %s, so buffers end with this daemon until one is there",
                link->address.sun_path);
}

int link_open(struct link *link, const char *path, struct link_handler handler,
              struct error *error) {
    struct socket_paths paths;
    if (socket_paths_find(&paths, path, error) < 0)
        return -EINVAL;
    *link = (struct link){.address = paths.addresses[0], .handler = handler};
    list_init(&link->queue);
    int r = dial(link, 0, error);
    if (r == 0 && (r = read_list(link)) < 0) {
        error_set(error, r, "%s",
                  r == -EAGAIN
                      ? "it does not answer; check that it runs, and serves no other daemon"
                      : strerror(-r));
        hang_up(link);
    }
    if (r == -ENOENT || r == -ECONNREFUSED)
        warn_of_absence(link);
    else if (r < 0)
        return error_prefix(error, r, "cannot use the holder at %s: ", link->address.sun_path);
    return 0;
}

/* ---- On the loop ---- */

static void redial(uv_timer_t *timer);

static void on_closed(uv_handle_t *handle) {
    uv_timer_start(&CONTAINER_OF(handle, struct link, poll)->timer, redial, REDIAL_MS, 0);
}

static void lose(struct link *link) {
    warn_of_absence(link);
    link->is_polled = false;
    uv_close((uv_handle_t *)&link->poll, on_closed);
    hang_up(link);
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void flush(struct link *link) {
    int r = 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what link_send() frees has left the list
    LIST_FOR_EACH (struct queued, queued, &link->queue, link) {
        if ((r = notice_send(link->socket, queued->notice.name, queued->notice.descriptor)) < 0)
            break;
        list_remove(&queued->link);
        free(queued);
    }
    if (r < 0 && r != -EAGAIN)
        lose(link);
    else
        uv_poll_start(&link->poll, UV_READABLE | (r < 0 ? UV_WRITABLE : 0), on_poll);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct link *link = CONTAINER_OF(poll, struct link, poll);
    const int r = status < 0 ? status : events & UV_READABLE ? read_list(link) : 0;
    if (link->is_polled && r < 0 && r != -EAGAIN)
        lose(link);
    else if (link->is_polled)
        flush(link);
}

static void watch(struct link *link) {
    if (link->socket < 0 || uv_poll_init(link->timer.loop, &link->poll, link->socket) < 0) {
        hang_up(link);
        uv_timer_start(&link->timer, redial, REDIAL_MS, 0);
        return;
    }
    link->is_polled = true;
    uv_poll_start(&link->poll, UV_READABLE, on_poll);
    link->handler.on_connected(link->handler.context);
}

static void redial(uv_timer_t *timer) {
    struct link *link = CONTAINER_OF(timer, struct link, timer);
    struct error ignored;
    if (dial(link, SOCK_NONBLOCK, &ignored) == 0)
        log_info("found a holder at %s", link->address.sun_path);
    watch(link);
}

void link_start(struct link *link, uv_loop_t *loop) {
    uv_timer_init(loop, &link->timer);
    watch(link);
}

void link_send(struct link *link, const char *name, int descriptor) {
    if (!link->is_polled || uv_is_closing((uv_handle_t *)&link->poll))
        return;
    LIST_FOR_EACH (struct queued, queued, &link->queue, link) {
        if (descriptor >= 0)
            break;
        if (strcmp(queued->notice.name, name) == 0) {
            list_remove(&queued->link);
            free(queued);
        }
    }
    struct queued *queued = malloc(sizeof *queued);
    if (!queued) {
        lose(link); /* the next connection makes up for it */
        return;
    }
    queued->notice.descriptor = descriptor;
    snprintf(queued->notice.name, sizeof queued->notice.name, "%s", name);
    list_append(&link->queue, &queued->link);
    flush(link);
}

void link_close(struct link *link) {
    if (link_is_open(link))
        hang_up(link);
    *link = (struct link){0};
}
