#include "daemon/broker/quota/charge.h"

#include <string.h>

/* Where a memory's figures are: in the books, or in the forecast. */
struct column {
    struct memory *memory;
    unsigned index, gpus_index;
    uint64_t *withheld;
};

static struct column in_books(struct memory *memory) {
    return (struct column){memory, memory->index, memory->broker->memory_count, &memory->withheld};
}

static struct column in_forecast(struct memory *memory) {
    const unsigned shift = broker_columns(memory->broker) / 2;
    return (struct column){memory, memory->index + shift, memory->broker->memory_count + shift,
                           &memory->forecast.withheld};
}

/* ---- Reservations ---- */

static unsigned depth_of(const struct quota *job) {
    return identity_job_count(job->payer.identity);
}

/* It does not go by age alone, because jobs come back to a new daemon in any order. */
bool quota_is_narrower(const struct quota *a, const struct quota *b) {
    if (a->kind != b->kind)
        return a->kind < b->kind;
    if (a->kind == QUOTA_JOB)
        return depth_of(a) != depth_of(b) ? depth_of(a) > depth_of(b) : a->serial > b->serial;
    return a->kind == QUOTA_CGROUP ? strlen(a->path) > strlen(b->path) : a->id < b->id;
}

static struct quota *narrowest_reservation(const struct payer *payer, unsigned index) {
    struct quota *narrowest = NULL;
    FOR_EACH_QUOTA (quota, payer)
        if (quota->allowances[index].reserve && (!narrowest || quota_is_narrower(quota, narrowest)))
            narrowest = quota;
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

/* ---- Charges ---- */

static uint64_t unused(const struct allowance *allowance) {
    return excess(allowance->reserve, allowance->drawn);
}

static void count_against_limits(struct payer *payer, struct column column, uint64_t bytes) {
    payer->used[column.index] += bytes;
    FOR_EACH_QUOTA (quota, payer) {
        quota->allowances[column.index].used += bytes;
        if (memory_is_gpu(column.memory))
            quota->allowances[column.gpus_index].used += bytes;
    }
}

/* A refund is a charge that wraps around. */
static void charge(struct payer *payer, struct column column, uint64_t bytes) {
    count_against_limits(payer, column, bytes);
    FOR_EACH_RESERVATION (quota, payer, column.index) {
        struct allowance *allowance = &quota->allowances[column.index];
        const uint64_t unused_before = unused(allowance);
        allowance->drawn += bytes;
        const uint64_t change = unused(allowance) - unused_before;
        *column.withheld += change;
        if (quota->kind == QUOTA_JOB)
            count_against_limits(&quota->payer, column, change);
        bytes += change; /* what this reservation does not cover */
    }
}

void payer_charge(struct payer *payer, struct memory *memory, uint64_t bytes) {
    charge(payer, in_books(memory), bytes);
}

void payer_refund(struct payer *payer, struct memory *memory, uint64_t bytes) {
    charge(payer, in_books(memory), -bytes);
}

static void count_asleep(struct payer *payer, struct column column, uint64_t bytes) {
    FOR_EACH_QUOTA (quota, payer) {
        quota->allowances[column.index].asleep += bytes;
        if (memory_is_gpu(column.memory))
            quota->allowances[column.gpus_index].asleep += bytes;
    }
}

void payer_set_asleep(struct payer *payer, struct memory *memory, uint64_t bytes) {
    const uint64_t change = bytes - payer->asleep[memory->index];
    payer->asleep[memory->index] = bytes;
    memory->sleep.asleep += change;
    count_asleep(payer, in_books(memory), change);
}

/* From each payer's bytes and each reservation. Returns the sum of the reservations. */
static uint64_t recount(struct column column) {
    struct broker *broker = column.memory->broker;
    uint64_t reservations = 0;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        struct allowance *allowance = &quota->allowances[column.index];
        if (memory_is_gpu(column.memory)) {
            quota->allowances[column.gpus_index].used -= allowance->used;
            quota->allowances[column.gpus_index].asleep -= allowance->asleep;
        }
        allowance->used = allowance->asleep = allowance->drawn = 0;
        reservations += allowance->reserve;
        if (quota->payer.used)
            quota->payer.used[column.index] = 0;
    }
    *column.withheld = reservations;
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link)
        if (payer->job)
            charge(payer, column, payer->job->allowances[column.index].reserve);
    /* Only now, or a job would be refunded what it has not been charged. */
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link) {
        const uint64_t bytes = payer->used[column.index];
        if (payer->asleep[column.index] > 0)
            count_asleep(payer, column, payer->asleep[column.index]);
        if (payer->job || bytes == 0)
            continue;
        payer->used[column.index] = 0;
        charge(payer, column, bytes);
    }
    return reservations;
}

void charges_recount(struct memory *memory) {
    memory->reservations = recount(in_books(memory));
}

