#include "daemon/broker/schedule/deadlock.h"

#include "daemon/broker/memory/account.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/waiter.h"

enum {
    CHECK_INTERVAL_MS = 100,
    DEADLOCK_MS = 1000, /* another thread of a waiting client may yet free something */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_WAITER(item, broker)                                                              \
    FOR_EACH_MEMORY (item##_memory, broker)                                                        \
        LIST_FOR_EACH (struct waiter, item, &item##_memory->waiters, link)

static uint64_t busy_bytes(const struct account *account) {
    return account->leased + account->orphaned - account_usage(account).idle;
}

/* Its live memory, the buffers that it has open, and the reservations that last as long as it. */
static void suppose_it_stays(struct client *client, const struct memory *memory) {
    client->payer.supposed = busy_bytes(&client->accounts[memory->index]);
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        for (struct buffer *buffer = opening->buffer; buffer; buffer = buffer->original)
            if (buffer->memory == memory)
                buffer->payer.supposed = buffer->charged;
    LIST_FOR_EACH (struct membership, membership, &client->payer.memberships, payer_link)
        membership->quota->supposed = membership->quota->allowances[memory->index].reserve;
    if (client->job)
        client->job->supposed = client->job->allowances[memory->index].reserve;
}

/* Turns the books into what they would be if all clients but the stuck ones had ended, until
 * quotas_exchange() turns them back. Returns the bytes that would be held. */
static uint64_t suppose(struct memory *memory) {
    struct broker *broker = memory->broker;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link)
        quota->supposed = quota_is_transient(quota) ? 0 : quota->allowances[memory->index].reserve;
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link)
        payer->supposed = 0;
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
        buffer->payer.supposed = buffer_fixed_bytes(buffer);
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        if (client->is_stuck)
            suppose_it_stays(client, memory);
    uint64_t held = 0;
    LIST_FOR_EACH (struct payer, payer, &broker->payers, link)
        held += payer->supposed;
    quotas_exchange(memory);
    return held;
}

static bool device_would_hold(const struct waiter *waiter, uint64_t held) {
    const struct memory *memory = waiter->account->memory;
    return waiter->job || held + waiter->min_size <=
                              min_u64(min_u64(memory->capacity, memory->lasting_driver_limit),
                                      waiter->has_driver_limit ? waiter->driver_limit : UINT64_MAX);
}

static bool would_fit(const struct waiter *waiter, uint64_t held) {
    struct memory *memory = waiter->account->memory;
    const uint64_t bytes = waiter_bytes(waiter, waiter->min_size);
    const struct overdraft overdraft = payer_try(waiter->payer, memory, bytes);
    if (overdraft.quota ||
        (overdraft.growth && held + bytes + overdraft.withheld > memory->capacity))
        return false;
    return device_would_hold(waiter, held);
}

/* The largest of those that last as long as the client. */
static uint64_t own_reservation(const struct client *client, const struct memory *memory) {
    uint64_t bytes = client->job ? client->job->allowances[memory->index].reserve : 0;
    LIST_FOR_EACH (struct membership, membership, &client->payer.memberships, payer_link)
        if (quota_is_transient(membership->quota))
            bytes = max_u64(bytes, membership->quota->allowances[memory->index].reserve);
    return bytes;
}

/* No client is marked as stuck yet. */
static void mark_hopeless(struct memory *memory) {
    if (list_is_empty(&memory->waiters))
        return;
    const uint64_t held = suppose(memory);
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
        waiter->is_hopeless = !would_fit(waiter, held);
    quotas_exchange(memory);
    /* What a job has reserved stays its own if a limit is lowered, but not if outsiders take it. */
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
        waiter->is_hopeless &=
            waiter->min_size > own_reservation(waiter->account->client, memory) ||
            !device_would_hold(waiter, held);
}

static void clear_clients(struct broker *broker) {
    LIST_FOR_EACH (struct client, client, &broker->clients, link)
        client->is_stuck = false;
}

static void mark_clients(struct broker *broker) {
    clear_clients(broker);
    FOR_EACH_WAITER (waiter, broker)
        waiter->account->client->is_stuck |= waiter->is_stuck;
    while (naming_spread_stuck(broker))
        continue;
}

/* Returns the bytes that would still be held, and whether a request was set free. */
static uint64_t set_free(struct broker *broker, bool *has_changed) {
    uint64_t stuck_bytes = 0;
    *has_changed = false;
    mark_clients(broker);
    FOR_EACH_MEMORY (memory, broker) {
        if (list_is_empty(&memory->waiters))
            continue;
        const uint64_t held = suppose(memory);
        stuck_bytes += held;
        LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
            if (waiter->is_stuck && would_fit(waiter, held)) {
                waiter->is_stuck = false;
                *has_changed = true;
            }
        }
        quotas_exchange(memory);
    }
    return stuck_bytes;
}

