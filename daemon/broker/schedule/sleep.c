#include "daemon/broker/schedule/sleep.h"

#include "daemon/broker/core/activity.h"
#include "daemon/broker/memory/backup.h"
#include "daemon/broker/memory/sleeper.h"

enum readiness { CONSENTING, IDLE, WAITING, BUSY, NOT_YET };

/* Sleep makes room on the device, and none under a limit. */
static uint64_t useful_bytes(const struct account *account, const struct waiter *asker,
                             struct reclaim_scope scope) {
    const struct client *client = account->client;
    if (scope.within || client == asker->account->client || client->listing ||
        page_owner_died(client->page))
        return 0;
    return min_u64(sleeper_movable(account), reclaim_useful_bytes(account, scope));
}

static enum readiness readiness_of(const struct account *account, const struct waiter *asker) {
    const struct client *client = account->client;
    const struct memory *memory = account->memory;
    const uint64_t now_ms = memory->broker->now_ms;
    const int64_t aged_priority = asker->priority + (int64_t)((now_ms - asker->arrival_ms) /
                                                              memory->options.priority_step_ms);
    if (account->sleep.ask_id || now_ms < account->sleep.quiet_until_ms || account->sleep.kept > 0)
        return NOT_YET;
    if (!account->sleep.is_gated)
        return client->waiter_count > 0 && account->sleep.wake_began_ms ? NOT_YET : CONSENTING;
    if (client->priority > aged_priority)
        return NOT_YET;
    if (client_idle_ms(client) >= memory->options.sleep_idle_ms)
        return IDLE;
    if (now_ms < client->sleep.turn_until_ms)
        return NOT_YET;
    if (client->waiter_count > 0)
        return WAITING;
    /* A busy program gives way only to one that will give way in its turn, or that outranks it. */
    return asker->waits_for_sleep || asker->priority > client->priority ? BUSY : NOT_YET;
}

struct prospects sleep_prospects(const struct memory *memory, const struct waiter *asker,
                                 struct reclaim_scope scope) {
    struct prospects prospects = {0};
    LIST_FOR_EACH (struct account, account, &memory->sleep.sleepers, sleep.link) {
        const uint64_t useful = useful_bytes(account, asker, scope);
        if (useful > 0 && sleeper_is_answering(account)) {
            const uint64_t owed =
                min_u64(useful, excess(account->sleep.asked, account->sleep.given));
            prospects.soon += owed;
            prospects.late += useful - owed; /* it can be asked for that once it has answered */
        } else if (useful > 0 && readiness_of(account, asker) != NOT_YET) {
            prospects.askable += useful;
        }
    }
    if (prospects.askable > 0)
        prospects.askable =
            min_u64(prospects.askable, excess(backups_room(memory->broker), prospects.soon));
    return prospects;
}

/* When it last gave nothing while the request waited, or 0. */
static uint64_t refused_ms(const struct account *account, const struct waiter *asker) {
    return account->sleep.refused_ms >= asker->arrival_ms ? account->sleep.refused_ms : 0;
}

static bool goes_before(const struct account *a, const struct account *b,
                        const struct waiter *asker) {
    if (refused_ms(a, asker) != refused_ms(b, asker))
        return refused_ms(a, asker) < refused_ms(b, asker);
    if (readiness_of(a, asker) != readiness_of(b, asker))
        return readiness_of(a, asker) < readiness_of(b, asker);
    if (a->client->priority != b->client->priority)
        return a->client->priority < b->client->priority;
    return client_idle_ms(a->client) > client_idle_ms(b->client);
}

static struct account *choose(const struct memory *memory, const struct waiter *asker,
                              struct reclaim_scope scope) {
    struct account *chosen = NULL;
    LIST_FOR_EACH (struct account, account, &memory->sleep.sleepers, sleep.link)
        if (useful_bytes(account, asker, scope) > 0 && readiness_of(account, asker) != NOT_YET &&
            (!chosen || goes_before(account, chosen, asker)))
            chosen = account;
    return chosen;
}

void sleep_ask(struct memory *memory, const struct waiter *asker, struct reclaim_scope scope,
               uint64_t bytes) {
    for (struct account *account; bytes > 0 && (account = choose(memory, asker, scope));) {
        const uint64_t part = min_u64(bytes, useful_bytes(account, asker, scope));
        const enum readiness readiness = readiness_of(account, asker);
        sleeper_ask(account, part, readiness == IDLE ? memory->options.sleep_idle_ms : 0,
                    readiness <= IDLE ? SLEEP_IDLE : SLEEP_TURN);
        sleeper_begin_turn(asker->account);
        bytes -= part;
    }
}

struct sleep_outlook sleep_outlook(const struct waiter *asker, struct reclaim_scope scope) {
    const struct memory *memory = asker->account->memory;
    struct sleep_outlook outlook = {0};
    uint64_t sooner = 0;
    LIST_FOR_EACH (struct account, account, &memory->sleep.sleepers, sleep.link) {
        const uint64_t useful = useful_bytes(account, asker, scope);
        const bool is_answering = sleeper_is_answering(account);
        if (sleeper_is_stuck(account, asker->arrival_ms)) {
            outlook.has_stuck = true;
            continue;
        }
        outlook.is_coming |=
            is_answering && useful > 0 && account->sleep.asked > account->sleep.given;
        *(is_answering || readiness_of(account, asker) != NOT_YET ? &sooner : &outlook.later) +=
            useful;
    }
    outlook.later = min_u64(outlook.later, excess(backups_room(memory->broker), sooner));
    return outlook;
}

uint64_t sleep_yield(const struct account *account) {
    const struct waiter asker = {.account = (struct account *)account};
    const struct reclaim_scope scope = {.round = UINT64_MAX, .asker = &account->client->payer};
    uint64_t bytes = 0;
    LIST_FOR_EACH (struct account, other, &account->memory->sleep.sleepers, sleep.link)
        bytes += useful_bytes(other, &asker, scope);
    return min_u64(bytes, backups_room(account->memory->broker));
}
