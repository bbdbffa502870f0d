/* Finds requests that wait for each other's live memory, and ends one of them.
 *
 * Suppose that every client that does not wait will free all that it has. A request that would fit
 * then is not stuck, and nor is a client with only such requests, which may set others free in
 * turn. What remains at the end is a deadlock. */
#include "daemon/broker/books.h"

enum {
    CHECK_INTERVAL_MS = 100,
    DEADLOCK_MS = 1000, /* another thread of a waiting client may yet free something */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_WAITER(item, broker)                                                              \
    FOR_EACH_MEMORY (item##_memory, broker)                                                        \
        LIST_FOR_EACH (struct waiter, item, &item##_memory->waiters, link)

/* What does not come free in a memory. Each quota's share is in its `scratch`. */
struct tally {
    uint64_t buffers, live;
    uint64_t standing, transient; /* unused reservations: of rules, and of stuck processes */
};

static uint64_t busy_bytes(const struct account *account) {
    return account->leased + account->orphaned - account_usage(account).idle;
}

static void count_against(const struct payer *payer, const struct memory *memory, uint64_t bytes) {
    LIST_FOR_EACH (struct membership, membership, &payer->memberships, payer_link) {
        membership->quota->allowances[memory->index].scratch += bytes;
        membership->quota->has_stuck_member |= payer->is_client;
    }
}

static uint64_t unused_reservation(const struct quota *quota, const struct memory *memory) {
    const struct allowance *allowance = &quota->allowances[memory->index];
    return quota_is_transient(quota) && !quota->has_stuck_member
               ? 0
               : excess(allowance->reserve, allowance->scratch);
}

static struct tally take_tally(struct memory *memory, bool with_clients) {
    struct broker *broker = memory->broker;
    struct tally tally = {0};
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        quota->allowances[memory->index].scratch = 0;
        quota->has_stuck_member = false;
    }
    LIST_FOR_EACH (struct buffer, buffer, &memory->buffers, link) {
        const bool is_stuck = with_clients && buffer->writer && buffer->writer->is_stuck;
        const uint64_t bytes = is_stuck ? buffer->charged : buffer_fixed_bytes(buffer);
        *(is_stuck ? &tally.live : &tally.buffers) += bytes;
        count_against(&buffer->payer, memory, bytes);
    }
    LIST_FOR_EACH (struct client, client, &broker->clients, link) {
        if (!with_clients || !client->is_stuck)
            continue;
        const uint64_t bytes = busy_bytes(&client->accounts[memory->index]);
        tally.live += bytes;
        count_against(&client->payer, memory, bytes);
    }
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link)
        *(quota_is_transient(quota) ? &tally.transient : &tally.standing) +=
            unused_reservation(quota, memory);
    return tally;
}

static bool would_fit(const struct waiter *waiter, struct tally tally) {
    const struct memory *memory = waiter->account->memory;
    const uint64_t bytes = waiter_bytes(waiter, waiter->min_size);
    LIST_FOR_EACH (struct membership, membership, &waiter->payer->memberships, payer_link) {
        const struct quota *quota = membership->quota;
        if (quota->allowances[memory->index].scratch + bytes > quota_limit(quota, memory))
            return false;
        *(quota_is_transient(quota) ? &tally.transient : &tally.standing) -=
            unused_reservation(quota, memory);
    }
    /* A job's reservation may come out of a standing one, so the two are not added. */
    const uint64_t needed = tally.buffers + tally.live + bytes;
    return needed + max_u64(tally.standing, tally.transient) <= memory->capacity &&
           needed <= min_u64(memory->lasting_driver_limit,
                             waiter->has_driver_limit ? waiter->driver_limit : UINT64_MAX);
}

static void mark_hopeless(struct memory *memory) {
    if (list_is_empty(&memory->waiters))
        return;
    const struct tally tally = take_tally(memory, false);
    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link)
        waiter->is_hopeless = !would_fit(waiter, tally);
}

/* Returns the bytes that the stuck clients hold, and whether a request was set free. */
static uint64_t set_free(struct broker *broker, bool *has_changed) {
    uint64_t stuck_bytes = 0;
    *has_changed = false;
    FOR_EACH_MEMORY (memory, broker) {
        if (list_is_empty(&memory->waiters))
            continue;
        const struct tally tally = take_tally(memory, true);
        stuck_bytes += tally.live;
        LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
            if (waiter->is_stuck && would_fit(waiter, tally)) {
                waiter->is_stuck = false;
                *has_changed = true;
            }
        }
    }
    FOR_EACH_WAITER (waiter, broker)
        waiter->account->client->is_stuck = false;
    FOR_EACH_WAITER (waiter, broker)
        waiter->account->client->is_stuck |= waiter->is_stuck;
    return stuck_bytes;
}

static bool holds_what_is_wanted(const struct client *client) {
    FOR_EACH_MEMORY (memory, client->broker) {
        const uint64_t used = client->quota->allowances[memory->index].used;
        if (!list_is_empty(&memory->waiters) &&
            used > account_usage(&client->accounts[memory->index]).idle)
            return true;
    }
    return false;
}

/* The youngest request of a holder, if what the stuck ones hold could serve any of them. */
static struct waiter *find_victim(struct broker *broker) {
    struct waiter *victim = NULL;
    FOR_EACH_WAITER (waiter, broker)
        if (waiter->is_stuck && !waiter->is_hopeless &&
            (!victim || waiter->arrival_ms >= victim->arrival_ms) &&
            holds_what_is_wanted(waiter->account->client))
            victim = waiter;
    return victim;
}

static bool has_patient_waiter(struct broker *broker) {
    FOR_EACH_WAITER (waiter, broker)
        if (waiter->patience_ms > broker->now_ms)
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
    FOR_EACH_WAITER (waiter, broker) {
        waiter->is_stuck = waiter->patience_ms > broker->now_ms;
        waiter->account->client->is_stuck |= waiter->is_stuck;
    }
    uint64_t stuck_bytes = 0;
    for (bool has_changed = true; has_changed;)
        stuck_bytes = set_free(broker, &has_changed);

    struct waiter *victim = find_victim(broker);
    if (!victim)
        broker->deadlock.since_ms = 0;
    else if (!broker->deadlock.since_ms || stuck_bytes < broker->deadlock.bytes)
        broker->deadlock.since_ms = broker->now_ms;
    broker->deadlock.bytes = stuck_bytes;
    FOR_EACH_WAITER (waiter, broker)
        waiter->account->client->is_stuck = false;

    if (victim && broker->now_ms >= broker->deadlock.since_ms + DEADLOCK_MS) {
        struct error report;
        report_deadlock(victim, &report);
        waiter_refuse(victim, -EDEADLK, report.text);
        broker->deadlock.since_ms = 0;
    }
}
