/* Framing and descriptor passing over a Unix stream socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/gpucache.pb-c.h"

/* The name of the thread that lasts as long as a client. A new daemon looks for it. */
#define WIRE_READER_THREAD "gpucache-read"

enum {
    WIRE_VERSION = 1,
    WIRE_REQUEST_BYTES_MAX = 64 << 10, /* a message to the daemon */
    WIRE_REPLY_BYTES_MAX = 16 << 20,   /* a message from it */
    WIRE_BATCH_MAX = 1024,             /* segments named in one message */
    WIRE_SLOTS_MAX = 8,                /* IPC events per client and memory */
    WIRE_LEASES_MAX = 256,             /* requests that one client may have waiting */
    WIRE_HELLO_TIMEOUT_MS = 10000,
    WIRE_JOBS_MAX = 4,         /* that a client is in, one inside the other */
    WIRE_NAME_BYTES_MAX = 255, /* of a buffer */
    WIRE_LABELS_MAX = 192,     /* in one answer to a survey */
    WIRE_METADATA_BYTES_MAX = 4096,
    WIRE_HANDLE_BYTES = 64,
    WIRE_UUID_BYTES = 16,
};

/* A message whose body is `field`; FIELD is the same name in capitals. */
#define WIRE_MESSAGE(FIELD, field, id_, body)                                                      \
    ((Wire__Message){.base = PROTOBUF_C_MESSAGE_INIT(&wire__message__descriptor),                  \
                     .id = (id_),                                                                  \
                     .body_case = WIRE__MESSAGE__BODY_##FIELD,                                     \
                     .field = (body)})

/* The receiving side of a socket. Zero it, then set bytes_max. */
struct wire_reader {
    uint8_t *buffer;
    size_t capacity, start, end;
    size_t bytes_max;
    int descriptors[2]; /* received, and not yet claimed by a message */
    unsigned descriptor_count;
    bool is_unguarded; /* a descriptor may for a moment get a standard one's number, which saves a
                          call */
};

void wire_reader_clear(struct wire_reader *reader);

/* Reads once, without blocking. Returns 0, -EAGAIN, -ECONNRESET at the end, or another error. */
int wire_read(struct wire_reader *reader, int socket);

/* Takes the next whole message, for wire_message_free(), and its descriptor or -1. A message that
 * should have one lacks it if the process had no descriptor to spare. Returns 0, -EAGAIN if more
 * must be read, -EMSGSIZE or -EBADMSG. */
int wire_next(struct wire_reader *reader, Wire__Message **message, int *descriptor);

/* Waits for the next message; also returns -ETIMEDOUT. */
int wire_receive(struct wire_reader *reader, int socket, uint64_t timeout_ms,
                 Wire__Message **message, int *descriptor);

void wire_message_free(Wire__Message *message);

/* For a repeated field: `count` pointers, each to `size` bytes in the same block, for free(). */
void *wire_array_new(size_t count, size_t size);

size_t wire_frame_size(const Wire__Message *message);
void wire_frame_pack(const Wire__Message *message, uint8_t *frame);

/* One sendmsg(), with `descriptor` unless it is -1. Returns the bytes sent or a negative errno. */
ssize_t wire_write(int socket, const uint8_t *bytes, size_t size, int descriptor);

/* Sends a whole message on a blocking socket. After a failure the socket is useless. */
int wire_send(int socket, const Wire__Message *message);
/* The same with a descriptor, which is lent, or -1. */
int wire_send_with(int socket, const Wire__Message *message, int descriptor);
