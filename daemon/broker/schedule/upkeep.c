#include "daemon/broker/schedule/upkeep.h"

#include "daemon/broker/memory/cache.h"
#include "daemon/broker/quota/quota.h"
#include "daemon/broker/schedule/reclaim.h"
#include "daemon/broker/schedule/shrink.h"

enum { MEASURE_INTERVAL_MS = 500 };

/* Buffers need none: a descriptor is all that the daemon has of them. */
static bool needs_context(const struct memory *memory) {
    return memory->reserved > memory->local + memory->bytes[SEGMENT_PUBLISHED] ||
           !list_is_empty(&memory->busy_slots) || !list_is_empty(&memory->idle_slots);
}

void context_keep(struct memory *memory) {
    struct broker *broker = memory->broker;
    if (!memory->has_context || memory->dropping_context || needs_context(memory)) {
        memory->context_idle_since_ms = 0;
        return;
    }
    if (!memory->context_idle_since_ms)
        memory->context_idle_since_ms = broker->now_ms;
    if (is_due(broker,
               time_after(memory->context_idle_since_ms, memory->options.context_idle_ms))) {
        memory->has_context = false;
        memory->dropping_context = true;
        memory_submit(memory, &memory->drop_work, WORK_DROP_CONTEXT, NULL, 0);
    }
}

static void measure(struct memory *memory) {
    memory->measuring = true;
    memory->measure_ms = memory->broker->now_ms;
    memory->measure_round = ++memory->broker->serial;
    memory_submit(memory, &memory->measure_work, WORK_MEASURE, NULL, 0);
}

void context_make(struct memory *memory) {
    memory->context_idle_since_ms = 0;
    if (memory->device->kind != WIRE__KIND__KIND_CUDA || memory->has_context || memory->measuring)
        return;
    memory->making_context = true;
    measure(memory);
}

/* Gives up idle memory while too little of the device is free. Live memory may use the headroom:
 * refusing a job for the sake of a program that may never come would help nobody. */
void headroom_keep(struct memory *memory) {
    struct broker *broker = memory->broker;
    if (memory->headroom == 0 || !memory->has_context || memory->reserved == 0)
        return;
    if (!memory->measuring && is_due(broker, memory->measure_ms + MEASURE_INTERVAL_MS))
        measure(memory);
    if (memory->free_bytes >= memory->headroom || memory->gathering)
        return;

    cache_evict(memory, excess(memory->headroom - memory->free_bytes, retiring_soon(memory)));
    const uint64_t missing = excess(memory->headroom - memory->free_bytes, retiring_soon(memory));
    if (missing > 0) {
        const struct reclaim_scope scope = {.round = memory->measure_round,
                                            .is_for_headroom = true};
        const struct prospects prospects = reclaim_prospects(memory, scope);
        reclaim_ask(memory, excess(missing, prospects.soon + prospects.late), 0, scope);
    }
}

/* Live memory cannot be taken away, but a client would reuse its idle segments without asking. */
void limits_enforce(struct memory *limited) {
    struct broker *broker = limited->broker;
    if (!limited->limits_round)
        return;
    LIST_FOR_EACH (struct quota, quota, &broker->quotas, link) {
        const struct reclaim_scope scope = {.round = limited->limits_round, .within = quota};
        uint64_t over = excess(quota->allowances[limited->index].used, quota_limit(quota, limited));
        FOR_EACH_MEMORY (memory, broker) {
            if (over == 0 || !memory_counts_in(memory, limited))
                continue;
            const uint64_t part = min_u64(over, idle_prospects(memory, scope).askable);
            reclaim_ask(memory, part, 0, scope);
            over -= part;
            if (over > 0)
                shrink_everything(memory, scope, RECLAIM_LIMIT);
        }
    }
    limited->limits_round = 0;
}
