#include "daemon/broker/schedule/turn.h"

#include "daemon/broker/memory/budget.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/memory/credit.h"
#include "daemon/broker/memory/segment.h"
#include "daemon/broker/memory/sleeper.h"
#include "daemon/broker/quota/charge.h"
#include "daemon/broker/schedule/passing.h"
#include "daemon/broker/schedule/waiter.h"

static void lack(struct turn *turn, uint64_t bytes, enum span span) {
    const struct waiter *waiter = turn->waiter;
    turn->lacking = bytes;
    turn->need = (struct need){.waiter = waiter,
                               .bytes = bytes,
                               .span = span,
                               .scope = {.round = waiter->round,
                                         .asker = waiter->payer,
                                         .spared = waiter->from_others ? waiter->account : NULL}};
}

/* ---- Whether it is allowed ---- */

static bool passes_limit(struct turn *turn, const struct overdraft *overdraft) {
    if (!overdraft->quota || turn->waiter->wake_bytes)
        return false;
    lack(turn, overdraft->over_limit, overdraft->limited == turn->memory ? SPAN_MEMORY : SPAN_GPUS);
    turn->need.scope.within = overdraft->quota;
    turn->of_limit = &overdraft->quota->allowances[overdraft->limited->index].used;
    return true;
}

static bool is_barred(struct turn *turn, uint64_t growth) {
    const struct waiter *first = turn->first, *waiter = turn->waiter;
    const struct client *client = waiter->account->client;
    const bool has_turn =
        waiter->account->sleep.is_gated && client->broker->now_ms < client->sleep.turn_until_ms;
    if (!first || waiter->may_pass || has_turn || passing_is_free(waiter->account, first))
        return false;
    const uint64_t allowance = passing_allowance(first);
    lack(turn, growth > allowance ? BYTES_MAX : excess(passing_held(first) + growth, allowance),
         SPAN_MEMORY);
    turn->need.scope.after_ticket = first->ticket;
    turn->is_barred = turn->lacking > 0;
    return turn->is_barred;
}

static bool takes_reserved(struct turn *turn, uint64_t bytes, uint64_t withheld) {
    const struct memory *memory = turn->memory;
    /* With nothing withheld and no overhang, it is allowed if there is room, which is seen later.
     */
    if (withheld == 0 && !turn->waiter->job && !memory->overhang && !memory->shares_budget)
        return false;
    const uint64_t own =
                       withheld > 0 || turn->waiter->job ? memory_usable(memory) : memory->capacity,
                   budget = budget_beside_committed(memory);
    lack(turn,
         excess(memory_held(memory) + bytes + withheld + turn->promised, min_u64(own, budget)),
         budget < own ? SPAN_BUDGET : SPAN_MEMORY);
    return turn->lacking > 0;
}

static bool is_allowed(struct turn *turn, uint64_t size) {
    const uint64_t bytes = waiter_bytes(turn->waiter, size);
    const struct overdraft overdraft = payer_try(turn->waiter->payer, turn->memory, bytes);
    turn->of_limit = NULL;
    turn->is_barred = false;
    turn->is_covered = overdraft.growth == 0;
    return !passes_limit(turn, &overdraft) &&
           (turn->is_covered || (!is_barred(turn, overdraft.growth) &&
                                 !takes_reserved(turn, bytes, overdraft.withheld)));
}

/* ---- What the daemon has in hand ---- */

static uint64_t own_ceiling(const struct turn *turn) {
    const struct waiter *waiter = turn->waiter;
    return min_u64(min_u64(turn->memory->capacity, turn->memory->driver_limit),
                   waiter->has_driver_limit ? waiter->driver_limit : UINT64_MAX);
}

/* What must be freed before `bytes` can be allocated. */
static uint64_t shortfall(const struct turn *turn, uint64_t bytes) {
    const struct memory *memory = turn->memory;
    return excess(memory->reserved + memory->orphaned + bytes,
                  min_u64(own_ceiling(turn), budget_beside_allocated(memory)));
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
    passing_note_holder(waiter);
    waiter_grant(waiter, segment);
    return true;
}

/* Room that is free now may be taken if what is retiring makes up for it to those ahead. Otherwise
 * it notes the need, and frees what the cache can give. */
