#include "daemon/broker/schedule/shrink.h"

#include "daemon/broker/memory/account.h"

enum {
    FRESH_MS = 100,    /* for which a count holds */
    ROOM_WAIT_MS = 50, /* for a count, by one that only asks how much is available */
    /* A client that gave less than it was asked for rests, twice as long each time. */
    REST_MS_MIN = 1000,
    REST_MS_MAX = 16000,
};

/* The most that it can have cached, and that would help. Freeing would wake one that sleeps. */
static uint64_t upper_bound(const struct account *account, struct reclaim_scope scope) {
    const struct client *client = account->client;
    if (!client->can_shrink || client->listing || account_asleep(account) > 0 ||
        page_owner_died(client->page))
        return 0;
    return min_u64(account_busy(account), reclaim_useful_bytes(account, scope));
}

/* A part of the last count, less what the client has freed since. */
static uint64_t still_cached(const struct account *account, uint64_t counted) {
    return excess(counted, excess(account->shrink.busy, account_busy(account)));
}

static bool is_fresh(const struct account *account) {
    const struct shrinker *shrinker = &account->shrink;
    return shrinker->answered_id &&
           account->memory->broker->now_ms < shrinker->answered_ms + FRESH_MS;
}

/* One that is overdue is passed over, and not asked again, until it answers. */
static bool is_answering(const struct account *account) {
    const struct memory *memory = account->memory;
    return account->shrink.ask_id &&
           !is_due(memory->broker, account->shrink.asked_ms + memory->options.answer_timeout_ms);
}

/* A newer request may try a resting client, unless its count is still what it could not free. */
static bool is_resting(const struct account *account, const struct waiter *asker) {
    const struct shrinker *shrinker = &account->shrink;
    const uint64_t rested_ms = account->memory->broker->now_ms - shrinker->dry_ms;
    if (!shrinker->dry_id)
        return false;
    return shrinker->dry_id > asker->ticket
               ? rested_ms < shrinker->rest_ms
               : rested_ms < REST_MS_MIN && shrinker->cached == shrinker->stuck &&
                     shrinker->certain == 0;
}

static struct prospects prospects_of(const struct account *account, const struct waiter *asker,
                                     struct reclaim_scope scope) {
    const struct shrinker *shrinker = &account->shrink;
    const uint64_t most = upper_bound(account, scope);
    if (shrinker->ask_id ? !is_answering(account) : most == 0)
        return (struct prospects){0};
    const uint64_t cached = min_u64(still_cached(account, shrinker->cached), most);
    if (shrinker->ask_id && shrinker->asked > 0) {
        const uint64_t owed = min_u64(still_cached(account, shrinker->asked), cached);
        return (struct prospects){.soon = owed, .late = cached - owed, .uncounted = most - cached};
    }
    if (shrinker->answered_id < asker->ticket || cached == 0 || is_resting(account, asker))
        return (struct prospects){.uncounted = most};
    /* It can be asked once it has finished counting. */
    return (struct prospects){.late = shrinker->ask_id ? cached : 0,
                              .askable = shrinker->ask_id ? 0 : cached,
                              .uncounted = most - cached};
}

struct prospects shrink_prospects(const struct memory *memory, const struct waiter *asker,
                                  struct reclaim_scope scope) {
    struct prospects sum = {0};
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link)
        sum = prospects_add(sum, prospects_of(account, asker, scope));
    return sum;
}

/* ---- Asking ---- */

/* With no bytes it only counts. */
static void ask(struct account *account, uint64_t bytes, bool is_own) {
    struct memory *memory = account->memory;
    struct shrinker *shrinker = &account->shrink;
    shrinker->ask_id = ++memory->broker->serial;
    shrinker->asked = bytes;
    shrinker->asked_ms = memory->broker->now_ms;
    wake_by(memory->broker, shrinker->asked_ms + memory->options.answer_timeout_ms);
    if (bytes > 0) {
        shrinker->cached = still_cached(account, shrinker->cached);
        shrinker->busy = account_busy(account);
        memory->counts.reclaims++;
        memory->broker->has_changed = true;
    }
    Wire__Shrink body = WIRE__SHRINK__INIT;
    body.memory = memory->index;
    body.bytes = bytes;
    body.is_own = is_own;
    client_send(account->client, &WIRE_MESSAGE(SHRINK, shrink, shrinker->ask_id, &body), -1);
}

