#include "daemon/broker/memory/account.h"

#include "common/log.h"
#include "daemon/broker/memory/segment.h"

struct usage account_usage(const struct account *account) {
    const struct page *page = account->client->page;
    const uint64_t held = account->leased + account->orphaned;
    uint64_t live = 0, requested = 0, busy = 0;
    if (held == 0)
        return (struct usage){0};
    const uint64_t used = min_u64(atomic_load(&page->counters_used), PAGE_COUNTERS_MAX);
    for (const struct page_counters *c = page->counters; c < page->counters + used; c++) {
        if (atomic_load(&c->memory) != account->memory->index + 1)
            continue;
        const uint64_t its_live = atomic_load_explicit(&c->live, memory_order_relaxed),
                       busy_at = atomic_load_explicit(&c->busy_at_live, memory_order_relaxed);
        live += min_u64(its_live, held);
        requested += min_u64(atomic_load_explicit(&c->requested, memory_order_relaxed), held);
        busy += min_u64(busy_at && busy_at - 1 != its_live
                            ? its_live
                            : atomic_load_explicit(&c->busy, memory_order_relaxed),
                        held);
    }
    /* The counters are read while they change, and also count what the client has allocated by
     * itself, so they are cut to what can be true of our segments. */
    busy = min_u64(busy, held);
    live = min_u64(live, busy);
    return (struct usage){.live = live, .requested = min_u64(requested, live), .idle = held - busy};
}

void account_activate(struct account *account) {
    if (list_is_empty(&account->memory_link))
        list_append(&account->memory->accounts, &account->memory_link);
}

bool account_cannot_unmap(const struct account *account) {
    struct client *client = account->client;
    /* A dying client's imports are about to be cleared. */
    return (account->unmap_overdue || !client->session) && !client_is_dying(client);
}

bool account_is_unresponsive(const struct account *account) {
    return account->client->session && (account->unmap_overdue || account->reclaim_overdue);
}

const char *account_state(const struct account *account) {
    if (!account->client->session)
        return "disconnected";
    return account_is_unresponsive(account) ? "unresponsive" : "active";
}

static bool awaits_unmap(const struct account *account) {
    return account->unmaps_owed && !account->unmap_overdue;
}

static bool awaits_reclaim(const struct account *account) {
    return account->reclaim_id && !account->reclaim_overdue;
}

void account_update_owing(struct account *account) {
    if (!awaits_unmap(account) && !awaits_reclaim(account))
        list_remove(&account->owing_link);
    else if (list_is_empty(&account->owing_link))
        list_append(&account->memory->owing, &account->owing_link);
}

/* Segments that cannot be freed go back to the cache, where others can still lease them. */
static void recache_imported(struct account *account) {
    LIST_FOR_EACH (struct import, import, &account->imports, account_link)
        if (import->segment->state == SEGMENT_RETIRING && !import->segment->tainted)
            segment_cache(import->segment);
}

static bool is_overdue(const struct account *account, uint64_t since_ms, enum cause cause) {
    const struct memory *memory = account->memory;
    if (!is_due(memory->broker, since_ms + memory->options.answer_timeout_ms))
        return false;
    if (!account->client->session)
        return true;
    const char *detail = cause == STALL_RECLAIM ? "does not answer a reclaim; going on without it"
                                                : "does not answer an unmap; going on without it";
    log_warning("%s: pid %u (%s) %s", memory->device->name, account->client->pid,
                account->client->name, detail);
    event_of_account(account,
                     (struct event_details){.cause = cause,
                                            .size = account_held(account),
                                            .duration_ms = memory->broker->now_ms - since_ms,
                                            .detail = detail});
    return true;
}

void accounts_check_overdue(struct memory *memory) {
    LIST_FOR_EACH (struct account, account, &memory->owing, owing_link) {
        if (awaits_reclaim(account))
            account->reclaim_overdue =
                is_overdue(account, account->reclaim_since_ms, STALL_RECLAIM);
        if (awaits_unmap(account) &&
            (account_cannot_unmap(account) ||
             is_overdue(account, account->unmap_progress_ms, STALL_UNMAP))) {
            account->unmap_overdue = true;
            recache_imported(account);
        }
        account_update_owing(account);
    }
}

void reclaim_count(struct account *account, uint64_t bytes) {
    account->reclaim_yield += bytes;
    account->coming = excess(account->coming, bytes);
}
