/* A pool: a heap over one memory, split into arenas so that threads do not share a lock. */
#pragma once

#include <pthread.h>

#include "client/src/backing/mapping.h"
#include "client/src/heap/arena.h"
#include "client/src/source/reach.h"
#include "client/src/stream/registry.h"

/* What keeps a pool's calls off the fast path. */
enum {
    WATCH_DEBUG = 1,
    WATCH_TIMING = 2,
    WATCH_TRACE = 4,
    WATCH_CALLBACK = 8,
    WATCH_CHECKS = 16,
    WATCH_ASLEEP = 32,
};

struct callback {
    void (*function)(const struct gpucache_usage *usage, void *context);
    void *context;
};

struct thrash {
    uint64_t peak;           /* of the live bytes, under the list's lock; it is never reset */
    _Atomic uint64_t traded; /* bytes given up to make room for our own leases, since that peak */
};

struct gpucache_pool {
    struct memory *memory;
    struct custom_source *custom; /* or NULL */
    char name[64];
    struct options options;
    struct sizing sizing;
    bool is_default, may_turn_local;
    int context_index;           /* of a default pool */
    _Atomic gpu_context context; /* see context.h */
    struct trace *trace;         /* or NULL */
    /* Made on first use. The second half takes over when the pool turns to local segments, so that
     * no new block comes from an imported one. */
    _Atomic(struct arena *) arenas[2 * ARENAS_MAX];
    _Atomic uint64_t arena_bits;
    atomic_uint watchers;
    uint64_t cache_limit;
    _Atomic uint64_t idle_limit; /* the same, but 0 while caching is off or it sleeps */

    _Atomic uint64_t leased, local, segments, leases, allocate_ns, free_ns;
    atomic_bool is_started;    /* source_open() has succeeded in this process */
    struct map_entry entry;    /* among the open pools, by address */
    struct peaks peaks;        /* under the list's lock */
    _Atomic uint64_t given_up; /* how many segments and pages have left it */
    /* It has had to give up memory to get other memory, and none has decayed since. */
    atomic_bool is_tight;
    struct thrash thrash;
    atomic_bool has_no_pages; /* the driver has failed to make one */
    atomic_bool is_asleep;
    struct swap_set *_Atomic swap_set; /* see sleep.h; or NULL */

    pthread_mutex_t lock; /* for the options that can change, and for these: */
    struct callback callback;
    struct map new_sizes;
    uint64_t new_count;
    char first_failure[256];

    pthread_mutex_t deferred_lock;
    struct list deferred; /* see deferred.h */
    _Atomic uint64_t deferred_count;

    pthread_mutex_t check_lock;
    gpu_stream check_stream;
    struct list held; /* freed blocks under `poison`, oldest first */
    uint64_t held_count, held_bytes;
};

/* Whether transport=auto now means local. */
static inline bool pool_has_turned_local(const gpucache_pool *pool) {
    return pool->may_turn_local && reach_is_wide();
}

/* Where new blocks come from. */
static inline unsigned pool_first_arena(const gpucache_pool *pool) {
    return pool_has_turned_local(pool) ? ARENAS_MAX : 0;
}

/* Each declares `item`: for all the pool's arenas, or for those that new blocks come from. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define POOL_FOR_EACH_ARENA_FROM(item, pool, first)                                                \
    for (uint64_t item##_bits = (pool)->arena_bits & UINT64_MAX << (first); item##_bits;           \
         item##_bits &= item##_bits - 1)                                                           \
        for (struct arena *item = (pool)->arenas[__builtin_ctzll(item##_bits)]; item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */
#define POOL_FOR_EACH_ARENA(item, pool) POOL_FOR_EACH_ARENA_FROM(item, pool, 0)
#define POOL_FOR_EACH_SERVING_ARENA(item, pool)                                                    \
    POOL_FOR_EACH_ARENA_FROM(item, pool, pool_first_arena(pool))

/* Whether a block may be reused by the stream that freed it while that stream's work is pending. */
static inline bool pool_reuses_in_order(const gpucache_pool *pool) {
    return pool->sizing.same_stream && !(pool->watchers & WATCH_CHECKS);
}

/* Fails unless `pool` is an open pool, without reading from it. */
int pool_check(const gpucache_pool *pool, struct error *error);
/* The default pool of the contexts with that gpu_context_index(), or NULL if it has not been made.
 */
gpucache_pool *pool_of_context_index(int index);
/* Gives a pool no arenas and no history, without freeing any. */
void pool_reset(gpucache_pool *pool);
/* These two with the pool's lock held, once it is open. */
void pool_update_watchers(gpucache_pool *pool);
void pool_update_idle_limit(gpucache_pool *pool);
/* NULL if memory runs out. */
struct arena *pool_arena(gpucache_pool *pool, unsigned home);
/* Counts so many segments or pages of that kind into the pool, or one out of it. */
void pool_count_in(gpucache_pool *pool, const struct mapping *mapping, uint64_t count);
void pool_count_out(gpucache_pool *pool, const struct mapping *mapping);

/* Returns the pool, or the default pool that another thread added first. */
gpucache_pool *pools_add(gpucache_pool *pool);
int pools_remove(gpucache_pool *pool, struct error *error);
/* The open pools, for a moment and with no CUDA call. The second gives NULL in place of waiting. */
struct map *pools_lock(void);
struct map *pools_try_lock(void);
void pools_unlock(void);
/* Calls `visit` for each open pool until it returns false. No pool closes meanwhile. */
void pools_visit(bool (*visit)(gpucache_pool *pool, void *context), void *context);
/* Writes all counters to a new session's page. */
void pools_publish(void);
void pools_before_fork(void);
void pools_after_fork(bool is_child);

/* Tells each arena below how many idle bytes the pool's limit is sure to hold. */
void pool_share_idle_limit(gpucache_pool *pool);
/* How often the sweeper must sweep a pool that has segments. */
uint64_t pool_tick_ms(const gpucache_pool *pool);
