#include "proto/wire.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/descriptor.h"

enum { PREFIX_BYTES = 4, READ_BYTES_MIN = 2048 };

union descriptor_control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

void wire_reader_clear(struct wire_reader *reader) {
    for (unsigned i = 0; i < reader->descriptor_count; i++)
        if (reader->descriptors[i] >= 0)
            close(reader->descriptors[i]);
    free(reader->buffer);
    *reader = (struct wire_reader){.bytes_max = reader->bytes_max};
}

static int make_room(struct wire_reader *reader) {
    if (reader->start > 0) {
        memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
        reader->end -= reader->start;
        reader->start = 0;
    }
    if (reader->capacity - reader->end >= READ_BYTES_MIN)
        return 0;
    const size_t capacity = reader->capacity ? 2 * reader->capacity : 2 * READ_BYTES_MIN;
    uint8_t *buffer = realloc(reader->buffer, capacity);
    if (!buffer)
        return -ENOMEM;
    reader->buffer = buffer;
    reader->capacity = capacity;
    return 0;
}

/* A read ends at the first message that has a descriptor, so a sound peer causes at most one per
 * read, and one more may belong to a message that was cut in two. */
static int keep_descriptor(struct wire_reader *reader, struct msghdr *header) {
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    int received[2] = {-1, -1}; /* padding leaves room for a second */
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS)
        memcpy(received, CMSG_DATA(control), control->cmsg_len - CMSG_LEN(0));
    else if (!(header->msg_flags & MSG_CTRUNC))
        return 0;
    if (received[1] < 0 && reader->descriptor_count < 2) {
        reader->descriptors[reader->descriptor_count++] = descriptor_lift(received[0]);
        return 0;
    }
    for (int i = 0; i < 2; i++)
        if (received[i] >= 0)
            close(received[i]);
    return -EBADMSG;
}

int wire_read(struct wire_reader *reader, int socket) {
    const int r = make_room(reader);
    if (r < 0)
        return r;
    union descriptor_control control;
    struct iovec data = {reader->buffer + reader->end, reader->capacity - reader->end};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    const unsigned filled = reader->is_unguarded ? 0 : descriptors_fill_standard();
    const ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    descriptors_clear_standard(filled);
    if (size <= 0)
        return size == 0 ? -ECONNRESET : errno == EINTR ? -EAGAIN : -errno;
    reader->end += (size_t)size;
    return keep_descriptor(reader, &header);
}

int wire_next(struct wire_reader *reader, Wire__Message **message, int *descriptor) {
    const size_t available = reader->end - reader->start;
    if (available < PREFIX_BYTES)
        return -EAGAIN;
    uint32_t size;
    memcpy(&size, reader->buffer + reader->start, PREFIX_BYTES);
    size = le32toh(size);
    if (size > reader->bytes_max)
        return -EMSGSIZE;
    if (available - PREFIX_BYTES < size)
        return -EAGAIN;
    *message = wire__message__unpack(NULL, size, reader->buffer + reader->start + PREFIX_BYTES);
    if (!*message)
        return -EBADMSG;
    reader->start += PREFIX_BYTES + size;

    *descriptor = -1;
    if ((*message)->has_fd && reader->descriptor_count > 0) {
        *descriptor = reader->descriptors[0];
        reader->descriptors[0] = reader->descriptors[1];
        reader->descriptor_count--;
    }
    return 0;
}

int wire_receive(struct wire_reader *reader, int socket, uint64_t timeout_ms,
                 Wire__Message **message, int *descriptor) {
    const uint64_t deadline_ms = time_after(clock_ms(), timeout_ms);
    for (;;) {
        int r = wire_next(reader, message, descriptor);
        if (r != -EAGAIN)
            return r;
        struct pollfd readable = {.fd = socket, .events = POLLIN};
        if (poll(&readable, 1, poll_timeout_until(deadline_ms)) == 0)
            return -ETIMEDOUT;
        r = wire_read(reader, socket);
        if (r < 0 && r != -EAGAIN)
            return r;
    }
}

void wire_message_free(Wire__Message *message) {
    if (message)
        wire__message__free_unpacked(message, NULL);
}

void *wire_array_new(size_t count, size_t size) {
    void **items = calloc(count + 1, sizeof *items + size);
    for (size_t i = 0; items && i < count; i++)
        items[i] = (char *)(items + count) + i * size;
    return items;
}

size_t wire_frame_size(const Wire__Message *message) {
    return PREFIX_BYTES + wire__message__get_packed_size(message);
}

void wire_frame_pack(const Wire__Message *message, uint8_t *frame) {
    const uint32_t size = htole32((uint32_t)wire__message__pack(message, frame + PREFIX_BYTES));
    memcpy(frame, &size, PREFIX_BYTES);
}

ssize_t wire_write(int socket, const uint8_t *bytes, size_t size, int descriptor) {
    union descriptor_control control = {.bytes = {0}};
    struct iovec data = {(void *)bytes, size};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    if (descriptor >= 0) {
        header.msg_control = &control;
        header.msg_controllen = sizeof control;
        control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL));
    return sent < 0 ? -errno : sent;
}

int wire_send(int socket, const Wire__Message *message) {
    return wire_send_with(socket, message, -1);
}

int wire_send_with(int socket, const Wire__Message *message, int descriptor) {
    uint8_t small[512];
    const size_t size = wire_frame_size(message);
    uint8_t *frame = size <= sizeof small ? small : malloc(size);
    if (!frame)
        return -ENOMEM;
    wire_frame_pack(message, frame);
    ssize_t r = 0;
    for (size_t sent = 0; sent < size && r >= 0; sent += (size_t)r)
        r = wire_write(socket, frame + sent, size - sent, sent ? -1 : descriptor);
    if (frame != small)
        free(frame);
    return r < 0 ? (int)r : 0;
}