static bool has_space(struct turn *turn, uint64_t size) {
    struct memory *memory = turn->memory;
    const uint64_t missing = shortfall(turn, promised_ahead(turn) + size);
    if (missing == 0 || (missing <= retiring_soon(memory) && shortfall(turn, size) == 0))
        return true;
    /* What the driver of an integrated GPU lacks, the host's memories can give too. */
    const bool is_shared = budget_beside_allocated(memory) <
                           (memory->device->is_integrated ? memory->capacity : own_ceiling(turn));
    lack(turn, missing, is_shared ? SPAN_BUDGET : SPAN_MEMORY);
    turn->need.is_for_space = true;
    turn->lacking = pressure_relieve_from_cache(&turn->need);
    return false;
}

static enum progress serve_from_spare(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    if (!is_allowed(turn, waiter->size))
        return BLOCKED;
    if (waiter->job) {
        passing_note_holder(waiter);
        waiter_admit_job(waiter);
        return ANSWERED;
    }
    if (grant_from_cache(turn, waiter->max_size))
        return ANSWERED;
    if (!has_space(turn, waiter->size))
        return turn->lacking > 0 ? BLOCKED : ON_ITS_WAY;
    passing_note_holder(waiter);
    waiter_allocate(waiter);
    return ANSWERED;
}

/* ---- What others have ---- */

static bool gather(struct turn *turn) {
    if (turn->need.bytes < BYTES_MAX)
        turn->lacking = pressure_relieve(&turn->need);
    return turn->lacking == 0;
}

/* Whoever is ahead, and even over a lowered limit, it may have what is idle among those that share
 * a reservation with it. */
static bool gather_within_reservation(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    struct memory *memory = turn->memory;
    const uint64_t growth =
        payer_try(waiter->payer, memory, waiter_bytes(waiter, waiter->size)).growth;
    FOR_EACH_QUOTA (quota, waiter->payer) {
        const struct allowance *allowance = &quota->allowances[memory->index];
        if (growth == 0 || allowance->reserve < waiter->size ||
            !payer_draws_on(waiter->payer, quota, memory))
            continue;
        struct turn own = *turn;
        lack(&own, growth, SPAN_MEMORY);
        own.need.scope.within = quota;
        own.of_limit = &allowance->used;
        if (gather(&own)) {
            *turn = own;
            return true;
        }
    }
    return false;
}

/* One whose socket has merely broken is back in a moment. */
static enum progress await_absentee(struct turn *turn) {
    const struct waiter *waiter = turn->waiter;
    const struct memory *memory = turn->memory;
    lack(turn, BYTES_MAX, SPAN_MEMORY);
    turn->of_limit = &waiter->payer->used[memory->index];
    return is_due(memory->broker, waiter->arrival_ms + memory->options.answer_timeout_ms)
               ? BLOCKED
               : ON_ITS_WAY;
}

/* Two that were each granted a part could both wait for the rest. So a piece is granted only while
 * all of the wake is there or on its way, and then as soon as the piece fits. */
static enum progress serve_wake(struct turn *turn) {
    const uint64_t whole = turn->waiter->wake_bytes;
    const bool is_there = is_allowed(turn, whole) && has_space(turn, whole);
    if (!is_there && turn->lacking > 0 && !gather(turn))
        return BLOCKED;
    struct turn piece = *turn;
    return serve_from_spare(&piece) == ANSWERED ? ANSWERED : ON_ITS_WAY;
}

/* A process behind a gate needs all of its memory at once, so nobody else can make up for this. */
static uint64_t overgrowth(const struct waiter *waiter) {
    const struct account *account = waiter->account;
    return account->sleep.is_gated
               ? excess(waiter->min_size + account_asleep(account) + sleeper_movable(account),
                        account->memory->capacity)
               : 0;
}

/* Another library of the process may have that much in its cache. */
static enum progress shrink_or_refuse(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    lack(turn, overgrowth(waiter), SPAN_MEMORY);
    turn->need.scope.within = waiter->account->client->quota;
    turn->of_limit = &waiter->payer->used[turn->memory->index];
    if (!waiter->only_if_spare && gather(turn))
        return ON_ITS_WAY;
    waiter_refuse_for_shortage(waiter);
    return ANSWERED;
}

enum progress turn_take(struct turn *turn) {
    struct waiter *waiter = turn->waiter;
    if (credit_absentee(waiter->account))
        return await_absentee(turn);
    if (waiter->wake_bytes)
        return serve_wake(turn);
    if (overgrowth(waiter) > 0)
        return shrink_or_refuse(turn);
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
    return turn->need.is_for_space && !waiter->is_exact && grant_from_cache(turn, BYTES_MAX)
               ? ANSWERED
               : BLOCKED;
}
