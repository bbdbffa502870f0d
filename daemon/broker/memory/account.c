#include "daemon/broker/memory/account.h"

#include "common/log.h"
#include "daemon/broker/memory/segment.h"

struct usage account_usage(const struct account *account) {
    const struct page *page = account->client->page;
    const uint64_t held = account->leased + account->orphaned;
    uint64_t live = 0, requested = 0, busy = 0;
    if (held == 0)
        return (struct usage){0};
    /* Nothing can be asked of it, so nothing is idle. */
    if (client_is_absent(account->client))
        return (struct usage){.live = held, .requested = held};
    const uint64_t used = min_u64(atomic_load(&page->counters_used), PAGE_COUNTERS_MAX);
    for (const struct page_counters *c = page->counters; c < page->counters + used; c++) {
        if (atomic_load(&c->memory) != account->memory->index + 1)
            continue;
        const struct page_figures its = page_counters_read(c);
        live += min_u64(its.live, held);
        requested += min_u64(its.requested, held);
        busy += min_u64(its.busy, held);
    }
    /* The counters are read while they change, and also count what the client has allocated by
     * itself, so they are cut to what can be true of our segments. */
    busy = min_u64(busy, held);
    live = min_u64(live, busy);
    return (struct usage){.live = live, .requested = min_u64(requested, live), .idle = held - busy};
}

uint64_t account_busy(const struct account *account) {
    return account->leased + account->orphaned - account_usage(account).idle;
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

/* ---- Whether one that owes an answer runs at all ---- */

static bool is_late(const struct account *account) {
    return account->client->session && (account->unmap_overdue || account->reclaim_overdue);
}

static bool is_nudged(const struct account *account) {
    return account->nudge.session_serial == account->client->session_serial;
}

static bool has_read_nudge(const struct account *account) {
    return atomic_load(&account->client->page->reads) != account->nudge.reads;
}

static uint64_t nudge_deadline_ms(const struct account *account) {
    return time_after(account->nudge.sent_ms, account->memory->options.answer_timeout_ms);
}

/* For just before a message is sent to it. One that lists what it kept does not read yet. */
static void expect_read(struct account *account) {
    const struct client *client = account->client;
    account->nudge.session_serial =
        client->session && !client->listing ? client->session_serial : 0;
    account->nudge.sent_ms = client->broker->now_ms;
    account->nudge.reads = atomic_load(&client->page->reads);
    account->nudge.is_reported = false;
}

bool account_is_unresponsive(const struct account *account) {
    const struct client *client = account->client;
    return is_late(account) &&
           (client->listing || (is_nudged(account) && !has_read_nudge(account) &&
                                client->broker->now_ms >= nudge_deadline_ms(account)));
}

bool account_is_delayed(const struct account *account) {
    return is_late(account) && !account_is_unresponsive(account);
}

const char *account_state(const struct account *account) {
    if (!account->client->session)
        return "disconnected";
    return account_is_unresponsive(account) ? "unresponsive"
           : account_is_delayed(account)    ? "delayed"
                                            : "active";
}

static void report_stall(struct account *account) {
    const struct memory *memory = account->memory;
    const bool is_reclaim = account->reclaim_overdue;
    const char *detail = is_reclaim ? "does not answer a reclaim; going on without it"
                                    : "does not answer an unmap; going on without it";
    const uint64_t since_ms = is_reclaim ? account->reclaim_since_ms : account->unmap_progress_ms;
    log_warning("%s: pid %u (%s) %s", memory->device->name, account->client->pid,
                account->client->name, detail);
    event_of_account(account,
                     (struct event_details){.cause = is_reclaim ? STALL_RECLAIM : STALL_UNMAP,
                                            .size = account_held(account),
                                            .duration_ms = memory->broker->now_ms - since_ms,
                                            .detail = detail});
    account->nudge.is_reported = true;
}

/* A process can be stopped in the middle of a capture, so it is nudged for as long as it is late.
 * It has one nudge unread at most. */
static void watch_late(struct account *account) {
    struct broker *broker = account->memory->broker;
    const bool is_up = is_due(broker, nudge_deadline_ms(account));
    if (account_is_unresponsive(account)) {
        if (!account->nudge.is_reported)
            report_stall(account);
    } else if (is_up || !is_nudged(account)) {
        Wire__Empty empty = WIRE__EMPTY__INIT;
        expect_read(account);
        client_send(account->client, &WIRE_MESSAGE(NUDGE, nudge, 0, &empty), -1);
        wake_by(broker, nudge_deadline_ms(account));
    }
}

/* ---- Answers ---- */

void account_update_owing(struct account *account) {
    if (!account->unmaps_owed && !account->reclaim_id) {
        list_remove(&account->owing_link);
    } else if (list_is_empty(&account->owing_link)) {
        list_append(&account->memory->owing, &account->owing_link);
        expect_read(account); /* the question serves as the first nudge */
    }
}

/* Segments that cannot be freed go back to the cache, where others can still lease them. */
static void recache_imported(struct account *account) {
    LIST_FOR_EACH (struct import, import, &account->imports, account_link)
        if (import->segment->state == SEGMENT_RETIRING && !import->segment->tainted)
            segment_cache(import->segment);
}

static bool is_overdue(const struct account *account, uint64_t since_ms) {
    const struct memory *memory = account->memory;
    return is_due(memory->broker, since_ms + memory->options.answer_timeout_ms);
}

/* Nobody waits for an answer that is overdue, whether its client is stopped or only delayed. */
void accounts_check_overdue(struct memory *memory) {
    LIST_FOR_EACH (struct account, account, &memory->owing, owing_link) {
        if (account->reclaim_id && !account->reclaim_overdue)
            account->reclaim_overdue = is_overdue(account, account->reclaim_since_ms);
        if (account->unmaps_owed && !account->unmap_overdue &&
            (account_cannot_unmap(account) || is_overdue(account, account->unmap_progress_ms))) {
            account->unmap_overdue = true;
            recache_imported(account);
        }
        if (is_late(account))
            watch_late(account);
    }
}

void reclaim_count(struct account *account, uint64_t bytes) {
    account->reclaim_yield += bytes;
    account->coming = excess(account->coming, bytes);
}