bool shrink_count(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope) {
    bool is_awaited = false;
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        if (upper_bound(account, scope) == 0)
            continue;
        const bool is_first = account->shrink.answered_id < asker->ticket;
        if (!account->shrink.ask_id && (is_first || !is_fresh(account)))
            ask(account, 0, account->client == asker->account->client);
        is_awaited |= is_first && is_answering(account);
    }
    return is_awaited;
}

/* Those with most first, and no more of them than it takes. */
void shrink_ask(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope,
                uint64_t bytes) {
    while (bytes > 0) {
        struct account *richest = NULL;
        uint64_t most = 0;
        LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
            const uint64_t cached = prospects_of(account, asker, scope).askable;
            richest = cached > most ? account : richest;
            most = max_u64(most, cached);
        }
        if (!richest)
            return;
        richest->shrink.reason = reclaim_reason_of(scope);
        ask(richest, min_u64(most, bytes), richest->client == asker->account->client);
        bytes = excess(bytes, most);
    }
}

bool shrink_everything(struct memory *memory, struct reclaim_scope scope, enum cause cause) {
    bool is_awaited = false;
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        struct shrinker *shrinker = &account->shrink;
        const uint64_t most = upper_bound(account, scope);
        if (most > 0 && !shrinker->ask_id && shrinker->emptied_round < scope.round) {
            shrinker->emptied_round = scope.round;
            shrinker->reason = (struct reclaim_reason){.cause = cause};
            ask(account, most, false);
        }
        is_awaited |= is_answering(account);
    }
    return is_awaited;
}

/* ---- What is reported as available ---- */

/* Programs add their own cache to the figure themselves. */
bool shrink_count_for_room(const struct account *asker) {
    const struct reclaim_scope scope = {.asker = &asker->client->payer, .spared = asker};
    bool is_awaited = false;
    LIST_FOR_EACH (struct account, account, &asker->memory->accounts, memory_link) {
        if (is_fresh(account) || upper_bound(account, scope) == 0)
            continue;
        if (!account->shrink.ask_id)
            ask(account, 0, false);
        is_awaited |= asker->memory->broker->now_ms < account->shrink.asked_ms + ROOM_WAIT_MS;
    }
    return is_awaited;
}

uint64_t shrink_certain(const struct account *asker, struct reclaim_scope scope) {
    uint64_t bytes = 0;
    scope.spared = asker;
    LIST_FOR_EACH (struct account, account, &asker->memory->accounts, memory_link)
        if (is_fresh(account) && !(account->shrink.ask_id && account->shrink.asked > 0))
            bytes += min_u64(still_cached(account, account->shrink.certain),
                             upper_bound(account, scope));
    return bytes;
}

/* ---- Answers ---- */

static void note_shrunk(struct account *account, uint64_t left) {
    struct shrinker *shrinker = &account->shrink;
    const uint64_t given = excess(shrinker->busy, account_busy(account));
    const bool is_for_request = shrinker->reason.cause == RECLAIM_REQUEST;
    if (is_for_request || given > 0)
        reclaim_note(account, &shrinker->reason, " of its own cache", shrinker->asked, given,
                     shrinker->asked_ms);
    /* What it has freed into its pools is idle now. */
    if (given > 0)
        account->dry_round = account->emptied_round = 0;
    const bool is_dry = is_for_request && given < shrinker->asked;
    shrinker->dry_id = is_dry ? shrinker->ask_id : 0;
    shrinker->dry_ms = account->memory->broker->now_ms;
    shrinker->stuck = left;
    shrinker->rest_ms =
        is_dry ? min_u64(max_u64(2 * shrinker->rest_ms, REST_MS_MIN), REST_MS_MAX) : 0;
}

bool shrink_receive(struct client *client, uint64_t id, const Wire__Shrunk *answer) {
    for (unsigned i = 0; id && i < client->broker->memory_count; i++) {
        struct account *account = &client->accounts[i];
        struct shrinker *shrinker = &account->shrink;
        if (shrinker->ask_id != id)
            continue;
        if (shrinker->asked > 0)
            note_shrunk(account, answer->cached);
        shrinker->cached = answer->cached;
        shrinker->certain = excess(answer->cached, answer->doubtful);
        shrinker->busy = account_busy(account);
        shrinker->answered_id = id;
        shrinker->answered_ms = client->broker->now_ms;
        shrinker->ask_id = 0;
        return true;
    }
    return false;
}

void shrink_end_session(struct client *client) {
    client->can_shrink = false;
    for (unsigned i = 0; i < client->broker->memory_count; i++)
        client->accounts[i].shrink = (struct shrinker){0};
}
