#include "daemon/broker/quota/quota.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *const quota_kind_names[QUOTA_KINDS] = {"job", "client", "user", "cgroup", "group"};

#define FOR_EACH_MEMBERSHIP(item, payer)                                                           \
    LIST_FOR_EACH (struct membership, item, &(payer)->memberships, payer_link)

/* ---- Charges ---- */

static unsigned depth_of(const struct quota *job) {
    return identity_job_count(job->payer.identity);
}

/* A total order, so no two jobs are inside each other. It does not go by age alone, because jobs
 * come back to a new daemon in any order. */
static bool is_narrower(const struct quota *a, const struct quota *b) {
    if (a->kind != b->kind)
        return a->kind < b->kind;
    if (a->kind == QUOTA_JOB)
        return depth_of(a) != depth_of(b) ? depth_of(a) > depth_of(b) : a->serial > b->serial;
    return a->kind == QUOTA_CGROUP ? strlen(a->path) > strlen(b->path) : a->id < b->id;
}

static struct quota *narrowest_reservation(const struct payer *payer, unsigned index) {
    struct quota *narrowest = NULL;
    FOR_EACH_MEMBERSHIP (membership, payer) {
        struct quota *quota = membership->quota;
        if (quota->allowances[index].reserve && (!narrowest || is_narrower(quota, narrowest)))
            narrowest = quota;
    }
    return narrowest;
}

/* The payer's narrowest reservation; and while that is a job's, the one that it comes out of. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_RESERVATION(item, drawer, index)                                                  \
    for (struct quota *item = narrowest_reservation(drawer, index); item;                          \
         item = item->kind == QUOTA_JOB ? narrowest_reservation(&item->payer, index) : NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

bool payer_draws_on(const struct payer *payer, const struct quota *quota,
                    const struct memory *memory) {
    FOR_EACH_RESERVATION (reservation, payer, memory->index)
        if (reservation == quota)
            return true;
    return false;
}

static uint64_t unused(const struct allowance *allowance) {
    return excess(allowance->reserve, allowance->drawn);
}

static void count_against_limits(struct payer *payer, unsigned index, uint64_t bytes) {
    payer->used[index] += bytes;
    FOR_EACH_MEMBERSHIP (membership, payer)
        membership->quota->allowances[index].used += bytes;
}

/* A refund is a charge that wraps around. */
void payer_charge(struct payer *payer, struct memory *memory, uint64_t bytes) {
    count_against_limits(payer, memory->index, bytes);
    FOR_EACH_RESERVATION (quota, payer, memory->index) {
        struct allowance *allowance = &quota->allowances[memory->index];
        const uint64_t unused_before = unused(allowance);
        allowance->drawn += bytes;
        const uint64_t change = unused(allowance) - unused_before;
        memory->withheld += change;
        if (quota->kind == QUOTA_JOB)
            count_against_limits(&quota->payer, memory->index, change);
        bytes += change; /* what this reservation does not cover */
    }
}

void payer_refund(struct payer *payer, struct memory *memory, uint64_t bytes) {
    payer_charge(payer, memory, -bytes);
}

/* After a change of members or reservations, which may move any payer to another reservation. */
static void recount(struct memory *memory) {
    struct broker *broker = memory->broker;
    memory->withheld = 0;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        struct allowance *allowance = &quota->allowances[memory->index];
        allowance->used = allowance->drawn = 0;
        memory->withheld += allowance->reserve;
        if (quota->payer.used)
            quota->payer.used[memory->index] = 0;
    }
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link) {
        if (payer->job)
            payer_charge(payer, memory, payer->job->allowances[memory->index].reserve);
    }
    /* Only now, or a job would be refunded what it has not been charged. */
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link) {
        if (payer->job)
            continue;
        const uint64_t bytes = payer->used[memory->index];
        payer->used[memory->index] = 0;
        payer_charge(payer, memory, bytes);
    }
}

static void exchange(uint64_t *a, uint64_t *b) {
    const uint64_t first = *a;
    *a = *b;
    *b = first;
}

void quotas_exchange(struct memory *memory) {
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        exchange(&quota->allowances[memory->index].reserve, &quota->supposed);
    LIST_FOR_EACH (struct payer, payer, &memory->broker->payers, link)
        exchange(&payer->used[memory->index], &payer->supposed);
    recount(memory);
}

