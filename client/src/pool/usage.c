#include "client/src/pool/usage.h"

#include "client/src/remote/counters.h"
#include "common/bytes.h"

/* Another thread may be writing the words. Old values do no harm: the next look has the new. */
__attribute__((no_sanitize("thread"))) static uint64_t peek_allocations(const struct arena *arena) {
    const volatile struct arena *seen = arena;
    return seen->carves + seen->bin_pops;
}

uint64_t pools_trace_of_use(void) {
    /* An allocation adds more than its bytes take away, and a free only adds. */
    uint64_t trace = 0;
    struct map *open = pools_lock();
    MAP_FOR_EACH (gpucache_pool, pool, open, entry)
        POOL_FOR_EACH_ARENA (arena, pool)
            trace += peek_allocations(arena) * (2 * BYTES_MAX + 1) -
                     page_counters_read(arena->mirror).live;
    pools_unlock();
    return trace;
}

void arena_summarize(gpucache_pool *pool, struct arena *arena) {
    if (!arena_is_summarized(arena))
        return;
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    const struct page_figures now = page_counters_read(arena->mirror);
    counters_change_summary(pool->memory, arena->summary.told, now);
    arena->summary.told = now;
    if (atomic_exchange(&arena->summary.idle, arena->idle_bytes) != arena->idle_bytes)
        pool_share_idle_limit(pool);
}

void pool_summarize(gpucache_pool *pool) {
    POOL_FOR_EACH_ARENA (arena, pool) {
        if (!arena_is_summarized(arena))
            continue;
        lock_acquire(&arena->lock);
        arena_summarize(pool, arena);
        lock_release(&arena->lock);
    }
}

static bool summarize(gpucache_pool *pool, void *unused) {
    (void)unused;
    pool_summarize(pool);
    return true;
}

void pools_summarize(void) {
    if (counters_have_run_out())
        pools_visit(summarize, NULL);
}
