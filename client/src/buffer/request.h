/* What the calls on named buffers ask of the daemon. Each returns 0 or the daemon's refusal. */
#pragma once

#include "client/src/buffer/table.h"

/* A caller's arguments, checked. */
struct buffer_args {
    struct memory *memory;
    const char *name;
    bool has_owner, is_evictable, has_own_mapping;
    uint32_t owner, mode;
    uint64_t ttl_ms;
    uint64_t wait_ms, writer_wait_ms; /* they differ where none was given */
};

struct gpucache_buffer {
    struct buffer *buffer;
    Wire__Message *answer; /* the daemon's last description of it */
    /* For a writer: */
    uint64_t session, wait_ms;
    bool is_frozen; /* it takes no more writes, though it may not have been published */
    struct map_entry entry;
};

/* All but the memory. */
int buffer_args_read(struct buffer_args *args, const char *name, const char *options,
                     struct error *error);

/* Fills in a zeroed handle, and maps a published buffer. These three also return -ECONNRESET if the
 * daemon is lost. */
int request_open(gpucache_buffer *handle, const struct buffer_args *args, Wire__Intent intent,
                 struct deadline *deadline, struct error *error);
int request_size(gpucache_buffer *handle, uint64_t size, struct deadline *deadline,
                 struct error *error);
int request_publish(gpucache_buffer *handle, const char *metadata, struct error *error);
int request_remove(const struct buffer_args *args, struct error *error);

/* Returns -ENODEV, for the reason in `error`. */
int buffers_need_daemon(struct error *error);
/* For session_connect(). */
unsigned buffers_effort(void);

/* The texts in `info` point into `described`. */
struct gpucache_buffer_info buffer_info_of(const Wire__Buffer *described, const char *memory);