/* What a client keeps from those that wait. */
enum holding { HOLDS_NOTHING, HOLDS_A_CLAIM, HOLDS_MEMORY, HOLDINGS };

static enum holding holding_of(const struct client *client) {
    bool has_claim = client->openings.count > 0;
    FOR_EACH_MEMORY (memory, client->broker) {
        if (list_is_empty(&memory->waiters))
            continue;
        if (busy_bytes(&client->accounts[memory->index]) > 0)
            return HOLDS_MEMORY;
        has_claim |= own_reservation(client, memory) > 0;
    }
    return has_claim ? HOLDS_A_CLAIM : HOLDS_NOTHING;
}

/* The youngest request of a holder, if what the stuck ones hold could serve any of them. A hopeless
 * one is the last choice, as it may have no part in the deadlock. */
static struct waiter *find_victim(struct broker *broker) {
    struct waiter *victim = NULL;
    unsigned best_rank = 1;
    bool could_help = false;
    FOR_EACH_WAITER (waiter, broker) {
        if (!waiter->is_stuck)
            continue;
        could_help |= !waiter->is_hopeless;
        const enum holding holding = holding_of(waiter->account->client);
        const unsigned rank = holding + (holding && !waiter->is_hopeless ? HOLDINGS : 0);
        if (rank > best_rank ||
            (rank == best_rank && (!victim || waiter->arrival_ms >= victim->arrival_ms))) {
            victim = waiter;
            best_rank = rank;
        }
    }
    return could_help ? victim : NULL;
}

static bool has_patient_waiter(struct broker *broker) {
    FOR_EACH_WAITER (waiter, broker)
        if (waiter->wait_until_ms > broker->now_ms)
            return true;
    return false;
}

void deadlock_check(struct broker *broker) {
    if (!has_patient_waiter(broker)) {
        broker->deadlock.since_ms = 0;
        return;
    }
    if (!is_due(broker, broker->deadlock.checked_ms + CHECK_INTERVAL_MS))
        return;
    broker->deadlock.checked_ms = broker->now_ms;
    wake_by(broker, broker->now_ms + CHECK_INTERVAL_MS);

    FOR_EACH_MEMORY (memory, broker)
        mark_hopeless(memory);
    FOR_EACH_WAITER (waiter, broker)
        waiter->is_stuck = waiter->wait_until_ms > broker->now_ms;
    uint64_t stuck_bytes = 0;
    for (bool has_changed = true; has_changed;)
        stuck_bytes = set_free(broker, &has_changed);

    struct waiter *victim = find_victim(broker);
    if (!victim)
        broker->deadlock.since_ms = 0;
    else if (!broker->deadlock.since_ms || stuck_bytes < broker->deadlock.bytes)
        broker->deadlock.since_ms = broker->now_ms;
    broker->deadlock.bytes = stuck_bytes;
    clear_clients(broker);

    if (victim && broker->now_ms >= broker->deadlock.since_ms + DEADLOCK_MS) {
        waiter_refuse_for_deadlock(victim);
        broker->deadlock.since_ms = 0;
    }
}
