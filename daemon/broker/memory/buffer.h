/* Named buffers.
 *
 *    draft ── publish ──► published ── removed, expired, evicted ──► unnamed ── last close ──► gone
 *      └──────── its writer closes it, or loses its session ───────────┘
 *
 * A buffer's segment is new when it is given, and goes back to the driver, never to the cache. Both
 * kinds that it can be, a memfd and a vmm descriptor, live as long as anybody maps them, so it
 * needs no imports: the openings are only for the books. */
#pragma once

#include "daemon/broker/core/books.h"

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

bool buffer_needs_copy(const struct buffer *buffer, const struct identity *reader);
