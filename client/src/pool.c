/* Opening and closing pools, and the list of those that are open. */
#include "client/src/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/src/graph.h"
#include "client/src/keeper.h"
#include "client/src/process.h"
#include "client/src/thread.h"

static struct {
    /* Changing the map takes both locks, in this order; reading it takes either. Only the first is
     * ever held across a CUDA call, so only the second is taken at a fork. */
    pthread_mutex_t visit_lock, lock;
    struct map open;
    _Atomic(gpucache_pool *) defaults[GPU_DEVICES_MAX];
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
    struct arena *arena = pool->arenas[home];
    if (arena)
        return arena;
    /* pools_publish() either comes first, and the label is right, or comes later and finds it. */
    pthread_mutex_lock(&pools.visit_lock);
    if (!(arena = pool->arenas[home]) && (arena = arena_new(&pool->shape))) {
        struct page_counters *counters =
            pool->options.daemon == DAEMON_OFF ? NULL : counters_claim(pool->memory);
        if (counters)
            arena->mirror = counters;
        arena_publish(arena);
        pool->arenas[home] = arena;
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
        counters_label(arena->mirror, pool->memory);
    }
    return true;
}

void pools_publish(void) {
    pools_visit(publish, NULL);
}

void pool_count_in(gpucache_pool *pool, const struct mapping *mapping) {
    const uint64_t leased = pool->leased += mapping->size;
    for (uint64_t peak = pool->peak_leased;
         peak < leased && !atomic_compare_exchange_weak(&pool->peak_leased, &peak, leased);)
        continue;
    pool->local += mapping->is_local ? mapping->size : 0;
    pool->leases++;
    if (pool->segments++ == 0)
        keeper_start_ticking();
}

void pool_count_out(gpucache_pool *pool, const struct mapping *mapping) {
    pool->leased -= mapping->size;
    pool->local -= mapping->is_local ? mapping->size : 0;
    pool->segments--;
}

/* ---- Opening ---- */

static int read_options(struct options *options, const char *list, struct error *error) {
    options_init(options);
    const char *from_environment = secure_getenv("GPUCACHE_OPTIONS");
    if (from_environment && options_parse(options, SCOPE_POOL, from_environment, error) < 0)
        return error_prefix(error, -EINVAL, "GPUCACHE_OPTIONS: ");
    return list ? options_parse(options, SCOPE_POOL, list, error) : 0;
}

/* Makes a pool that is not yet among the open ones. */
static int create(gpucache_pool **created, const char *memory_name, const char *option_list,
                  struct error *error) {
    struct options options;
    struct memory *memory = NULL;
    int r = process_init(error);
    if (r == 0)
        r = read_options(&options, option_list, error);
    if (r == 0)
        r = memory_by_name(memory_name, &memory, error);
    if (r < 0)
        return r;
    process_watch_exit(memory->device >= 0);
    if ((r = source_open(memory, (enum daemon_mode)options.daemon, error)) < 0)
        return r;
    gpucache_pool *pool = *created = calloc(1, sizeof *pool);
    if (!pool)
        return out_of_host_memory(error);
    pool->memory = memory;
    pool->options = options;
    pool->is_started = true;
    shape_init(&pool->shape, &options);
    return 0;
}

gpucache_pool *pool_of_device(int device) {
    return device >= 0 && device < GPU_DEVICES_MAX ? pools.defaults[device] : NULL;
}

int pool_of_current_device(gpucache_pool **found, struct error *error) {
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    if ((*found = pool_of_device(gpu_current_device())))
        return 0;
    gpucache_pool *pool;
    const int r = create(&pool, "cuda", NULL, error);
    if (r < 0)
        return r;
    pool->is_default = true;
    lock_both();
    if (!(*found = pools.defaults[pool->memory->device])) {
        map_insert(&pools.open, &pool->entry, (uintptr_t)pool);
        *found = pools.defaults[pool->memory->device] = pool;
    }
    unlock_both();
    if (*found != pool)
        free(pool);
    return 0;
}

