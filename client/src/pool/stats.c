#include "client/src/pool/stats.h"

#include "client/src/heap/range.h"
#include "client/src/pool/pool.h"
#include "client/src/remote/memories.h"
#include "common/bytes.h"

struct tally {
    uint64_t live, requested, leased;
    unsigned arenas;
};

static uint64_t relaxed(const _Atomic uint64_t *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static void tally_pool(struct tally *tally, gpucache_pool *pool) {
    tally->leased += pool->leased;
    POOL_FOR_EACH_ARENA (arena, pool) {
        tally->live += relaxed(&arena->mirror->live);
        tally->requested += relaxed(&arena->mirror->requested);
        tally->arenas++;
    }
}

static void raise_peaks(struct peaks *peaks, const struct tally *tally) {
    if (tally->live > peaks->live) {
        peaks->live = tally->live;
        peaks->leased_at_live = tally->leased;
    }
    peaks->requested = max_u64(peaks->requested, tally->requested);
    peaks->leased = max_u64(peaks->leased, tally->leased);
}

/* What each of the tally's arenas may add without passing the peaks. */
static struct tally share_of_room(const struct peaks *peaks, const struct tally *tally) {
    const unsigned arenas = tally->arenas ? tally->arenas : 1;
    return (struct tally){.live = (peaks->live - tally->live) / arenas,
                          .requested = (peaks->requested - tally->requested) / arenas};
}

static void set_marks(gpucache_pool *pool, struct tally room) {
    struct tally tally = {0};
    tally_pool(&tally, pool);
    raise_peaks(&pool->peaks, &tally);
    const struct tally own = share_of_room(&pool->peaks, &tally);
    POOL_FOR_EACH_ARENA (arena, pool) {
        atomic_store_explicit(&arena->live_mark,
                              relaxed(&arena->mirror->live) + min_u64(own.live, room.live),
                              memory_order_relaxed);
        atomic_store_explicit(&arena->requested_mark,
                              relaxed(&arena->mirror->requested) +
                                  min_u64(own.requested, room.requested),
                              memory_order_relaxed);
    }
}

static bool counts_in(const gpucache_pool *pool, const struct memory *memory) {
    return pool->memory == memory && !pool->custom;
}

/* These two need the list's lock, which also guards all peaks. */
static void count_memory(struct map *open, struct memory *memory) {
    struct tally tally = {0};
    MAP_FOR_EACH (gpucache_pool, pool, open, entry)
        if (counts_in(pool, memory))
            tally_pool(&tally, pool);
    raise_peaks(&memory->peaks, &tally);
    MAP_FOR_EACH (gpucache_pool, pool, open, entry)
        if (counts_in(pool, memory))
            set_marks(pool, share_of_room(&memory->peaks, &tally));
}

static void count_pool(struct map *open, gpucache_pool *pool) {
    if (pool->custom)
        set_marks(pool, (struct tally){.live = UINT64_MAX, .requested = UINT64_MAX});
    else
        count_memory(open, pool->memory);
}

void stats_update_peaks(gpucache_pool *pool) {
    /* Threads do not queue here: the mark stays passed, so the next allocation tries again. */
    struct map *open = pools_try_lock();
    if (open) {
        count_pool(open, pool);
        pools_unlock();
    }
}

static void add_pool(struct gpucache_stats *stats, gpucache_pool *pool) {
    stats->leased += pool->leased;
    stats->segments += pool->segments;
    stats->leases += pool->leases;
    stats->local += pool->local;
    stats->allocate_ns += pool->allocate_ns;
    stats->free_ns += pool->free_ns;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        stats->requested += arena->requested;
        stats->live += arena->live;
        stats->idle += arena_idle_bytes(arena);
        stats->blocks += arena->block_count - arena_binned(arena);
        stats->allocations += arena_allocations(arena);
        lock_release(&arena->lock);
    }
}

static double efficiency(uint64_t live, uint64_t leased) {
    return leased > live ? (double)live / (double)leased : 1;
}

static void complete(struct gpucache_stats *stats, const struct peaks *peaks) {
    stats->free = excess(stats->leased, stats->live);
    stats->frees = stats->allocations - stats->blocks;
    stats->peak_leased = peaks->leased;
    stats->peak_live = peaks->live;
    stats->peak_requested = peaks->requested;
    stats->efficiency = efficiency(stats->live, stats->leased);
    stats->efficiency_at_peak = efficiency(peaks->live, peaks->leased_at_live);
}

void stats_of_pool(gpucache_pool *pool, struct gpucache_stats *stats) {
    *stats = (struct gpucache_stats){
        .capacity = memory_capacity(pool->memory, pool->options.daemon != DAEMON_OFF)};
    count_pool(pools_lock(), pool);
    add_pool(stats, pool);
    complete(stats, &pool->peaks);
    pools_unlock();
}

void stats_of_memory(struct memory *memory, struct gpucache_stats *stats) {
    const uint64_t capacity = memory_capacity(memory, true);
    struct map *open = pools_lock();
    count_memory(open, memory);
    *stats = memory->closed;
    stats->capacity = capacity;
    MAP_FOR_EACH (gpucache_pool, pool, open, entry)
        if (counts_in(pool, memory))
            add_pool(stats, pool);
    complete(stats, &memory->peaks);
    pools_unlock();
}

void stats_close_pool(gpucache_pool *pool) {
    if (pool->custom)
        return;
    struct gpucache_stats last = {0}, *closed = &pool->memory->closed;
    add_pool(&last, pool);
    pools_lock();
    closed->allocations += last.allocations;
    closed->leases += last.leases;
    closed->allocate_ns += last.allocate_ns;
    closed->free_ns += last.free_ns;
    pools_unlock();
}

void stats_count_lease(gpucache_pool *pool) {
    count_pool(pools_lock(), pool);
    pools_unlock();
}

void stats_reset_pool(gpucache_pool *pool) {
    struct map *open = pools_lock();
    pool->peaks = (struct peaks){0};
    count_pool(open, pool);
    pools_unlock();
}

void stats_reset_memory(struct memory *memory) {
    struct map *open = pools_lock();
    memory->peaks = (struct peaks){0};
    count_memory(open, memory);
    pools_unlock();
}
