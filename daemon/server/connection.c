#include "daemon/server/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { QUEUED_BYTES_PAUSE = 256 << 10, QUEUED_DESCRIPTORS_PAUSE = 16 };

struct frame {
    struct list link;
    int descriptor;
    size_t size, sent;
    uint8_t bytes[];
};

static void on_poll(uv_poll_t *poll, int status, int events);

static bool is_paused(const struct connection *connection) {
    return connection->queued_bytes >= QUEUED_BYTES_PAUSE ||
           connection->queued_descriptors >= QUEUED_DESCRIPTORS_PAUSE;
}

static void watch(struct connection *connection) {
    const int events = (is_paused(connection) ? 0 : UV_READABLE) |
                       (list_is_empty(&connection->queue) ? 0 : UV_WRITABLE);
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_poll);
    connection->events = events;
}

static void drop_frame(struct connection *connection, struct frame *frame) {
    if (frame->descriptor >= 0) {
        close(frame->descriptor);
        connection->queued_descriptors--;
    }
    connection->queued_bytes -= frame->size;
    list_remove(&frame->link);
    free(frame);
}

static void drop_queue(struct connection *connection) {
    LIST_FOR_EACH (struct frame, frame, &connection->queue, link)
        drop_frame(connection, frame);
}

/* What the peer has sent can still be read, and is followed by the end of the stream. */
static void break_off(struct connection *connection) {
    connection->broken = true;
    shutdown(connection->socket, SHUT_RDWR);
    drop_queue(connection);
}

/* Returns 0 when the whole frame is out, -EAGAIN or another error. */
static int write_frame(struct connection *connection, struct frame *frame, int descriptor) {
    const ssize_t sent = wire_write(connection->socket, frame->bytes + frame->sent,
                                    frame->size - frame->sent, frame->sent ? -1 : descriptor);
    if (sent < 0)
        return (int)sent;
    frame->sent += (size_t)sent;
    return frame->sent == frame->size ? 0 : -EAGAIN;
}

static void flush(struct connection *connection) {
    LIST_FOR_EACH (struct frame, frame, &connection->queue, link) {
        const int r = write_frame(connection, frame, frame->descriptor);
        if (r < 0) {
            if (r != -EAGAIN)
                break_off(connection);
            return;
        }
        drop_frame(connection, frame);
    }
}

static int send_or_queue(struct connection *connection, const Wire__Message *message,
                         int descriptor) {
    const size_t size = wire_frame_size(message);
    struct frame *frame = malloc(sizeof *frame + size);
    if (!frame)
        return -ENOMEM;
    *frame = (struct frame){.descriptor = -1, .size = size};
    wire_frame_pack(message, frame->bytes);
    const int r =
        list_is_empty(&connection->queue) ? write_frame(connection, frame, descriptor) : -EAGAIN;
    if (r != -EAGAIN) {
        free(frame);
        return r;
    }
    list_append(&connection->queue, &frame->link);
    connection->queued_bytes += size;
    if (descriptor >= 0 && (frame->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0)
        return -errno;
    connection->queued_descriptors += descriptor >= 0;
    return 0;
}

void connection_send(struct connection *connection, const Wire__Message *message, int descriptor) {
    if (!connection->broken && send_or_queue(connection, message, descriptor) < 0)
        break_off(connection);
    watch(connection);
}

/* Returns -EAGAIN to go on; otherwise the connection has ended, with that status. */
static int handle_buffered(struct connection *connection) {
    while (!is_paused(connection)) {
        Wire__Message *message;
        int descriptor;
        const int r = wire_next(&connection->reader, &message, &descriptor);
        if (r < 0)
            return r;
        const bool go_on = connection->handler->on_message(connection, message, descriptor);
        if (descriptor >= 0)
            close(descriptor);
        wire_message_free(message);
        if (!go_on)
            return 0;
    }
    return -EAGAIN;
}

static int read_and_handle(struct connection *connection) {
    int r = handle_buffered(connection);
    if (r != -EAGAIN || is_paused(connection))
        return r;
    r = wire_read(&connection->reader, connection->socket);
    return r < 0 ? r : handle_buffered(connection);
}

void connection_drain(struct connection *connection) {
    break_off(connection);
    int r = -EAGAIN;
    while (r == -EAGAIN)
        r = read_and_handle(connection);
    connection->handler->on_end(connection, r);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
    struct connection *connection = CONTAINER_OF(poll, struct connection, poll);
    if (status < 0) {
        connection_drain(connection);
        return;
    }
    if (events & UV_WRITABLE)
        flush(connection);
    /* One read a turn, so that a flood from one client does not starve the others. */
    const int r = read_and_handle(connection);
    if (r == -EAGAIN)
        watch(connection);
    else
        connection->handler->on_end(connection, r);
}

int connection_open(struct connection *connection, uv_loop_t *loop, int socket,
                    const struct connection_handler *handler) {
    *connection =
        (struct connection){.handler = handler,
                            .socket = socket,
                            .reader = {.bytes_max = WIRE_REQUEST_BYTES_MAX, .is_unguarded = true}};
    list_init(&connection->queue);
    const int r = uv_poll_init(loop, &connection->poll, socket);
    if (r == 0)
        watch(connection);
    return r;
}

static void on_closed(uv_handle_t *handle) {
    struct connection *connection = CONTAINER_OF(handle, struct connection, poll);
    connection->handler->on_closed(connection);
}

void connection_close(struct connection *connection) {
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    close(connection->socket);
    drop_queue(connection);
    wire_reader_clear(&connection->reader);
}
