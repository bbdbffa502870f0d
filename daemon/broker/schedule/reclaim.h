/* Asking clients for their idle segments, for a request or for the headroom.
 *
 * A round is one occasion for asking. A client that gives nothing is not asked again in it. */
#pragma once

#include "daemon/broker/core/books.h"

struct prospects {
    uint64_t soon;      /* on its way to the cache or the driver */
    uint64_t late;      /* pending behind work that has already taken long */
    uint64_t askable;   /* to be had by asking, as from clients not yet asked in this round */
    uint64_t uncounted; /* the most that programs' own caches could add to those */
};

static inline struct prospects prospects_add(struct prospects a, struct prospects b) {
    return (struct prospects){a.soon + b.soon, a.late + b.late, a.askable + b.askable,
                              a.uncounted + b.uncounted};
}

/* Who is asked. */
struct reclaim_scope {
    uint64_t round;
    const struct payer *asker;    /* or NULL, which spares no reservation */
    const struct quota *within;   /* only its members; or NULL */
    uint64_t after_ticket;        /* only those that began to hold after it; or 0 */
    const struct account *spared; /* or NULL */
    bool is_for_headroom;         /* if it has no asker; or else for a lowered limit or capacity */
};

/* The most that the account can usefully give. */
uint64_t reclaim_useful_bytes(const struct account *account, struct reclaim_scope scope);
/* Of released segments, of clients' idle ones, and of both. */
struct prospects pending_prospects(const struct memory *memory, struct reclaim_scope scope);
struct prospects idle_prospects(const struct memory *memory, struct reclaim_scope scope);
struct prospects reclaim_prospects(const struct memory *memory, struct reclaim_scope scope);
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size,
                 struct reclaim_scope scope);
void reclaim_everything(struct memory *memory, uint64_t round);
/* Asks those that have no live memory for all that they hold, if their ticket is older. */
void reclaim_from_sleepers(struct memory *memory, struct reclaim_scope scope, uint64_t ticket);
void reclaim_finish(struct account *account, uint64_t coming);
struct reclaim_reason reclaim_reason_of(struct reclaim_scope scope);
/* Puts an answer in the events. `source` follows the bytes that were asked for. */
void reclaim_note(const struct account *account, const struct reclaim_reason *reason,
                  const char *source, uint64_t asked, uint64_t given, uint64_t since_ms);
uint64_t retiring_soon(const struct memory *memory);
