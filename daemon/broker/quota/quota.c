#include "daemon/broker/quota/quota.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *const quota_kind_names[QUOTA_KINDS] = {"job", "client", "user", "cgroup", "group"};

/* ---- Members ---- */

bool payer_is_member(const struct payer *payer, const struct quota *quota) {
    FOR_EACH_QUOTA (each, payer)
        if (each == quota)
            return true;
    return false;
}

static bool covers(const struct quota *quota, const struct payer *payer) {
    const struct identity *identity = payer->identity;
    if (quota->kind == QUOTA_GROUP)
        return identity_in_group(identity, (uint32_t)quota->id);
    if (quota->kind == QUOTA_CGROUP)
        return identity_in_cgroup(identity, quota->path);
    return identity->uid == quota->payer.identity->uid && identity_in_job(identity, quota->id) &&
           (!payer->job || quota_is_narrower(payer->job, quota));
}

static bool join(struct payer *payer, struct quota *quota) {
    struct membership *membership = malloc(sizeof *membership);
    if (!membership)
        return false;
    *membership = (struct membership){.quota = quota, .payer = payer};
    list_append(&quota->members, &membership->quota_link);
    list_append(&payer->memberships, &membership->payer_link);
    return true;
}

static void leave(struct membership *membership) {
    list_remove(&membership->quota_link);
    list_remove(&membership->payer_link);
    free(membership);
}

int payer_open(struct payer *payer, struct broker *broker, struct identity *identity,
               struct quota *client) {
    payer->broker = broker;
    payer->identity = identity_share(identity);
    payer->user = quota_of_user(broker, identity->uid);
    payer->used = calloc(2 * (size_t)broker_columns(broker), sizeof *payer->used);
    payer->asleep = payer->used ? payer->used + broker_columns(broker) : NULL;
    list_init(&payer->memberships);
    list_append(&broker->payers, &payer->link);
    bool is_open = payer->user && join(payer, payer->user);
    if (payer->user && !is_open)
        quota_tidy(payer->user);
    is_open = is_open && payer->used;
    LIST_FOR_EACH (struct quota, quota, &broker->open_quotas, open_link)
        is_open = is_open && (!covers(quota, payer) || join(payer, quota));
    if (is_open && (!client || join(payer, client)))
        return 0;
    payer_close(payer);
    return -ENOMEM;
}

void payer_close(struct payer *payer) {
    list_remove(&payer->link);
    for (struct membership *membership;
         (membership = LIST_POP(&payer->memberships, struct membership, payer_link));) {
        struct quota *quota = membership->quota;
        leave(membership);
        quota_tidy(quota);
    }
    identity_drop(payer->identity);
    free(payer->used);
    *payer = (struct payer){0};
}

/* ---- Quotas ---- */

struct quota *quota_new(struct broker *broker, enum quota_kind kind, uint64_t id,
                        const char *path) {
    struct quota *quota =
        calloc(1, sizeof *quota + broker_columns(broker) * sizeof quota->allowances[0]);
    if (!quota || (path && !(quota->path = strdup(path)))) {
        free(quota);
        return NULL;
    }
    quota->broker = broker;
    quota->kind = kind;
    quota->id = id;
    quota->serial = ++broker->serial;
    quota->priority = quota->max_priority = PRIORITY_UNSET;
    for (unsigned i = 0; i < broker_columns(broker); i++)
        quota->allowances[i].limit = LIMIT_NONE;
    list_init(&quota->members);
    list_init(&quota->open_link);
    list_append(&broker->quotas, &quota->link);
    if (kind == QUOTA_USER)
        map_insert(&broker->users, &quota->entry, id);
    return quota;
}

struct quota *quota_of_user(struct broker *broker, uint32_t uid) {
    struct quota *quota = MAP_FIND(&broker->users, uid, struct quota, entry);
    return quota ? quota : quota_new(broker, QUOTA_USER, uid, NULL);
}

void quota_set_reserve(struct quota *quota, struct memory *memory, uint64_t bytes) {
    if (quota->allowances[memory->index].reserve == bytes)
        return;
    quota->allowances[memory->index].reserve = bytes;
    charges_recount(memory);
}

static void delete_quota(struct quota *quota) {
    struct broker *broker = quota->broker;
    LIST_FOR_EACH (struct membership, membership, &quota->members, quota_link)
        leave(membership);
    for (unsigned i = 0; i < broker->memory_count; i++)
        quota_set_reserve(quota, &broker->memories[i], 0);
    broker_erase(broker, JOURNAL_ROSTER, quota->record_key);
    list_remove(&quota->link);
    list_remove(&quota->open_link);
    if (quota->kind == QUOTA_USER)
        map_remove(&broker->users, &quota->entry);
    if (quota->payer.identity) {
        quota->payer.user->job_count--;
        payer_close(&quota->payer);
    }
    free(quota->path);
    free(quota);
}

int quota_add_payer(struct quota *quota, struct payer *payer) {
    if (!join(payer, quota))
        return -ENOMEM;
    FOR_EACH_MEMORY (memory, quota->broker)
        if (payer->used[memory->index] > 0)
            charges_recount(memory);
    return 0;
}

int quota_open(struct quota *quota) {
    struct broker *broker = quota->broker;
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link) {
        if (covers(quota, payer) && !join(payer, quota)) {
            delete_quota(quota);
            return -ENOMEM;
        }
    }
    list_append(&broker->open_quotas, &quota->open_link);
    for (unsigned i = 0; i < broker->memory_count && !list_is_empty(&quota->members); i++)
        charges_recount(&broker->memories[i]);
    return 0;
}

static bool sets_anything(const struct quota *quota) {
    for (unsigned i = 0; i <= quota->broker->memory_count; i++)
        if (quota->allowances[i].limit != LIMIT_NONE || quota->allowances[i].reserve)
            return true;
    return quota->priority != PRIORITY_UNSET || quota->max_priority != PRIORITY_UNSET;
}

/* A buffer may outlive its writer and its job, and does not keep their reservations. */
static bool has_process(const struct quota *quota) {
    LIST_FOR_EACH (struct membership, membership, &quota->members, quota_link)
        if (membership->payer->is_client || membership->payer->job)
            return true;
    return false;
}

void quota_tidy(struct quota *quota) {
    const bool lasts = quota_is_transient(quota)
                           ? quota->owner || has_process(quota)
                           : sets_anything(quota) ||
                                 (quota->kind == QUOTA_USER && !list_is_empty(&quota->members));
    if (!lasts)
        delete_quota(quota);
}

void quotas_delete_all(struct broker *broker) {
    for (struct quota *quota; (quota = LIST_POP(&broker->quotas, struct quota, link));)
        delete_quota(quota);
    map_clear(&broker->users);
}
