#include "daemon/broker/schedule/deadlock.h"

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/charge.h"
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

/* One that waits can be put to sleep, so that much of it is in nobody's way but its own. */
static uint64_t movable_bytes(const struct account *account) {
    const uint64_t movable = min_u64(sleeper_movable(account), account_busy(account));
    return movable > 0 ? min_u64(movable, backups_room(account->memory->broker)) : 0;
}

/* What must be on the device for it, beside what the forecast holds. */
static uint64_t needed_bytes(const struct waiter *waiter, uint64_t bytes) {
    const struct account *account = waiter->account;
    return max_u64(bytes, waiter->wake_bytes) +
           (account->client->is_stuck ? movable_bytes(account) : 0);
}

/* Its live memory, the buffers that it has open, and the reservations that last as long as it. */
static void suppose_it_stays(struct client *client, struct memory *memory) {
    const struct account *account = &client->accounts[memory->index];
    const uint64_t movable = movable_bytes(account);
    forecast_hold(&client->payer, memory, account_busy(account) - movable);
    forecast_sleep(&client->payer, memory, account_asleep(account) + movable);
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        for (struct buffer *buffer = opening->buffer; buffer; buffer = buffer->original)
            if (buffer->memory == memory)
                forecast_hold(&buffer->payer, memory, buffer->charged);
    FOR_EACH_QUOTA (quota, &client->payer)
        forecast_keep_reservation(quota, memory);
    if (client->job)
        forecast_keep_reservation(client->job, memory);
}

/* Whether a request depends on it: its own, or one under a limit or a budget that spans both. */
static bool is_of_interest(const struct memory *memory) {
    FOR_EACH_MEMORY (other, memory->broker)
        if (!list_is_empty(&other->waiters) &&
            (other == memory || (memory_is_gpu(other) && memory_is_gpu(memory)) ||
             (other->shares_budget && memory->shares_budget)))
            return true;
    return false;
}

/* Forecasts the books as they would be if all clients but the stuck ones had ended. */
static void suppose(struct broker *broker) {
    FOR_EACH_MEMORY (memory, broker) {
        if (!is_of_interest(memory))
            continue;
        forecast_clear(memory);
        LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link)
            forecast_hold(&buffer->payer, memory, buffer_fixed_bytes(buffer));
        LIST_FOR_EACH (struct client, client, &broker->clients, link)
            if (client->is_stuck)
                suppose_it_stays(client, memory);
        forecast_add_up(memory);
    }
}

static bool device_would_hold(const struct waiter *waiter) {
    const struct memory *memory = waiter->account->memory;
    return waiter->job || memory->forecast.held + needed_bytes(waiter, waiter->min_size) <=
                              min_u64(min_u64(memory_usable(memory), memory->lasting_driver_limit),
                                      waiter->has_driver_limit ? waiter->driver_limit : UINT64_MAX);
}

static bool would_fit(const struct waiter *waiter) {
    struct memory *memory = waiter->account->memory;
    const uint64_t bytes = waiter_bytes(waiter, waiter->min_size);
    const struct overdraft overdraft = forecast_try(waiter->payer, memory, bytes);
    if ((overdraft.quota && !waiter->wake_bytes) ||
        (overdraft.growth &&
         memory->forecast.held + needed_bytes(waiter, bytes) + overdraft.withheld >
             min_u64(memory_usable(memory), budget_beside_forecast(memory))))
        return false;
    return device_would_hold(waiter);
}

/* The largest of those that last as long as the client. */
static uint64_t own_reservation(const struct client *client, const struct memory *memory) {
    uint64_t bytes = client->job ? client->job->allowances[memory->index].reserve : 0;
    FOR_EACH_QUOTA (quota, &client->payer)
        if (quota_is_transient(quota))
            bytes = max_u64(bytes, quota->allowances[memory->index].reserve);
    return bytes;
}