bool charges_balance(struct memory *memory) {
    struct broker *broker = memory->broker;
    const uint64_t withheld = memory->withheld;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link)
        quota->allowances[memory->index].scratch = quota->allowances[memory->index].used;
    charges_recount(memory);
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        uint64_t on_gpus = 0;
        FOR_EACH_MEMORY (each, broker)
            on_gpus += memory_is_gpu(each) ? quota->allowances[each->index].used : 0;
        if (quota->allowances[memory->index].scratch != quota->allowances[memory->index].used ||
            quota->allowances[broker->memory_count].used != on_gpus)
            return false;
    }
    return withheld == memory->withheld;
}

/* ---- Limits ---- */

uint64_t quota_limit(const struct quota *quota, const struct memory *memory) {
    const uint64_t limit = quota->allowances[memory->index].limit;
    return limit == LIMIT_NONE ? memory->default_limits[quota->kind] : limit;
}

uint64_t quota_tightest_limit(const struct quota *quota, const struct memory *memory) {
    return min_u64(quota_limit(quota, memory), memory_is_gpu(memory)
                                                   ? quota_limit(quota, broker_gpus(memory->broker))
                                                   : LIMIT_NONE);
}

static void note_excess(struct overdraft *overdraft, struct quota *quota, struct memory *limited,
                        const struct allowance *allowance) {
    const uint64_t over = excess(allowance->used + allowance->asleep, quota_limit(quota, limited));
    if (over > overdraft->over_limit) {
        overdraft->quota = quota;
        overdraft->limited = limited;
        overdraft->over_limit = over;
    }
}

/* It makes the charge, looks, and refunds it, so the check cannot differ from the books. */
static struct overdraft try(struct payer *payer, struct column column, uint64_t bytes) {
    struct memory *memory = column.memory;
    const uint64_t withheld_before = *column.withheld;
    FOR_EACH_QUOTA (quota, payer)
        quota->allowances[column.index].scratch = quota->allowances[column.index].used;
    charge(payer, column, bytes);
    struct overdraft overdraft = {.withheld = *column.withheld,
                                  .growth = excess(bytes + *column.withheld, withheld_before)};
    FOR_EACH_QUOTA (quota, payer) {
        const struct allowance *allowance = &quota->allowances[column.index];
        /* What a job has reserved stays its own, even if a limit is lowered meanwhile. */
        if (allowance->used <= allowance->scratch)
            continue;
        note_excess(&overdraft, quota, memory, allowance);
        if (memory_is_gpu(memory))
            note_excess(&overdraft, quota, broker_gpus(memory->broker),
                        &quota->allowances[column.gpus_index]);
    }
    charge(payer, column, -bytes);
    return overdraft;
}

struct overdraft payer_try(struct payer *payer, struct memory *memory, uint64_t bytes) {
    return try(payer, in_books(memory), bytes);
}

uint64_t payer_allowed(struct payer *payer, struct memory *memory, uint64_t bytes) {
    return excess(bytes, payer_try(payer, memory, bytes).over_limit);
}

/* Asking for everything uses up the reservations that are its own. */
uint64_t payer_withheld_from(struct payer *payer, struct memory *memory) {
    return payer_try(payer, memory, BYTES_MAX).withheld;
}

uint64_t payer_room_in(struct payer *payer, const struct quota *quota, struct memory *memory,
                       const struct memory *limited) {
    const uint64_t limit = quota_limit(quota, limited);
    payer_charge(payer, memory, limit);
    const uint64_t over = excess(
        quota->allowances[limited->index].used + quota->allowances[limited->index].asleep, limit);
    payer_refund(payer, memory, limit);
    return excess(limit, over);
}

/* ---- The forecast ---- */

void forecast_clear(struct memory *memory) {
    const unsigned index = in_forecast(memory).index;
    LIST_FOR_EACH (struct quota, quota, &memory->broker->quotas, link)
        quota->allowances[index].reserve =
            quota_is_transient(quota) ? 0 : quota->allowances[memory->index].reserve;
    LIST_FOR_EACH (struct payer, payer, &memory->broker->payers, link)
        if (!payer->job)
            payer->used[index] = payer->asleep[index] = 0;
    memory->forecast.held = 0;
}

void forecast_hold(struct payer *payer, struct memory *memory, uint64_t bytes) {
    uint64_t *used = &payer->used[in_forecast(memory).index];
    memory->forecast.held += bytes - *used;
    *used = bytes;
}

void forecast_sleep(struct payer *payer, struct memory *memory, uint64_t bytes) {
    payer->asleep[in_forecast(memory).index] = bytes;
}

void forecast_keep_reservation(struct quota *quota, struct memory *memory) {
    quota->allowances[in_forecast(memory).index].reserve = quota->allowances[memory->index].reserve;
}

void forecast_add_up(struct memory *memory) {
    recount(in_forecast(memory));
}

struct overdraft forecast_try(struct payer *payer, struct memory *memory, uint64_t bytes) {
    return try(payer, in_forecast(memory), bytes);
}
