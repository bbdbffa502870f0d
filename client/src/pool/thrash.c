#include "client/src/pool/thrash.h"

#include "client/src/pool/pool.h"
#include "common/bytes.h"

enum {
    TRADED_PEAKS = 4,
    MARGIN_PARTS = 10, /* the rules themselves may need a tenth more than the peak */
    DRIFT_PARTS = 32,  /* a peak that grows by less than this part is the same peak */
};

/* Returns the peak. A new one starts the count again. */
static uint64_t follow_peak(gpucache_pool *pool) {
    struct thrash *thrash = &pool->thrash;
    pools_lock();
    const uint64_t peak = max_u64(thrash->peak, pool->peaks.live);
    if (peak > thrash->peak + thrash->peak / DRIFT_PARTS) {
        thrash->peak = peak;
        thrash->traded = 0;
    }
    pools_unlock();
    return peak;
}

void thrash_note(gpucache_pool *pool, uint64_t traded) {
    follow_peak(pool);
    pool->thrash.traded += traded;
}

/* Free bytes that cannot go to another process, since they share a segment with a live block. */
static uint64_t pinned_bytes(gpucache_pool *pool) {
    uint64_t bytes = 0;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        arena_flush(arena);
        bytes += excess(arena->segment_bytes, arena->idle_bytes + arena->live);
        lock_release(&arena->lock);
    }
    return bytes;
}

uint64_t thrash_allowance(gpucache_pool *pool) {
    if (pool->thrash.traded == 0)
        return 0;
    const uint64_t peak = follow_peak(pool);
    if (pool->thrash.traded / TRADED_PEAKS < peak)
        return 0;
    return excess(pool->leased, peak + peak / MARGIN_PARTS + pinned_bytes(pool));
}