/* No client is marked as stuck yet. */
static void mark_hopeless(struct broker *broker) {
    suppose(broker);
    FOR_EACH_WAITER (waiter, broker) {
        struct memory *memory = waiter->account->memory;
        /* What a job has reserved stays its own if a limit is lowered, but not if outsiders take
         * it. */
        waiter->is_hopeless =
            !would_fit(waiter) &&
            (waiter->min_size > own_reservation(waiter->account->client, memory) ||
             !device_would_hold(waiter));
        waiter->lasting_bytes =
            memory->forecast.held + forecast_try(waiter->payer, memory, waiter->min_size).withheld;
    }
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

/* Sets free those that would fit, and those that this sets free in turn. One that the first in line
 * holds back is as stuck as that. */
static void set_free(struct broker *broker) {
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        mark_clients(broker);
        suppose(broker);
        FOR_EACH_MEMORY (memory, broker) {
            uint64_t stuck_first = 0;
            LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
                const bool is_barred = stuck_first && waiter->rest.barred_by == stuck_first;
                if (waiter->is_stuck && !is_barred && would_fit(waiter)) {
                    waiter->is_stuck = false;
                    has_changed = true;
                }
                if (waiter->is_stuck && waiter->ticket == memory->first_ticket)
                    stuck_first = waiter->ticket;
            }
        }
    }
}

/* What a client keeps from those that wait. */
enum holding { HOLDS_NOTHING, HOLDS_A_CLAIM, HOLDS_MEMORY, HOLDINGS };

static enum holding holding_of(const struct client *client) {
    bool has_claim = client->openings.count > 0;
    FOR_EACH_MEMORY (memory, client->broker) {
        if (!is_of_interest(memory))
            continue;
        if (account_busy(&client->accounts[memory->index]) > 0)
            return HOLDS_MEMORY;
        has_claim |= own_reservation(client, memory) > 0;
    }
    return has_claim ? HOLDS_A_CLAIM : HOLDS_NOTHING;
}

/* A holder that only the first in line holds back need not fail: it passes. */
static bool let_holders_pass(struct broker *broker) {
    bool has_let = false;
    FOR_EACH_WAITER (waiter, broker) {
        if (waiter->is_stuck && waiter->rest.barred_by &&
            holding_of(waiter->account->client) != HOLDS_NOTHING) {
            waiter->rest = (struct rest){0};
            waiter->may_pass = has_let = true;
        }
    }
    return has_let;
}

/* The youngest request of a holder, if what the stuck ones hold could serve any of them. A hopeless
 * one is the last choice, as it may have no part in the deadlock. */
static struct waiter *find_victim(struct broker *broker) {
    struct waiter *victim = NULL;
    unsigned best_rank = 1;
    bool could_help = false;
    FOR_EACH_WAITER (waiter, broker) {
        if (!waiter->is_stuck || (waiter->rest.barred_by && would_fit(waiter)))
            continue;
        could_help |= !waiter->is_hopeless;
        /* The call that wakes a gated process has no way to fail. */
        if (waiter->wake_bytes && waiter->account->sleep.is_gated)
            continue;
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

static uint64_t stuck_bytes(struct broker *broker) {
    uint64_t bytes = 0;
    FOR_EACH_MEMORY (memory, broker)
        bytes += is_of_interest(memory) ? memory->forecast.held : 0;
    return bytes;
}

/* Refuses as many as it takes, supposing that each will free what it has. */
static void resolve(struct broker *broker, struct waiter *victim) {
    for (; victim; victim = find_victim(broker)) {
        waiter_refuse_for_deadlock(victim);
        set_free(broker);
    }
    broker->deadlock.since_ms = 0;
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

    mark_hopeless(broker);
    FOR_EACH_WAITER (waiter, broker)
        waiter->is_stuck = waiter->wait_until_ms > broker->now_ms && !waiter->is_alternative;
    set_free(broker);
    if (let_holders_pass(broker))
        set_free(broker);

    struct waiter *victim = find_victim(broker);
    const uint64_t bytes = stuck_bytes(broker);
    if (!victim)
        broker->deadlock.since_ms = 0;
    else if (!broker->deadlock.since_ms || bytes < broker->deadlock.bytes)
        broker->deadlock.since_ms = broker->now_ms;
    broker->deadlock.bytes = bytes;
    if (victim && broker->now_ms >= broker->deadlock.since_ms + DEADLOCK_MS)
        resolve(broker, victim);
    clear_clients(broker);
}
