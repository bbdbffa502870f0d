#include "daemon/broker/requests/room.h"

#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/quota/charge.h"
#include "daemon/broker/requests/client.h"
#include "daemon/broker/schedule/passing.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/recovery.h"
#include "daemon/broker/schedule/shrink.h"
#include "daemon/broker/schedule/sleep.h"
#include "daemon/broker/schedule/upkeep.h"

/* What a request of the asker's could get back from the members of `within`, or from all.
 * Others' pending memory does not count once it is late: their kernels may outlast a request. */
static uint64_t obtainable(const struct account *account, const struct quota *within) {
    const struct memory *memory = account->memory;
    const struct payer *asker = &account->client->payer;
    struct reclaim_scope scope = {.round = UINT64_MAX, .asker = asker, .within = within};
    const struct prospects all = reclaim_prospects(memory, scope);
    scope.spared = account;
    return all.soon + all.askable + excess(all.late, reclaim_prospects(memory, scope).late) +
           shrink_certain(account, scope) + buffers_evictable(memory, within, asker);
}

static uint64_t reclaimable(const struct account *account) {
    return obtainable(account, NULL) + cache_evictable(account->memory) +
           retiring_soon(account->memory);
}

static uint64_t reclaimable_beside(const struct account *account) {
    uint64_t bytes = 0;
    FOR_EACH_MEMORY (memory, account->client->broker)
        if (memory != account->memory && memory->shares_budget && account->memory->shares_budget)
            bytes += reclaimable(&account->client->accounts[memory->index]);
    return bytes;
}

static void apply_limits(struct account *account, const struct memory *limited, Wire__Room *room) {
    struct client *client = account->client;
    FOR_EACH_QUOTA (quota, &client->payer) {
        if (quota_limit(quota, limited) == LIMIT_NONE)
            continue;
        uint64_t bytes = payer_room_in(&client->payer, quota, account->memory, limited);
        FOR_EACH_MEMORY (memory, client->broker)
            if (memory_counts_in(memory, limited))
                bytes += obtainable(&client->accounts[memory->index], quota);
        room->total = min_u64(room->total, quota_limit(quota, limited));
        room->available = min_u64(room->available, bytes);
    }
}

void room_send(struct account *account, uint64_t request_id, const Wire__GetRoom *request) {
    struct memory *memory = account->memory;
    struct broker *broker = memory->broker;
    if (request->with_context &&
        client_transports(account->client, memory->device) &
            (WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM))
        context_make(memory);
    Wire__Room room = WIRE__ROOM__INIT;
    room.total = memory->capacity;
    const uint64_t own =
        reclaimable(account) +
        (request->waits_for_sleep
             ? excess(sleep_yield(account), shrink_certain(account, (struct reclaim_scope){0}))
             : 0); /* caches may sleep too, and count once */
    room.reclaimable = own + reclaimable_beside(account);
    room.withheld = payer_withheld_from(&account->client->payer, memory);
    const uint64_t reserved_for_others = room.withheld;
    room.withheld += request->waits_for_sleep ? account_asleep(account) : 0;
    room.is_counting = shrink_count_for_room(account);
    room.is_early = memory->making_context || recovery_is_under_way(broker);
    const uint64_t taken = memory->reserved + memory->orphaned + room.withheld,
                   budget = min_u64(budget_beside_allocated(memory), BYTES_MAX);
    room.available =
        min_u64(excess(memory->capacity + own, taken), excess(budget + room.reclaimable, taken));
    /* A waiting request comes first, but not before the asker's own reservation. */
    room.available = min_u64(
        room.available, max_u64(passing_room(account), memory->withheld - reserved_for_others));
    FOR_EACH_LIMITED (limited, broker)
        if (memory_counts_in(memory, limited))
            apply_limits(account, limited, &room);
    room.available = min_u64(room.available, room.total);
    client_send(account->client, &WIRE_MESSAGE(ROOM, room, request_id, &room), -1);
}
