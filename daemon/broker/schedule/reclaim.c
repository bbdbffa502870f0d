#include "daemon/broker/schedule/reclaim.h"

#include <string.h>

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"

enum { PENDING_SOON_MS = 50 }; /* then pending memory no longer keeps us from asking others */

uint64_t reclaim_useful_bytes(const struct account *account, struct reclaim_scope scope) {
    const struct payer *payer = &account->client->payer;
    if (account == scope.spared || (scope.after_ticket && payer->ticket <= scope.after_ticket))
        return 0;
    if (scope.within)
        return payer_is_member(payer, scope.within) ? UINT64_MAX : 0;
    return scope.asker ? payer_spare(payer, scope.asker, account->memory) : UINT64_MAX;
}

static uint64_t askable_bytes(const struct account *account, struct reclaim_scope scope) {
    const struct client *client = account->client;
    if (account->leased + account->orphaned == 0 || !client->session || client->listing ||
        account->reclaim_id || account->dry_round >= scope.round || page_owner_died(client->page))
        return 0;
    return min_u64(excess(account_usage(account).idle, account->coming),
                   reclaim_useful_bytes(account, scope));
}

struct prospects pending_prospects(const struct memory *memory, struct reclaim_scope scope) {
    struct prospects prospects = {0};
    LIST_FOR_EACH (struct slot, slot, &memory->busy_slots, link) {
        const bool late = is_due(memory->broker, slot->busy_since_ms + PENDING_SOON_MS);
        *(late ? &prospects.late : &prospects.soon) +=
            min_u64(slot->bytes, reclaim_useful_bytes(slot->account, scope));
    }
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_ALLOCATING], state_link)
        prospects.soon += segment->waiter || scope.within || scope.after_ticket ? 0 : segment->size;
    return prospects;
}

struct prospects idle_prospects(const struct memory *memory, struct reclaim_scope scope) {
    struct prospects prospects = {0};
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        const uint64_t held = account->leased + account->orphaned;
        const bool is_answering = account->reclaim_id && !account->reclaim_overdue;
        const uint64_t useful = held || is_answering ? reclaim_useful_bytes(account, scope) : 0;
        if (useful == 0)
            continue;
        const uint64_t owed = excess(account->reclaim_bytes, account->reclaim_yield);
        if (client_is_dying(account->client))
            prospects.soon += min_u64(held, useful);
        else if (is_answering)
            prospects.soon += min_u64(owed, useful);
        if (is_answering)
            prospects.late += excess(min_u64(account_usage(account).idle, useful), owed);
        else if (account->coming && !account->reclaim_id)
            prospects.late +=
                min_u64(min_u64(account->coming, account_usage(account).idle), useful);
        prospects.askable += askable_bytes(account, scope);
    }
    return prospects;
}

struct prospects reclaim_prospects(const struct memory *memory, struct reclaim_scope scope) {
    return prospects_add(pending_prospects(memory, scope), idle_prospects(memory, scope));
}

struct reclaim_reason reclaim_reason_of(struct reclaim_scope scope) {
    const struct payer *asker = scope.asker;
    if (!asker)
        return (struct reclaim_reason){.cause = scope.is_for_headroom ? RECLAIM_HEADROOM
                                                                      : RECLAIM_LIMIT};
    struct reclaim_reason reason = {RECLAIM_REQUEST, asker->identity->pid,
                                    asker->identity->principal, ""};
    const char *name = asker->is_client ? CONTAINER_OF(asker, struct client, payer)->name
                       : asker->job     ? "a reservation"
                                        : "a buffer";
    memcpy(reason.name, name, strlen(name));
    return reason;
}

