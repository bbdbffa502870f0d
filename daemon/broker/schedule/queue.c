#include "daemon/broker/schedule/queue.h"

#include "daemon/broker/memory/account.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/schedule/naming.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/waiter.h"

enum {
    RETRY_MS = 20,         /* clients do not say when memory turns idle, so a waiter looks again */
    DRIVER_RETRY_MS = 200, /* nor does the driver say when another program has let go */
    DRIVER_STALE_MS = 5 * DRIVER_RETRY_MS,
    STARVING_MS = 200,
};

enum progress {
    ANSWERED,   /* or with the driver */
    ON_ITS_WAY, /* enough memory is idle, and is being gathered */
    BLOCKED,    /* by memory that is live */
};

/* One request's turn in a pass. */
struct turn {
    struct waiter *waiter;
    struct memory *memory;
    uint64_t promised;          /* to those ahead */
    uint64_t missing;           /* if BLOCKED: what clients must give up first */
    const struct quota *within; /* whose limit is in the way, or NULL */
    bool is_covered;            /* by its own reservation, so that nobody is ahead of it */
};

/* ---- Whether it is allowed ---- */

static bool is_allowed(struct turn *turn, uint64_t size) {
    const struct waiter *waiter = turn->waiter;
    struct memory *memory = turn->memory;
    const uint64_t bytes = waiter_bytes(waiter, size);
    const struct overdraft overdraft = payer_try(waiter->payer, memory, bytes);
    turn->within = overdraft.quota;
    turn->missing = overdraft.over_limit;
    turn->is_covered = overdraft.growth == 0;
    /* With nothing withheld and no overhang, it is allowed if there is room, which is seen later.
     */
    if (!turn->within && !turn->is_covered &&
        (overdraft.withheld > 0 || waiter->job || memory->overhang))
        turn->missing = excess(memory_held(memory) + bytes + overdraft.withheld + turn->promised,
                               memory->capacity);
    return turn->missing == 0;
}

/* ---- What the daemon has in hand ---- */

/* What must be freed before `bytes` can be allocated. */
static uint64_t shortfall(const struct turn *turn, uint64_t bytes) {
    const struct memory *memory = turn->memory;
    uint64_t ceiling = min_u64(memory->capacity, memory->driver_limit);
    if (turn->waiter->has_driver_limit)
        ceiling = min_u64(ceiling, turn->waiter->driver_limit);
    return excess(memory->reserved + memory->orphaned + bytes, ceiling);
}

static uint64_t promised_ahead(const struct turn *turn) {
    return turn->is_covered ? 0 : turn->promised;
}

static bool grant_from_cache(const struct turn *turn, uint64_t max_size) {
    struct waiter *waiter = turn->waiter;
    struct memory *memory = turn->memory;
    struct segment *segment = waiter->buffer ? NULL : cache_find(waiter, max_size);
    struct turn larger = *turn;
    if (segment && segment->size > waiter->size && !is_allowed(&larger, segment->size))
        segment = cache_find(waiter, waiter->size);
    if (!segment)
        return false;
    if (promised_ahead(turn) && !segment_is_pinned(segment) &&
        shortfall(turn, turn->promised) + segment->size >
            retiring_soon(memory) + cache_evictable(memory))
        return false;
    memory->counts.cache_hits++;
    waiter_grant(waiter, segment);
    return true;
}

static enum progress serve_from_spare(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    struct memory *memory = turn->memory;
    if (!is_allowed(turn, waiter->size))
        return BLOCKED;
    if (waiter->job) {
        waiter_admit_job(waiter);
        return ANSWERED;
    }
    if (grant_from_cache(turn, waiter->max_size))
        return ANSWERED;
    /* Room that is free now may be taken if what is retiring makes up for it to those ahead. */
    uint64_t missing = shortfall(turn, promised_ahead(turn) + waiter->size);
    missing = missing ? excess(missing, retiring_soon(memory)) : 0;
    if (missing == 0 && shortfall(turn, waiter->size) == 0) {
        waiter_allocate(waiter);
        return ANSWERED;
    }
    /* The cache is left alone until evicting is enough: a reclaim may yet bring a segment that
     * fits, or the request may fail whatever is evicted. */
    turn->missing = missing ? excess(missing, cache_evictable(memory)) : 0;
    if (turn->missing > 0)
        return BLOCKED;
    cache_evict(memory, missing);
    return ON_ITS_WAY;
}

