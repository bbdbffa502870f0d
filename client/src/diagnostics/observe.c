#include "client/src/diagnostics/observe.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "client/src/diagnostics/blocks.h"
#include "client/src/diagnostics/trace.h"
#include "common/bytes.h"
#include "common/log.h"

void observe_in_order(gpucache_pool *pool, const struct observation *observation) {
    if (pool->trace)
        trace_write(pool->trace, observation);
}

void observe_close(gpucache_pool *pool) {
    if (!pool->trace)
        return;
    struct block_copies live = {0};
    struct error ignored;
    blocks_copy(pool, false, &live, &ignored);
    for (size_t i = 0; i < live.count; i++)
        trace_write(pool->trace, &(struct observation){.action = GPUCACHE_FREED,
                                                       .ptr = live.items[i].ptr,
                                                       .requested = live.items[i].requested});
    blocks_clear(&live);
    traces_flush();
}

static void write_log(const struct gpucache_usage *usage, const struct observation *seen) {
    char event[48] = "failed to allocate", block[48] = "";
    if (seen->action != GPUCACHE_FAILED) {
        snprintf(event, sizeof event, "%s %p",
                 seen->action == GPUCACHE_FREED ? "freed"
                 : seen->is_new                 ? "allocated"
                                                : "reused",
                 seen->ptr);
        snprintf(block, sizeof block, " (block of %" PRIu64 ")", seen->size);
    }
    log_info("%s: %s%s%s%s%s %" PRIu64 " bytes%s on stream %#" PRIxPTR "; %" PRIu64
             " live, %" PRIu64 " free",
             usage->memory, event, *seen->label ? " \"" : "", seen->label, *seen->label ? "\"" : "",
             seen->ptr || *seen->label ? "," : "", seen->requested, block, (uintptr_t)seen->stream,
             usage->live, excess(usage->leased, usage->live));
}

void observe_afterwards(gpucache_pool *pool, const struct observation *observation) {
    const unsigned watchers = pool->watchers;
    if (!(watchers & (WATCH_DEBUG | WATCH_CALLBACK)))
        return;
    struct gpucache_usage usage = {
        .size = sizeof usage,
        .action = observation->action,
        .memory = pool->name,
        .block = {sizeof usage.block, observation->ptr, observation->requested, observation->label},
        .leased = pool->leased,
    };
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        usage.requested += arena->requested;
        usage.live += arena->live;
        lock_release(&arena->lock);
    }
    if (watchers & WATCH_DEBUG)
        write_log(&usage, observation);
    pthread_mutex_lock(&pool->lock);
    const struct callback callback = pool->callback;
    pthread_mutex_unlock(&pool->lock);
    if (callback.function)
        callback.function(&usage, callback.context);
}
