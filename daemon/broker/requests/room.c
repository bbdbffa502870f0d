#include "daemon/broker/requests/room.h"

#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/requests/client.h"
#include "daemon/broker/schedule/reclaim.h"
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
           buffers_evictable(memory, within, asker);
}

void room_send(struct account *account, uint64_t request_id, bool with_context) {
    struct memory *memory = account->memory;
    struct payer *payer = &account->client->payer;
    if (with_context && client_transports(account->client, memory->device) &
                            (WIRE__TRANSPORT__TRANSPORT_IPC | WIRE__TRANSPORT__TRANSPORT_VMM))
        context_make(memory);
    const uint64_t from_all = obtainable(account, NULL);
    /* Asking for everything shows how much of what is withheld is the asker's own. */
    const uint64_t for_others = payer_try(payer, memory, memory->capacity).withheld;
    Wire__Room room = WIRE__ROOM__INIT;
    room.total = memory->capacity;
    room.reclaimable = from_all + cache_evictable(memory) + retiring_soon(memory);
    room.is_early = memory->making_context;
    /* Waiting requests come first, unless it has a reservation or holds what they may need. */
    const uint64_t ahead =
        account_held(account) > 0 || memory->withheld > for_others ? 0 : memory->awaited;
    room.available = excess(memory->capacity + room.reclaimable,
                            memory->reserved + memory->orphaned + for_others + ahead);
    LIST_FOR_EACH (struct membership, membership, &payer->memberships, payer_link) {
        const struct quota *quota = membership->quota;
        const uint64_t limit = quota_limit(quota, memory);
        if (limit == LIMIT_NONE)
            continue;
        room.total = min_u64(room.total, limit);
        room.available = min_u64(room.available,
                                 payer_room_in(payer, quota, memory) + obtainable(account, quota));
    }
    room.available = min_u64(room.available, room.total);
    client_send(account->client, &WIRE_MESSAGE(ROOM, room, request_id, &room), -1);
}