/* ---- What others have ---- */

static struct reclaim_scope scope_of(const struct turn *turn) {
    const struct waiter *waiter = turn->waiter;
    return (struct reclaim_scope){.round = waiter->round,
                                  .asker = waiter->payer,
                                  .within = turn->within,
                                  .spared = waiter->from_others ? waiter->account : NULL};
}

/* Returns false, having done nothing, unless enough can be had. */
static bool gather(const struct turn *turn) {
    const struct waiter *waiter = turn->waiter;
    struct memory *memory = turn->memory;
    const struct prospects prospects = reclaim_prospects(memory, scope_of(turn));
    /* A client that has another way waits for no long kernel, and takes no buffer. */
    const uint64_t late = waiter->only_if_spare ? 0 : prospects.late;
    const uint64_t lacking = excess(turn->missing, prospects.soon + late + prospects.askable);
    if (lacking > 0) {
        if (waiter->only_if_spare ||
            lacking > buffers_evictable(memory, turn->within, waiter->payer))
            return false;
        buffers_evict(memory, lacking, turn->within, waiter->payer);
    }
    /* A client that keeps promising and gives little must not keep us from asking the others. */
    const bool is_slow =
        is_due(memory->broker, waiter->gathering_since_ms + memory->options.answer_timeout_ms);
    reclaim_ask(memory, excess(turn->missing - lacking, is_slow ? 0 : prospects.soon),
                waiter->page_size ? 0 : waiter->size, scope_of(turn));
    return true;
}

/* Whoever is ahead, and even over a lowered limit, it may have what is idle among those that share
 * a reservation with it. */
static bool gather_within_reservation(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    struct turn own = *turn;
    own.missing = payer_try(waiter->payer, turn->memory, waiter_bytes(waiter, waiter->size)).growth;
    LIST_FOR_EACH (struct membership, membership, &waiter->payer->memberships, payer_link) {
        own.within = membership->quota;
        if (own.missing > 0 &&
            own.within->allowances[turn->memory->index].reserve >= waiter->size &&
            payer_draws_on(waiter->payer, own.within, turn->memory) && gather(&own)) {
            *turn = own;
            return true;
        }
    }
    return false;
}

static enum progress serve(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    enum progress progress = serve_from_spare(turn);
    if (progress == BLOCKED && waiter->size > waiter->min_size) {
        waiter->size = waiter->min_size;
        progress = serve_from_spare(turn);
    }
    if (progress != BLOCKED)
        return progress;
    if (waiter->only_if_spare)
        return waiter->from_others && gather(turn) ? ON_ITS_WAY : BLOCKED;
    if (gather(turn) || gather_within_reservation(turn))
        return ON_ITS_WAY;
    /* What a stopped client pins cannot be freed, so better too large a segment than none. */
    struct turn again = *turn;
    return !waiter->job && !waiter->is_exact && is_allowed(&again, waiter->size) &&
                   grant_from_cache(&again, BYTES_MAX)
               ? ANSWERED
               : BLOCKED;
}

/* ---- The pass ---- */

/* Begins a new round if the request is still willing to wait. Returns whether it has. */
static bool look_again(struct broker *broker, struct waiter *waiter) {
    if (waiter->round_ms >= waiter->wait_until_ms || !is_due(broker, waiter->round_ms + RETRY_MS))
        return false;
    waiter->round = ++broker->serial;
    waiter->round_ms = broker->now_ms;
    wake_by(broker, broker->now_ms + RETRY_MS);

    struct memory *memory = waiter->account->memory;
    if (broker->now_ms >= memory->driver_limit_ms + DRIVER_RETRY_MS) {
        broker->has_changed |= memory->driver_limit != UINT64_MAX; /* for those ahead too */
        memory->driver_limit = UINT64_MAX;
    }
    /* Were the driver still what is in the way, it would have been tried and have refused again. */
    if (broker->now_ms >= memory->driver_limit_ms + DRIVER_STALE_MS &&
        memory->bytes[SEGMENT_ALLOCATING] == 0)
        memory->lasting_driver_limit = UINT64_MAX;
    if (broker->now_ms >= waiter->arrival_ms + DRIVER_RETRY_MS)
        waiter->has_driver_limit = false;
    return true;
}

