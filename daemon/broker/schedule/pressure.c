#include "daemon/broker/schedule/pressure.h"

#include "daemon/broker/memory/buffer.h"
#include "daemon/broker/memory/cache.h"
#include "daemon/broker/schedule/shrink.h"
#include "daemon/broker/schedule/sleep.h"

/* ---- The steps ---- */

static struct prospects estimate_cache(const struct memory *memory, const struct need *need) {
    return (struct prospects){
        .askable = need->is_for_space ? retiring_soon(memory) + cache_evictable(memory) : 0};
}

static void free_cache(struct memory *memory, const struct need *need, uint64_t bytes) {
    (void)need;
    cache_evict(memory, excess(bytes, retiring_soon(memory)));
}

static struct prospects estimate_pending(const struct memory *memory, const struct need *need) {
    return pending_prospects(memory, need->scope);
}

static struct prospects estimate_idle(const struct memory *memory, const struct need *need) {
    return idle_prospects(memory, need->scope);
}

static void reclaim_idle(struct memory *memory, const struct need *need, uint64_t bytes) {
    const struct waiter *waiter = need->waiter;
    const bool could_take_as_is = !waiter->page_size && memory == waiter->account->memory;
    reclaim_ask(memory, bytes, could_take_as_is ? waiter->size : 0, need->scope);
}

static struct prospects estimate_frameworks(const struct memory *memory, const struct need *need) {
    return shrink_prospects(memory, need->waiter, need->scope);
}

static void shrink_frameworks(struct memory *memory, const struct need *need, uint64_t bytes) {
    shrink_ask(memory, need->waiter, need->scope, bytes);
}

static struct prospects estimate_buffers(const struct memory *memory, const struct need *need) {
    const struct reclaim_scope *scope = &need->scope;
    return (struct prospects){
        .askable =
            scope->after_ticket ? 0 : buffers_evictable(memory, scope->within, scope->asker)};
}

static void evict_buffers(struct memory *memory, const struct need *need, uint64_t bytes) {
    buffers_evict(memory, bytes, need->scope.within, need->scope.asker);
}

static struct prospects estimate_sleep(const struct memory *memory, const struct need *need) {
    return sleep_prospects(memory, need->waiter, need->scope);
}

static void put_to_sleep(struct memory *memory, const struct need *need, uint64_t bytes) {
    sleep_ask(memory, need->waiter, need->scope, bytes);
}

static const struct step {
    struct prospects (*estimate)(const struct memory *memory, const struct need *need);
    /* NULL if there is only waiting to do. */
    void (*start)(struct memory *memory, const struct need *need, uint64_t bytes);
    /* It is begun only once it is enough by itself: a later step may yet bring a segment that
     * fits. */
    bool comes_last;
    /* It is taken only for what even long kernels will not bring, and never for a client that has
     * another way. */
    bool is_costly;
} steps[] = {
    {estimate_cache, free_cache, .comes_last = true},
    {estimate_pending, .start = NULL},
    {estimate_idle, .start = reclaim_idle},
    {estimate_frameworks, shrink_frameworks, .is_costly = true},
    {estimate_buffers, evict_buffers, .is_costly = true},
    {estimate_sleep, put_to_sleep, .is_costly = true},
};

/* ---- Going down the table ---- */

static bool is_source(const struct memory *memory, const struct need *need) {
    return need->span == SPAN_GPUS     ? memory_is_gpu(memory)
           : need->span == SPAN_BUDGET ? memory->shares_budget
                                       : memory == need->waiter->account->memory;
}

static struct prospects estimate(const struct step *step, const struct need *need) {
    struct prospects sum = {0};
    FOR_EACH_MEMORY (memory, need->waiter->payer->broker)
        if (is_source(memory, need))
            sum = prospects_add(sum, step->estimate(memory, need));
    return sum;
}

static void start(const struct step *step, const struct need *need, uint64_t bytes) {
    FOR_EACH_MEMORY (memory, need->waiter->payer->broker) {
        if (bytes == 0 || !is_source(memory, need))
            continue;
        const uint64_t part = need->span == SPAN_MEMORY
                                  ? bytes
                                  : min_u64(bytes, step->estimate(memory, need).askable);
        step->start(memory, need, part);
        bytes -= part;
    }
}

/* Returns whether the request must wait for the answers. */
static bool count_caches(const struct need *need) {
    bool is_awaited = false;
    FOR_EACH_MEMORY (memory, need->waiter->payer->broker)
        if (is_source(memory, need))
            is_awaited |= shrink_count(memory, need->waiter, need->scope);
    return is_awaited;
}

static uint64_t still_lacking(const struct need *need, struct prospects all) {
    /* A client that has another way waits for no long kernel. */
    return excess(need->bytes,
                  all.soon + all.askable + (need->waiter->only_if_spare ? 0 : all.late));
}

static uint64_t relieve(const struct need *need, size_t depth) {
    const struct waiter *waiter = need->waiter;
    struct memory *memory = waiter->account->memory;
    struct prospects of_step[LENGTH(steps)] = {0}, all = {0};
    bool caches_matter = false;
    for (size_t i = 0; i < depth; i++) {
        if (!steps[i].is_costly || (!waiter->only_if_spare && still_lacking(need, all) > 0))
            of_step[i] = estimate(&steps[i], need);
        all = prospects_add(all, of_step[i]);
        caches_matter |= of_step[i].uncounted > 0 && still_lacking(need, all) > 0;
    }
    if (caches_matter && still_lacking(need, all) <= all.uncounted && count_caches(need))
        return 0;
    if (still_lacking(need, all) > 0)
        return still_lacking(need, all);

    /* A client that keeps promising and gives little must not keep us from asking the others. */
    const bool is_slow =
        is_due(memory->broker, waiter->gathering_since_ms + memory->options.answer_timeout_ms);
    uint64_t left = need->bytes;
    for (size_t i = 0; i < depth; i++) {
        const uint64_t counted_on = steps[i].is_costly               ? all.soon + all.late
                                    : is_slow || steps[i].comes_last ? 0
                                                                     : all.soon;
        const uint64_t bytes = excess(left, counted_on);
        if (of_step[i].askable > 0 && (!steps[i].comes_last || bytes <= of_step[i].askable))
            start(&steps[i], need, bytes);
        left = excess(left, of_step[i].askable);
    }
    return 0;
}

uint64_t pressure_relieve(const struct need *need) {
    return relieve(need, LENGTH(steps));
}

uint64_t pressure_relieve_from_cache(const struct need *need) {
    return relieve(need, 1);
}
