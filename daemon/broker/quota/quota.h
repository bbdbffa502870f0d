/* Quotas, which have the limits and reservations, and the payers that are their members. */
#pragma once

#include "daemon/broker/quota/charge.h"

extern const char *const quota_kind_names[QUOTA_KINDS];

/* NULL if memory runs out. The caller must give it a member or a setting, or call quota_tidy(). */
struct quota *quota_new(struct broker *broker, enum quota_kind kind, uint64_t id, const char *path);
struct quota *quota_of_user(struct broker *broker, uint32_t uid);
/* Makes a job's, a group's or a cgroup's quota apply to the payers that there are. Returns 0, or
 * -ENOMEM having deleted it. */
int quota_open(struct quota *quota);
/* For a client's, which covers nobody by itself. Returns 0 or -ENOMEM. */
int quota_add_payer(struct quota *quota, struct payer *payer);
/* Deletes the quota unless it has a reason to last. */
void quota_tidy(struct quota *quota);
void quotas_delete_all(struct broker *broker);
void quota_set_reserve(struct quota *quota, struct memory *memory, uint64_t bytes);

/* `client` is the quota of the client that the payer is or acts for, or NULL. Returns 0, or -ENOMEM
 * with nothing to close. */
int payer_open(struct payer *payer, struct broker *broker, struct identity *identity,
               struct quota *client);
/* It must have been refunded. */
void payer_close(struct payer *payer);
bool payer_is_member(const struct payer *payer, const struct quota *quota);
