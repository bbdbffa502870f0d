/* A pool: a heap over one memory, split into arenas so that threads do not share a lock. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/heap/arena.h"
#include "client/src/source/source.h"

struct gpucache_pool {
    struct memory *memory;
    struct options options;
    struct shape shape;
    bool is_default;
    _Atomic(struct arena *) arenas[ARENAS_MAX]; /* made on first use */

    _Atomic uint64_t leased, peak_leased, local, segments, leases;
    atomic_bool is_started; /* source_open() has succeeded in this process */
    struct map_entry entry; /* among the open pools, by address */
};

/* What only some blocks need. A block that has one never takes the fast path. */
struct note {
    uint64_t graph; /* it was allocated in a capture of this graph, or 0 */
};

/* Declares `item`, for each of the pool's arenas. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define POOL_FOR_EACH_ARENA(item, pool)                                                            \
    for (unsigned item##_i = 0; item##_i < ARENAS_MAX; item##_i++)                                 \
        for (struct arena *item = (pool)->arenas[item##_i]; item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- pool.c ---- */

/* Fails unless `pool` is an open pool, without reading from it. */
int pool_check(const gpucache_pool *pool, struct error *error);
/* The default pool of a device, or NULL if it has not been made. */
gpucache_pool *pool_of_device(int device);
int pool_of_current_device(gpucache_pool **pool, struct error *error);
/* NULL if memory runs out. */
struct arena *pool_arena(gpucache_pool *pool, unsigned home);
/* Counts a segment into the pool, or out of it. */
void pool_count_in(gpucache_pool *pool, const struct mapping *mapping);
void pool_count_out(gpucache_pool *pool, const struct mapping *mapping);

/* Calls `visit` for each open pool until it returns false. No pool closes meanwhile. */
void pools_visit(bool (*visit)(gpucache_pool *pool, void *context), void *context);
/* Writes all counters to a new session's page. */
void pools_publish(void);
void pools_before_fork(void);
void pools_after_fork(bool is_child);

/* ---- idle.c: giving up segments that have no live block ---- */

struct demand {
    uint64_t bytes;
    uint64_t wanted_size; /* one segment that suits this is enough; or 0 */
    enum { FROM_SHARED = 1, FROM_LOCAL = 2, FROM_ANY = 3 } from;
};

/* Each queues segments for source_flush(), and returns the bytes queued. */
uint64_t pool_give_up(gpucache_pool *pool, struct demand demand);
uint64_t pools_give_up(struct memory *memory, struct demand demand);
/* Gives up what has been idle too long. Returns when to call it again, or TIME_NEVER. */
uint64_t pools_decay(uint64_t now_ms);
/* Asks CUDA about the arena's fences and frees for all what they no longer hold back. The lock must
 * not be held. */
void arena_refresh(struct arena *arena, const struct timeline *except);

/* ---- miss.c ---- */

struct placement {
    gpucache_pool *pool;
    struct arena *arena; /* the asker's own; then the one that the block is in */
    struct request request;
    /* A stream that may be made to wait for other streams' fences, or NULL if only the CPU can. */
    const struct stream *waiter;
    bool is_capturing; /* so it cannot wait for a capture to end */
    struct block *block;
};

/* Finds the request a block, by any means. */
int pool_place(struct placement *placement, struct error *error);
