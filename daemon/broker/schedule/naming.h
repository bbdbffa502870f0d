/* Finding buffers by name, and the queue of those that wait for one. */
#pragma once

#include "daemon/broker/memory/buffer.h"

/* An open_buffer that has no answer yet. */
struct seeker {
    struct list link;
    struct client *client;
    uint64_t request_id, arrival_ms, deadline_ms;
    Wire__Intent intent;
    uint32_t owner, mode;
    uint64_t ttl_ms, copy_wait_ms;
    uint64_t
        copy_wait_until_ms; /* while it needs a copy: until when it waits for live memory; or 0 */
    bool is_evictable;
    char name[WIRE_NAME_BYTES_MAX + 1];
};

struct buffer *naming_find(const struct memory *memory, uint32_t owner, const char *name);
void naming_describe(const struct buffer *buffer, const struct client *asker, Wire__Buffer *body);
int naming_say_missing(const struct memory *memory, const struct identity *asker, uint32_t owner,
                       const char *name, struct error *report);
void naming_answer(const struct client *client, uint64_t request_id, const struct buffer *buffer,
                   bool with_descriptor);
void seeker_serve(struct memory *memory, struct seeker *seeker);

/* Opens it for the client, and answers with its descriptor. */
void naming_hand_over(struct client *client, uint64_t request_id, struct buffer *buffer);
/* Answers the requests that wait for a name. */
void naming_serve(struct memory *memory);
/* Marks as stuck those that wait for a stuck writer. Returns whether any is new. */
bool naming_spread_stuck(struct broker *broker);
/* Whether anybody waits for a buffer that this client writes. */
bool naming_awaits(const struct client *writer);
/* Refuses that request with EINTR; or with 0, drops all the client's. */
void naming_cancel(struct client *client, uint64_t request_id);