/* Whether those ahead may depend on what it holds there. A job needs all its GPUs, and whoever
 * waits in a memory of another kind may hold what they need. */
static bool may_be_wanted(const struct memory *memory, const struct waiter *waiter) {
    if (memory->device->kind == waiter->account->memory->device->kind)
        return true;
    LIST_FOR_EACH (struct waiter, other, &memory->waiters, link)
        if (other->has_waited)
            return true;
    return false;
}

/* Whether those ahead may be waiting for what it holds, or its job does. They may also wait for a
 * holder that waits for its buffer. */
static bool is_holder(const struct waiter *waiter) {
    struct client *client = waiter->account->client;
    MAP_FOR_EACH (struct opening, opening, &client->openings, entry)
        if (may_be_wanted(opening->buffer->memory, waiter) &&
            opening->buffer->charged > buffer_fixed_bytes(opening->buffer))
            return true; /* it is freed, or may be evicted, only once it is closed */
    if (client->openings.count > 0 && naming_awaits(client))
        return true;
    FOR_EACH_MEMORY (memory, client->broker) {
        if (!may_be_wanted(memory, waiter))
            continue;
        LIST_FOR_EACH (struct membership, membership, &client->payer.memberships, payer_link) {
            const struct allowance *allowance = &membership->quota->allowances[memory->index];
            if (quota_is_transient(membership->quota) && (allowance->used || allowance->reserve))
                return true;
        }
    }
    return false;
}

void queue_serve(struct memory *memory) {
    struct broker *broker = memory->broker;
    /* A request that waits for live memory holds back only clients that hold nothing: a holder may
     * need a little more to finish, and so to free what that request waits for. */
    uint64_t promised_before_all = 0, promised_before_newcomers = 0;
    memory->gathering = false;

    LIST_FOR_EACH (struct waiter, waiter, &memory->waiters, link) {
        if (is_due(broker, waiter->deadline_ms)) {
            waiter_refuse_for_shortage(waiter);
            continue;
        }
        if (waiter->allocating)
            continue;
        const bool is_new_round = look_again(broker, waiter);
        struct turn turn = {.waiter = waiter, .memory = memory, .promised = promised_before_all};
        if (promised_before_newcomers > promised_before_all && !is_holder(waiter))
            turn.promised = promised_before_newcomers;
        waiter->promised_ahead = turn.promised;
        waiter->has_had_turn = true;
        const enum progress progress = serve(&turn);
        if (progress == ANSWERED)
            continue;
        if (progress == BLOCKED && is_due(broker, waiter->wait_until_ms)) {
            waiter_refuse_for_shortage(waiter);
            continue;
        }
        if (progress == BLOCKED)
            waiter_note_blocked(waiter);
        if (turn.within || (progress == BLOCKED && waiter->is_hopeless))
            continue; /* what it waits for is not what others could take */

        /* Clients that work in bursts would never miss, and so never queue. The first in line turns
         * each that it finds between two bursts into a newcomer. */
        if (progress == BLOCKED && is_new_round && promised_before_newcomers == 0 &&
            broker->now_ms >= waiter->arrival_ms + STARVING_MS)
            reclaim_from_sleepers(memory, scope_of(&turn));
        const uint64_t bytes = waiter_bytes(waiter, waiter->size);
        promised_before_newcomers += bytes;
        memory->gathering |= progress == ON_ITS_WAY;
        if (progress == ON_ITS_WAY &&
            !is_due(broker, waiter->arrival_ms + memory->options.lease_timeout_ms))
            promised_before_all += bytes;
    }
    memory->awaited = promised_before_newcomers;
    if (list_is_empty(&memory->waiters))
        memory->driver_limit = memory->lasting_driver_limit = UINT64_MAX;
}
