#include "client/src/pool/decay.h"

#include "client/src/pool/deferred.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pages.h"
#include "client/src/pool/pool.h"
#include "client/src/remote/connection.h"
#include "common/bytes.h"
#include "common/clock.h"

struct decay {
    uint64_t now_ms, next_ms;
};

/* A hit reads no clock. It only clears the time at which a sweep first saw the segment idle. */
static bool decay_pool(gpucache_pool *pool, void *context) {
    struct decay *decay = context;
    const uint64_t idle_ms = pool->options.idle_ms;
    deferred_collect(pool);
    if (pool->deferred_count > 0)
        decay->next_ms = min_u64(decay->next_ms, decay->now_ms + DEFERRED_POLL_MS);
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        uint64_t given = pages_decay(pool, arena, decay->now_ms);
        LIST_FOR_EACH (struct segment, segment, &arena->segments, link) {
            if (segment->active > 0)
                continue;
            if (!segment->idle_seen_ms)
                segment->idle_seen_ms = decay->now_ms;
            if (decay->now_ms - segment->idle_seen_ms >= idle_ms ||
                (pool->options.daemon != DAEMON_OFF && mapping_is_outdated(segment->mapping)))
                given += segment_give_up(pool, arena, segment);
        }
        lock_release(&arena->lock);
        if (given > 0)
            pool->is_tight = false;
    }
    if (pool->segments > 0)
        decay->next_ms = min_u64(decay->next_ms, decay->now_ms + pool_tick_ms(pool));
    return true;
}

uint64_t pools_decay(uint64_t now_ms) {
    struct decay decay = {now_ms, TIME_NEVER};
    pools_visit(decay_pool, &decay);
    return decay.next_ms;
}
