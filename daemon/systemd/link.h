/* The daemon's connection to a holder (server/holder.h), which takes the place of systemd's store.
 * After the start it never blocks, and finds a holder that comes late or again. */
#pragma once

#include <sys/un.h>
#include <uv.h>

#include "common/error.h"
#include "common/list.h"

struct link_handler {
    /* The holder has this. It owns `descriptor`. */
    void (*on_held)(void *context, const char *name, int descriptor);
    /* It may lack anything, so all is to be sent. */
    void (*on_connected)(void *context);
    void *context;
};

/* All zeros is none. */
struct link {
    struct sockaddr_un address;
    struct link_handler handler;
    int socket;
    struct list queue;
    uv_poll_t poll;
    uv_timer_t timer;
    bool is_polled;
};

/* Fetches all that the holder has. That there is none is no failure, but one that does not answer
 * is: without its buffers the daemon would give their memory and their names away. */
int link_open(struct link *link, const char *path, struct link_handler handler,
              struct error *error);
void link_start(struct link *link, uv_loop_t *loop);
/* `descriptor` is lent until the name is removed, which -1 does. */
void link_send(struct link *link, const char *name, int descriptor);
/* After its loop has closed. */
void link_close(struct link *link);

static inline bool link_is_open(const struct link *link) {
    return link->handler.on_held;
}
