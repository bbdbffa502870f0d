/* Limits and reservations: who is charged for each byte, and whether a charge is allowed.
 *
 * A payer is a client, a buffer or a job. Its bytes count against the limit of every quota that it
 * is a member of, and are drawn from one reservation, the narrowest, so that reservations add up.
 * A job is both: a quota for its clients, and a payer of what they leave of its reservation. That
 * reservation, and what they take beyond it, is drawn from the narrowest one around the job. */
#pragma once

#include "daemon/broker/core/books.h"

extern const char *const quota_kind_names[QUOTA_KINDS];

/* NULL if memory runs out. The caller must give it a member or a setting, or call quota_tidy(). */
struct quota *quota_new(struct broker *broker, enum quota_kind kind, uint64_t id, const char *path);
struct quota *quota_of_user(struct broker *broker, uint32_t uid);
/* Makes a job's, a group's or a cgroup's quota apply to the payers that there are. Returns 0, or
 * -ENOMEM having deleted it. */
int quota_open(struct quota *quota);
/* Deletes the quota unless it has a reason to last. */
void quota_tidy(struct quota *quota);
void quotas_delete_all(struct broker *broker);
uint64_t quota_limit(const struct quota *quota, const struct memory *memory);
void quota_set_reserve(struct quota *quota, struct memory *memory, uint64_t bytes);
/* Whether it sets nothing aside for ever: its reservation ends with a process. */
static inline bool quota_is_transient(const struct quota *quota) {
    return quota->kind <= QUOTA_CLIENT;
}

/* `client` is the quota of the client that the payer is or acts for, or NULL. Returns 0, or -ENOMEM
 * with nothing to close. */
int payer_open(struct payer *payer, struct broker *broker, struct identity *identity,
               struct quota *client);
/* It must have been refunded. */
void payer_close(struct payer *payer);
bool payer_is_member(const struct payer *payer, const struct quota *quota);
void payer_charge(struct payer *payer, struct memory *memory, uint64_t bytes);
void payer_refund(struct payer *payer, struct memory *memory, uint64_t bytes);
/* Whether the payer's bytes come out of that quota's reservation. */
bool payer_draws_on(const struct payer *payer, const struct quota *quota,
                    const struct memory *memory);
/* How much the payer could give up without merely adding to a reservation that `asker` cannot use.
 * `asker` may be NULL. */
uint64_t payer_spare(const struct payer *payer, const struct payer *asker,
                     const struct memory *memory);

/* What stands in the way of a charge. */
struct overdraft {
    struct quota *quota; /* whose limit it would pass by most, or NULL */
    uint64_t over_limit;
    uint64_t withheld; /* what others' reservations would still keep from use */
    uint64_t growth;   /* the part of it that no reservation of the payer's covers */
};
struct overdraft payer_try(struct payer *payer, struct memory *memory, uint64_t bytes);
/* The part of `bytes` that its limits allow. What a client merely claims, as it does an orphan,
 * holds against others only that far. */
uint64_t payer_allowed(struct payer *payer, struct memory *memory, uint64_t bytes);

/* What the payer may add under that quota's limit, its jobs' unused reservations included. */
uint64_t payer_room_in(struct payer *payer, const struct quota *quota, struct memory *memory);

/* Exchanges each payer's bytes and each reservation with what is `supposed`, so that payer_try()
 * answers for another state. A second call undoes it. */
void quotas_exchange(struct memory *memory);

/* Whether the running sums are what counting afresh gives. */
bool quotas_balance(struct memory *memory);