static void ask(struct account *account, uint64_t bytes, uint64_t wanted_size,
                struct reclaim_reason reason) {
    struct memory *memory = account->memory;
    account->reclaim_reason = reason;
    account->reclaim_id = ++memory->broker->serial;
    account->reclaim_bytes = bytes;
    account->reclaim_yield = 0;
    account->reclaim_since_ms = memory->broker->now_ms;
    account_update_owing(account);
    memory->counts.reclaims++;
    memory->broker->has_changed = true;

    Wire__Reclaim reclaim = WIRE__RECLAIM__INIT;
    reclaim.memory = memory->index;
    reclaim.bytes = bytes;
    reclaim.wanted_size = wanted_size;
    client_send(account->client, &WIRE_MESSAGE(RECLAIM, reclaim, account->reclaim_id, &reclaim),
                -1);
}

/* Asks those with most idle bytes first, and no more of them than it takes. */
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size,
                 struct reclaim_scope scope) {
    while (bytes > 0) {
        struct account *richest = NULL;
        uint64_t most = 0;
        LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
            const uint64_t idle = askable_bytes(account, scope);
            if (idle > most) {
                richest = account;
                most = idle;
            }
        }
        if (!richest)
            return;
        ask(richest, min_u64(most, bytes), wanted_size, reclaim_reason_of(scope));
        bytes = excess(bytes, most);
    }
}

/* Asks each client once a round. One that is answering another reclaim is left for a later call. */
void reclaim_everything(struct memory *memory, uint64_t round) {
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        const uint64_t idle = account->emptied_round < round
                                  ? askable_bytes(account, (struct reclaim_scope){.round = round})
                                  : 0;
        if (idle > 0) {
            account->emptied_round = round;
            ask(account, idle, 0, (struct reclaim_reason){.cause = RECLAIM_TRIM});
        }
    }
}

void reclaim_from_sleepers(struct memory *memory, struct reclaim_scope scope, uint64_t ticket) {
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        const uint64_t idle =
            account->client->payer.ticket < ticket ? askable_bytes(account, scope) : 0;
        if (idle > 0 && idle == account->leased + account->orphaned)
            ask(account, idle, 0, reclaim_reason_of(scope));
    }
}

void reclaim_note(const struct account *account, const struct reclaim_reason *reason,
                  const char *source, uint64_t asked, uint64_t given, uint64_t since_ms) {
    struct error detail, discreet;
    const char *purpose = reason->cause == RECLAIM_TRIM       ? "a trim"
                          : reason->cause == RECLAIM_HEADROOM ? "the headroom"
                          : reason->cause == RECLAIM_LIMIT    ? "a lowered limit or capacity"
                                                              : "";
    error_set(&detail, 0, "was asked for %s%s for %s", BYTES(asked), source, purpose);
    struct event_details what = {.cause = reason->cause,
                                 .size = given,
                                 .duration_ms = account->memory->broker->now_ms - since_ms,
                                 .detail = detail.text};
    if (reason->cause == RECLAIM_REQUEST) {
        if (reason->principal != account->client->payer.identity->principal) {
            error_set(&discreet, 0, "%sanother user", detail.text);
            what.detail = discreet.text;
            what.admin_detail = detail.text;
        }
        error_append(&detail, "pid %u (%s)", reason->pid, reason->name);
    }
    event_of_account(account, what);
}

void reclaim_finish(struct account *account, uint64_t coming) {
    coming = min_u64(coming, account->leased + account->orphaned);
    const bool has_promised_more = coming > account->coming;
    account->coming = coming;
    if (account->reclaim_id)
        reclaim_note(account, &account->reclaim_reason, "", account->reclaim_bytes,
                     account->reclaim_yield + coming, account->reclaim_since_ms);
    /* Rounds and ids come from one counter: this covers every round begun before it was asked. */
    if (account->reclaim_id && account->reclaim_yield == 0 && !has_promised_more)
        account->dry_round = account->reclaim_id;
    account->reclaim_id = 0;
    account->reclaim_overdue = false;
    account_update_owing(account);
}

uint64_t retiring_soon(const struct memory *memory) {
    uint64_t bytes = memory->bytes[SEGMENT_FREEING];
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_RETIRING], state_link)
        bytes += segment_is_pinned(segment) ? 0 : segment->size;
    return bytes;
}
