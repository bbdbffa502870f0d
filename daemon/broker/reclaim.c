/* Asking clients for their idle segments, for a request or for the headroom.
 *
 * A round is one occasion for asking. A client that gives nothing is not asked again in it. */
#include "daemon/broker/books.h"

enum {
    PENDING_SOON_MS = 50, /* after this, pending memory no longer keeps us from asking others */
    MEASURE_INTERVAL_MS = 500,
};

static uint64_t askable_bytes(const struct account *account, uint64_t round) {
    const struct client *client = account->client;
    if (!client->session || client->listing || account->reclaim_id || account->dry_round >= round ||
        page_owner_died(client->page))
        return 0;
    return account_usage(account).idle;
}

struct prospects reclaim_prospects(const struct memory *memory, uint64_t round) {
    struct prospects prospects = {0};
    LIST_FOR_EACH (struct slot, slot, &memory->busy_slots, link) {
        const bool late = is_due(memory->broker, slot->busy_since_ms + PENDING_SOON_MS);
        *(late ? &prospects.late : &prospects.soon) += slot->bytes;
    }
    LIST_FOR_EACH (struct segment, segment, &memory->segments[SEGMENT_ALLOCATING], state_link)
        prospects.soon += segment->waiter ? 0 : segment->size;
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        if (page_owner_died(account->client->page))
            prospects.soon += account->leased + account->orphaned;
        else if (account->reclaim_id && !account->reclaim_overdue)
            prospects.soon += excess(account->reclaim_bytes, account->reclaim_yield);
        if (account->reclaim_id && !account->reclaim_overdue)
            prospects.late += excess(account_usage(account).idle,
                                     excess(account->reclaim_bytes, account->reclaim_yield));
        prospects.askable += askable_bytes(account, round);
    }
    return prospects;
}

static void ask(struct account *account, uint64_t bytes, uint64_t wanted_size) {
    struct memory *memory = account->memory;
    account->reclaim_id = ++memory->broker->serial;
    account->reclaim_bytes = bytes;
    account->reclaim_yield = 0;
    account->reclaim_since_ms = memory->broker->now_ms;
    account_update_owing(account);
    memory->counts.reclaims++;

    Wire__Reclaim reclaim = WIRE__RECLAIM__INIT;
    reclaim.memory = memory->index;
    reclaim.bytes = bytes;
    reclaim.wanted_size = wanted_size;
    client_send(account->client, &WIRE_MESSAGE(RECLAIM, reclaim, account->reclaim_id, &reclaim),
                -1);
}

/* Asks those with most idle bytes first, and no more of them than it takes. */
void reclaim_ask(struct memory *memory, uint64_t bytes, uint64_t wanted_size, uint64_t round) {
    while (bytes > 0) {
        struct account *richest = NULL;
        uint64_t most = 0;
        LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
            const uint64_t idle = askable_bytes(account, round);
            if (idle > most) {
                richest = account;
                most = idle;
            }
        }
        if (!richest)
            return;
        ask(richest, min_u64(most, bytes), wanted_size);
        bytes = excess(bytes, most);
    }
}

/* Asks each client once a round. One that is answering another reclaim is left for a later call. */
void reclaim_everything(struct memory *memory, uint64_t round) {
    LIST_FOR_EACH (struct account, account, &memory->accounts, memory_link) {
        const uint64_t idle = account->emptied_round < round ? askable_bytes(account, round) : 0;
        if (idle > 0) {
            account->emptied_round = round;
            ask(account, idle, 0);
        }
    }
}

void reclaim_finish(struct account *account) {
    /* Rounds and ids come from one counter: this covers every round begun before it was asked. */
    if (account->reclaim_id && account->reclaim_yield == 0)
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

/* Gives up idle memory while too little of the device is free. Live memory may use the headroom:
 * refusing a job for the sake of a program that may never come would help nobody. */
void headroom_keep(struct memory *memory) {
    struct broker *broker = memory->broker;
    if (memory->headroom == 0 || memory->reserved == 0)
        return;
    if (!memory->measuring && is_due(broker, memory->measure_ms + MEASURE_INTERVAL_MS)) {
        memory->measuring = true;
        memory->measure_ms = broker->now_ms;
        memory->measure_round = ++broker->serial;
        memory_submit(memory, &memory->measure_job, JOB_MEASURE, NULL, 0);
    }
    if (memory->free_bytes >= memory->headroom || memory->gathering)
        return;

    cache_evict(memory, excess(memory->headroom - memory->free_bytes, retiring_soon(memory)));
    const uint64_t missing = excess(memory->headroom - memory->free_bytes, retiring_soon(memory));
    if (missing > 0) {
        const struct prospects prospects = reclaim_prospects(memory, memory->measure_round);
        reclaim_ask(memory, excess(missing, prospects.soon + prospects.late), 0,
                    memory->measure_round);
    }
}
