/* A pool's arenas and counters, and the list of the pools that are open. */
#include "client/src/pool/pool.h"

#include <errno.h>
#include <pthread.h>

#include "client/src/base/background.h"
#include "client/src/remote/counters.h"
#include "common/bytes.h"
#include "common/clock.h"

static struct {
    /* Changing the map takes both locks, in this order; reading it takes either. Only the first is
     * ever held across a CUDA call, so only the second is taken at a fork. */
    pthread_mutex_t visit_lock, lock;
    struct map open;
    _Atomic(gpucache_pool *) defaults[GPU_CONTEXTS_MAX];
} pools = {.visit_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_both(void) {
    pthread_mutex_lock(&pools.visit_lock);
    pthread_mutex_lock(&pools.lock);
}

static void unlock_both(void) {
    pthread_mutex_unlock(&pools.lock);
    pthread_mutex_unlock(&pools.visit_lock);
}

static gpucache_pool *find_open(const gpucache_pool *pool) {
    return MAP_FIND(&pools.open, (uintptr_t)pool, gpucache_pool, entry);
}

static int not_a_pool(const gpucache_pool *pool, struct error *error) {
    return error_set(
        error, -EINVAL,
        "%p is not an open pool: it was closed, or gpucache_pool_open() did not give it",
        (const void *)pool);
}

int pool_check(const gpucache_pool *pool, struct error *error) {
    pthread_mutex_lock(&pools.lock);
    const bool is_open = find_open(pool);
    pthread_mutex_unlock(&pools.lock);
    return is_open ? 0 : not_a_pool(pool, error);
}

void pools_visit(bool (*visit)(gpucache_pool *pool, void *context), void *context) {
    pthread_mutex_lock(&pools.visit_lock);
    MAP_FOR_EACH (gpucache_pool, pool, &pools.open, entry)
        if (!visit(pool, context))
            break;
    pthread_mutex_unlock(&pools.visit_lock);
}

struct arena *pool_arena(gpucache_pool *pool, unsigned home) {
    /* A second arena would lease a second huge segment. */
    if (pool->options.policy == POLICY_LINEAR)
        home = 0;
    home += pool_first_arena(pool);
    struct arena *arena = pool->arenas[home];
    if (arena)
        return arena;
    /* pools_publish() either comes first, and the label is right, or comes later and finds it. */
    pthread_mutex_lock(&pools.visit_lock);
    if (!(arena = pool->arenas[home]) && (arena = arena_new(&pool->sizing))) {
        struct page_counters *counters =
            pool->options.daemon == DAEMON_OFF ? NULL : counters_claim(pool->memory);
        if (counters)
            arena->mirror = counters;
        arena->summary.is_in = !counters && pool->options.daemon != DAEMON_OFF;
        lock_acquire(&arena->lock);
        arena_publish(arena);
        lock_release(&arena->lock);
        pool->arenas[home] = arena;
        pool->arena_bits |= (uint64_t)1 << home;
        pool_share_idle_limit(pool);
    }
    pthread_mutex_unlock(&pools.visit_lock);
    return arena;
}

static bool publish(gpucache_pool *pool, void *unused) {
    (void)unused;
    POOL_FOR_EACH_ARENA (arena, pool) {
        if (arena->mirror == &arena->unseen)
            continue;
        lock_acquire(&arena->lock);
        arena_publish(arena);
        lock_release(&arena->lock);
    }
    return true;
}

void pools_publish(void) {
    pools_visit(publish, NULL);
}

enum { TICK_MS_MIN = 5, TICK_MS_MAX = 1000, TICKS_PER_IDLE_TIME = 8 };

uint64_t pool_tick_ms(const gpucache_pool *pool) {
    return max_u64(TICK_MS_MIN, min_u64(pool->options.idle_ms / TICKS_PER_IDLE_TIME, TICK_MS_MAX));
}

static uint64_t share_of_idle_limit(const gpucache_pool *pool) {
    const uint64_t limit = pool->idle_limit;
    return __builtin_popcountll(pool->arena_bits) == 1 || pool->leased <= limit ? limit : 0;
}

void pool_share_idle_limit(gpucache_pool *pool) {
    uint64_t share;
    /* Another thread may be storing a share that is out of date, so each looks again afterwards. */
    do {
        share = share_of_idle_limit(pool);
        POOL_FOR_EACH_ARENA (arena, pool)
            arena->idle_limit = arena->summary.is_in ? min_u64(share, arena->summary.idle) : share;
    } while (share != share_of_idle_limit(pool));
}

void pool_count_in(gpucache_pool *pool, const struct mapping *mapping, uint64_t count) {
    pool->leased += count * mapping->size;
    pool->local += mapping->began_local ? count * mapping->size : 0;
    pool->leases += count;
    pool_share_idle_limit(pool);
    if (atomic_fetch_add(&pool->segments, count) == 0)
        sweeper_tick_by(clock_ms() + pool_tick_ms(pool));
}

void pool_count_out(gpucache_pool *pool, const struct mapping *mapping) {
    pool->leased -= mapping->size;
    pool->local -= mapping->began_local ? mapping->size : 0;
    pool->given_up++;
    if (--pool->segments == 0)
        pool->is_tight = false;
    pool_share_idle_limit(pool);
}

gpucache_pool *pool_of_context_index(int index) {
    return index >= 0 ? pools.defaults[index] : NULL;
}

gpucache_pool *pools_add(gpucache_pool *pool) {
    lock_both();
    gpucache_pool *earlier = pool->is_default ? pools.defaults[pool->context_index] : NULL;
    if (!earlier) {
        map_insert(&pools.open, &pool->entry, (uintptr_t)pool);
        if (pool->is_default)
            pools.defaults[pool->context_index] = pool;
    }
    unlock_both();
    return earlier ? earlier : pool;
}

int pools_remove(gpucache_pool *pool, struct error *error) {
    int r = 0;
    lock_both();
    if (!find_open(pool))
        r = not_a_pool(pool, error);
    else if (pool->is_default)
        r = error_set(error, -EINVAL,
                      "a default pool cannot be closed; gpucache_pool_trim() empties it");
    else
        map_remove(&pools.open, &pool->entry);
    unlock_both();
    return r;
}

struct map *pools_lock(void) {
    pthread_mutex_lock(&pools.lock);
    return &pools.open;
}

struct map *pools_try_lock(void) {
    return pthread_mutex_trylock(&pools.lock) == 0 ? &pools.open : NULL;
}

void pools_unlock(void) {
    pthread_mutex_unlock(&pools.lock);
}

void pool_update_watchers(gpucache_pool *pool) {
    const struct options *options = &pool->options;
    pool->watchers = (options->debug ? WATCH_DEBUG : 0U) | (options->timing ? WATCH_TIMING : 0U) |
                     (options->trace[0] ? WATCH_TRACE : 0U) |
                     (pool->callback.function ? WATCH_CALLBACK : 0U) |
                     (options->poison || options->guard ? WATCH_CHECKS : 0U) |
                     (pool->is_asleep ? WATCH_ASLEEP : 0U);
}

void pool_update_idle_limit(gpucache_pool *pool) {
    pool->idle_limit = pool->options.caching && !pool->is_asleep ? pool->cache_limit : 0;
}

void pool_reset(gpucache_pool *pool) {
    for (size_t i = 0; i < LENGTH(pool->arenas); i++)
        pool->arenas[i] = NULL;
    pool->arena_bits = 0;
    pool->leased = pool->local = pool->segments = pool->leases = pool->allocate_ns = pool->free_ns =
        0;
    pool->is_started = false;
    pool->swap_set = NULL;
    pool->is_asleep = false;
    pool_update_idle_limit(pool);
    pool_update_watchers(pool);
    pool->context = GPU_NO_CONTEXT;
    pool->peaks = (struct peaks){0};
    pool->thrash.peak = 0;
    pool->thrash.traded = 0;
    pool->is_tight = false;
    pool->new_sizes = (struct map){0};
    pool->new_count = pool->held_count = pool->held_bytes = 0;
    pool->check_stream = NULL;
    list_init(&pool->held);
    list_init(&pool->deferred);
    pool->deferred_count = 0;
    pthread_mutex_init(&pool->deferred_lock, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_init(&pool->check_lock, NULL);
}

/* ---- Forks ---- */

void pools_before_fork(void) {
    pthread_mutex_lock(&pools.lock);
}

/* Other threads may have been inside the heaps, so the child leaves them as they are, unused. */
void pools_after_fork(bool is_child) {
    pthread_mutex_unlock(&pools.lock);
    if (!is_child)
        return;
    pthread_mutex_init(&pools.visit_lock, NULL);
    MAP_FOR_EACH (gpucache_pool, pool, &pools.open, entry) {
        pool_reset(pool);
        if (pool->custom) /* the child will never free its parent's */
            pool->custom->segments = 0;
    }
}