bool quotas_balance(struct memory *memory) {
    const uint64_t withheld = memory->withheld;
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        quota->allowances[memory->index].scratch = quota->allowances[memory->index].used;
    recount(memory);
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        if (quota->allowances[memory->index].scratch != quota->allowances[memory->index].used)
            return false;
    return withheld == memory->withheld;
}

uint64_t quota_limit(const struct quota *quota, const struct memory *memory) {
    const uint64_t limit = quota->allowances[memory->index].limit;
    return limit == LIMIT_NONE ? memory->default_limits[quota->kind] : limit;
}

struct overdraft payer_try(struct payer *payer, struct memory *memory, uint64_t bytes) {
    const uint64_t withheld_before = memory->withheld;
    FOR_EACH_MEMBERSHIP (membership, payer) {
        struct allowance *allowance = &membership->quota->allowances[memory->index];
        allowance->scratch = allowance->used;
    }
    payer_charge(payer, memory, bytes);
    struct overdraft overdraft = {.withheld = memory->withheld,
                                  .growth = excess(bytes + memory->withheld, withheld_before)};
    FOR_EACH_MEMBERSHIP (membership, payer) {
        const struct allowance *allowance = &membership->quota->allowances[memory->index];
        const uint64_t over = excess(allowance->used, quota_limit(membership->quota, memory));
        /* What a job has reserved stays its own, even if a limit is lowered meanwhile. */
        if (allowance->used > allowance->scratch && over > overdraft.over_limit) {
            overdraft.quota = membership->quota;
            overdraft.over_limit = over;
        }
    }
    payer_refund(payer, memory, bytes);
    return overdraft;
}

uint64_t payer_allowed(struct payer *payer, struct memory *memory, uint64_t bytes) {
    return min_u64(excess(bytes, payer_try(payer, memory, bytes).over_limit), memory->capacity);
}

uint64_t payer_room_in(struct payer *payer, const struct quota *quota, struct memory *memory) {
    const uint64_t limit = quota_limit(quota, memory);
    payer_charge(payer, memory, limit);
    const uint64_t over = excess(quota->allowances[memory->index].used, limit);
    payer_refund(payer, memory, limit);
    return excess(limit, over);
}

uint64_t payer_spare(const struct payer *payer, const struct payer *asker,
                     const struct memory *memory) {
    uint64_t spare = UINT64_MAX;
    FOR_EACH_RESERVATION (quota, payer, memory->index) {
        const struct allowance *allowance = &quota->allowances[memory->index];
        if (asker && payer_draws_on(asker, quota, memory))
            break;
        spare = min_u64(spare, excess(allowance->drawn, allowance->reserve));
    }
    return spare;
}

/* ---- Members ---- */

bool payer_is_member(const struct payer *payer, const struct quota *quota) {
    FOR_EACH_MEMBERSHIP (membership, payer)
        if (membership->quota == quota)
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
           (!payer->job || is_narrower(payer->job, quota));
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
    payer->used = calloc(broker->memory_count, sizeof *payer->used);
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
        calloc(1, sizeof *quota + broker->memory_count * sizeof quota->allowances[0]);
    if (!quota || (path && !(quota->path = strdup(path)))) {
        free(quota);
        return NULL;
    }
    quota->broker = broker;
    quota->kind = kind;
    quota->id = id;
    quota->serial = ++broker->serial;
    for (unsigned i = 0; i < broker->memory_count; i++)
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
    recount(memory);
}

static void delete_quota(struct quota *quota) {
    struct broker *broker = quota->broker;
    LIST_FOR_EACH (struct membership, membership, &quota->members, quota_link)
        leave(membership);
    for (unsigned i = 0; i < broker->memory_count; i++)
        quota_set_reserve(quota, &broker->memories[i], 0);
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
        recount(&broker->memories[i]);
    return 0;
}

static bool sets_anything(const struct quota *quota) {
    for (unsigned i = 0; i < quota->broker->memory_count; i++)
        if (quota->allowances[i].limit != LIMIT_NONE || quota->allowances[i].reserve)
            return true;
    return false;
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