int gpucache_default_pool(gpucache_pool **pool) {
    API_CALL(call);
    if (!pool)
        return api_null_argument(&call, "pool");
    return api_result(&call, pool_of_current_device(pool, &call.error));
}

int gpucache_pool_open(gpucache_pool **pool, const char *memory, const char *options) {
    API_CALL(call);
    if (pool)
        *pool = NULL;
    if (!pool || !memory)
        return api_null_argument(&call, pool ? "memory" : "pool");
    const int r = create(pool, memory, options, &call.error);
    if (r == 0) {
        lock_both();
        map_insert(&pools.open, &(*pool)->entry, (uintptr_t)*pool);
        unlock_both();
    }
    return api_result(&call, r);
}

/* ---- Trimming and closing ---- */

static void finish_giving_up(const gpucache_pool *pool) {
    source_finish(pool->memory, 0);
    if (pool->options.daemon != DAEMON_OFF)
        session_synchronize();
}

int gpucache_pool_trim(gpucache_pool *pool) {
    API_CALL(call);
    const int r = pool_check(pool, &call.error);
    if (r == 0 && !process_is_exiting()) {
        pool_give_up(pool, (struct demand){.bytes = UINT64_MAX, .from = FROM_ANY});
        finish_giving_up(pool);
    }
    return api_result(&call, r);
}

static void destroy(gpucache_pool *pool) {
    pool_give_up(pool, (struct demand){.bytes = UINT64_MAX, .from = FROM_ANY});
    graphs_forget_pool(pool);
    POOL_FOR_EACH_ARENA (arena, pool) {
        LIST_FOR_EACH (struct segment, segment, &arena->segments, link)
            source_abandon(arena_remove_segment(arena, segment));
        if (arena->mirror != &arena->unseen)
            counters_release(arena->mirror);
        arena_free(arena);
    }
    finish_giving_up(pool);
    free(pool);
}

int gpucache_pool_close(gpucache_pool *pool) {
    API_CALL(call);
    if (!pool || process_is_exiting())
        return 0;
    int r = 0;
    lock_both();
    if (!find_open(pool))
        r = not_a_pool(pool, &call.error);
    else if (pool->is_default)
        r = error_set(&call.error, -EINVAL,
                      "a default pool cannot be closed; gpucache_pool_trim() empties it");
    else
        map_remove(&pools.open, &pool->entry);
    unlock_both();
    if (r == 0) {
        routes_invalidate();
        destroy(pool);
    }
    return api_result(&call, r);
}

int gpucache_pool_stats(gpucache_pool *pool, struct gpucache_stats *stats) {
    API_CALL(call);
    if (!stats)
        return api_null_argument(&call, "stats");
    int r = pool_check(pool, &call.error);
    if (r == 0 && (stats->size <= sizeof stats->size || stats->size > 4 * KIB))
        r = error_set(&call.error, -EINVAL,
                      "set stats->size to sizeof(struct gpucache_stats) first");
    if (r < 0)
        return api_result(&call, r);
    struct gpucache_stats all = {.size = stats->size,
                                 .leased = pool->leased,
                                 .peak_leased = pool->peak_leased,
                                 .segments = pool->segments,
                                 .leases = pool->leases,
                                 .local = pool->local};
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        all.requested += arena->requested;
        all.live += arena->live;
        all.idle += arena->idle_bytes;
        all.blocks += arena->block_count - arena->parked_count;
        lock_release(&arena->lock);
    }
    /* A caller built against a later release sees zeros in the fields that this one lacks. */
    memset(stats, 0, all.size);
    memcpy(stats, &all, min_u64(all.size, sizeof all));
    return 0;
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
        for (size_t i = 0; i < ARENAS_MAX; i++)
            pool->arenas[i] = NULL;
        pool->leased = pool->peak_leased = pool->local = pool->segments = pool->leases = 0;
        pool->is_started = false;
    }
}
