/* One client's socket on the loop. It never blocks: what cannot be sent is queued, and while much
 * is queued the client is not read, so one that does not listen costs bounded memory. */
#pragma once

#include <uv.h>

#include "common/list.h"
#include "proto/wire.h"

struct connection;

struct connection_handler {
    /* Returns false to end the connection. `descriptor` is lent, or -1. */
    bool (*on_message)(struct connection *connection, const Wire__Message *message, int descriptor);
    /* The stream has ended, or is broken (`status` is a negative errno value, or 0 after on_message
     * said so). It must call connection_close(). */
    void (*on_end)(struct connection *connection, int status);
    /* The connection's memory may be freed. */
    void (*on_closed)(struct connection *connection);
};

struct connection {
    const struct connection_handler *handler;
    int socket;
    uv_poll_t poll;
    int events;
    struct wire_reader reader;
    struct list queue;
    size_t queued_bytes, queued_descriptors;
    bool broken; /* a send has failed */
};

/* Owns `socket` if it succeeds. */
int connection_open(struct connection *connection, uv_loop_t *loop, int socket,
                    const struct connection_handler *handler);
/* Calls no handler; a failure shows later, as the end of the stream. `descriptor` is lent, or -1.
 */
void connection_send(struct connection *connection, const Wire__Message *message, int descriptor);
/* Handles what a dead peer had sent, and then the end. */
void connection_drain(struct connection *connection);
void connection_close(struct connection *connection);
