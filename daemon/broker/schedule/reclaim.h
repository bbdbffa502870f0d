/* Asking clients for their idle segments, for a request or for the headroom.
 *
 * A round is one occasion for asking. A client that gives nothing is not asked again in it. */
#pragma once

#include "daemon/broker/core/books.h"

struct prospects {
    uint64_t soon;    /* on its way to the cache or the driver */
    uint64_t late;    /* pending behind work that has already taken long */
    uint64_t askable; /* idle in clients that have not been asked in this round */
};

/* Who is asked. */
struct reclaim_scope {
    uint64_t round;
    const struct payer *asker;    /* or NULL, which spares no reservation */
    const struct quota *within;   /* only its members; or NULL */
    const struct account *spared; /* or NULL */
    bool is_for_headroom;         /* if it has no asker; or else for a lowered limit or capacity */
};

struct prospects reclaim_prospects(const struct memory *memory, struct reclaim_scope scope);
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size,
                 struct reclaim_scope scope);
void reclaim_everything(struct memory *memory, uint64_t round);
/* Asks those that have no live memory for all that they hold. */
void reclaim_from_sleepers(struct memory *memory, struct reclaim_scope scope);
void reclaim_finish(struct account *account, uint64_t coming);
uint64_t retiring_soon(const struct memory *memory);
