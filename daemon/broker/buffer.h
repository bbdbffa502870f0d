/* Named buffers.
 *
 *    draft ── publish ──► published ── removed, expired, evicted ──► unnamed ── last close ──► gone
 *      └──────── its writer closes it, or loses its session ───────────┘
 *
 * A buffer's segment is new when it is given, and goes back to the driver, never to the cache. Both
 * kinds that it can be, a memfd and a vmm descriptor, live as long as anybody maps them, so it
 * needs no marks: the openings are only for the books. */
#pragma once

#include "daemon/broker/quota.h"

enum buffer_state { BUFFER_DRAFT, BUFFER_PUBLISHED, BUFFER_UNNAMED };

struct buffer {
    struct map_entry id;
    struct memory *memory;
    struct list link; /* in memory->buffers, the longest unused first */
    enum buffer_state state;
    struct client *writer; /* of a draft */
    struct waiter *waiter; /* for a draft's segment */
    struct segment *segment;
    /* One that clients have open from an earlier daemon, which did not pass it on, has no segment.
     * It is charged `charged` bytes, of which `orphaned` count against the capacity. */
    uint64_t charged, orphaned;
    struct payer payer;
    unsigned users;

    struct buffer *original; /* of a copy, for as long as that lasts; or NULL */
    struct list copies, copy_link;
    bool is_being_filled;  /* a copy, until copies_settle() sees that its wait has ended */
    bool goes_when_unused; /* its cgroup's buffers were removed while it was open */

    char name[WIRE_NAME_BYTES_MAX + 1];
    char *metadata; /* once published */
    uint64_t size;
    uint32_t mode;
    bool is_evictable;
    uint64_t since_ms, ttl_ms;
};

/* A client has the buffer open. */
struct opening {
    struct map_entry entry; /* in client->openings, by the buffer's id */
    struct buffer *buffer;
    bool kept; /* listed by the session that is starting */
};

/* buffer.c: a buffer's life */
/* A draft with no writer yet. NULL if memory runs out. `client` is as for payer_open(). */
struct buffer *buffer_new(struct memory *memory, uint64_t id, struct identity *owner,
                          struct quota *client);
/* The same with a new id, for that client to pay. Returns 0, -EDQUOT or -ENOMEM. */
int buffer_new_for(struct client *client, struct memory *memory, struct buffer **made,
                   struct error *report);
void buffer_give_segment(struct buffer *buffer, struct segment *segment);
/* Takes its name away, and deletes it if nobody has it open. */
void buffer_unname(struct buffer *buffer);
int buffer_publish(struct buffer *buffer, const char *metadata, struct error *error);
int buffer_open_by(struct buffer *buffer, struct client *client);
void buffer_close_by(struct opening *opening, struct client *client);
/* Takes one from its users. */
void buffer_let_go(struct buffer *buffer);
/* Those of its copies count too. */
unsigned buffer_users(const struct buffer *buffer);
bool buffer_is_readable(const struct buffer *buffer, const struct identity *reader);
bool buffer_is_writable(const struct buffer *buffer, const struct identity *reader);
/* Removes those that were published in that cgroup or below it and that `asker` may remove: each
 * at once, or when nobody has it open any more. */
void buffers_remove_of_cgroup(struct memory *memory, const char *path,
                              const struct identity *asker);
int buffers_keep(struct client *client, const Wire__Kept *kept, struct error *error);
void buffers_withdraw_drafts(struct client *client);
/* Closes those that the new session has not listed, or with `all` each one. */
void buffers_close(struct client *client, bool all);
/* These two take only buffers that count against `within`, if that is not NULL. */
uint64_t buffers_evictable(const struct memory *memory, const struct quota *within,
                           const struct payer *asker);
void buffers_evict(struct memory *memory, uint64_t bytes, const struct quota *within,
                   const struct payer *asker);
/* What only an operator can free. */
uint64_t buffer_fixed_bytes(const struct buffer *buffer);
void buffers_expire(struct memory *memory);
void buffers_forget_all(struct memory *memory);

/* copy.c */
bool buffer_needs_copy(const struct buffer *buffer, const struct identity *reader);
/* That user's copy, which may still wait for its memory; or NULL. */
struct buffer *copy_find(const struct buffer *original, const struct identity *reader);
/* Returns 0 if it has taken over the request, which waits for live memory until `patience_ms`; or
 * else a refusal. */
int copy_begin(struct buffer *original, struct client *reader, uint64_t request_id,
               uint64_t patience_ms, struct error *report);
/* Ends the daemon's own hold on those that are filled, or refused. */
void copies_settle(struct memory *memory);

/* naming.c: the requests about buffers. Each returns 0, or an error that ends the session. */
int naming_open(struct client *client, uint64_t request_id, const Wire__OpenBuffer *request,
                struct error *error);
int naming_size(struct client *client, uint64_t request_id, const Wire__SizeBuffer *request);
void naming_publish(struct client *client, uint64_t request_id, const Wire__PublishBuffer *request);
void naming_close(struct client *client, uint64_t id);
int naming_remove(struct client *client, uint64_t request_id, const Wire__BufferName *name,
                  struct error *error);
int naming_list(struct client *client, uint64_t request_id);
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
