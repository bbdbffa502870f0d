/* Who is charged for each byte, and whether a charge is allowed.
 *
 * A payer is a client, a buffer or a job. Its bytes count against the limit of every quota that it
 * is a member of, and are drawn from one reservation, the narrowest, so that reservations add up.
 * A job is both: a quota for its clients, and a payer of what they leave of its reservation. That
 * reservation, and what they take beyond it, is drawn from the narrowest one around the job. */
#pragma once

#include "daemon/broker/core/books.h"

/* The body cannot `break`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_QUOTA(item, payer)                                                                \
    LIST_FOR_EACH (struct membership, item##_membership, &(payer)->memberships, payer_link)        \
        for (struct quota *item = item##_membership->quota; item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline unsigned broker_columns(const struct broker *broker) {
    return 2 * (broker->memory_count + 1);
}

/* Whether it sets nothing aside for ever: its reservation ends with a process. */
static inline bool quota_is_transient(const struct quota *quota) {
    return quota->kind <= QUOTA_CLIENT;
}

/* A total order, so no two jobs are inside each other. */
bool quota_is_narrower(const struct quota *a, const struct quota *b);
/* `memory` may be broker_gpus(). */
uint64_t quota_limit(const struct quota *quota, const struct memory *memory);
/* That, or the limit on all GPUs together. */
uint64_t quota_tightest_limit(const struct quota *quota, const struct memory *memory);

void payer_charge(struct payer *payer, struct memory *memory, uint64_t bytes);
void payer_refund(struct payer *payer, struct memory *memory, uint64_t bytes);
/* Such bytes count against limits, and take no room. */
void payer_set_asleep(struct payer *payer, struct memory *memory, uint64_t bytes);
/* Whether the payer's bytes come out of that quota's reservation. */
bool payer_draws_on(const struct payer *payer, const struct quota *quota,
                    const struct memory *memory);
/* How much the payer could give up without merely adding to a reservation that `asker` cannot use.
 * `asker` may be NULL. */
uint64_t payer_spare(const struct payer *payer, const struct payer *asker,
                     const struct memory *memory);

/* What stands in the way of a charge. */
struct overdraft {
    struct quota *quota;    /* whose limit it would pass by most, or NULL */
    struct memory *limited; /* where that limit is: the memory, or broker_gpus() */
    uint64_t over_limit;
    uint64_t withheld; /* what reservations would still keep from use */
    uint64_t growth;   /* the part of it that no reservation of the payer's covers */
};
struct overdraft payer_try(struct payer *payer, struct memory *memory, uint64_t bytes);
/* The part of `bytes` that its limits allow. What a client merely claims, as it does an orphan,
 * holds against others only that far. */
uint64_t payer_allowed(struct payer *payer, struct memory *memory, uint64_t bytes);
/* What is reserved for others, and not in use. */
uint64_t payer_withheld_from(struct payer *payer, struct memory *memory);
/* What the payer may add in `memory` under that quota's limit in `limited`, its jobs' unused
 * reservations included. */
uint64_t payer_room_in(struct payer *payer, const struct quota *quota, struct memory *memory,
                       const struct memory *limited);

/* After a change of members or reservations, which may move any payer to another reservation. */
void charges_recount(struct memory *memory);
/* Whether the running sums are what counting afresh gives. */
bool charges_balance(struct memory *memory);

/* The forecast is a copy of the figures, in which to try another state. It begins with the standing
 * reservations alone, and is added up before it is tried. */
void forecast_clear(struct memory *memory);
void forecast_hold(struct payer *payer, struct memory *memory, uint64_t bytes);
void forecast_sleep(struct payer *payer, struct memory *memory, uint64_t bytes);
void forecast_keep_reservation(struct quota *quota, struct memory *memory);
void forecast_add_up(struct memory *memory);
struct overdraft forecast_try(struct payer *payer, struct memory *memory, uint64_t bytes);
