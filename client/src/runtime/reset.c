#include "client/src/runtime/reset.h"

#include <stdlib.h>

#include "client/src/base/generation.h"
#include "client/src/diagnostics/checks.h"
#include "client/src/pool/deferred.h"
#include "client/src/pool/extras.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/pages.h"
#include "client/src/source/giveback.h"
#include "client/src/source/handback.h"

struct lost_block {
    struct map_entry entry; /* by address */
};

static struct resets {
    pthread_mutex_t lock;     /* comes before all others */
    _Atomic uint64_t handled; /* of gpu_count_ended_contexts() */
    struct map lost_blocks;
} resets = {.lock = PTHREAD_MUTEX_INITIALIZER};

void resets_after_fork(void) {
    resets = (struct resets){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void free_extras(const struct segment *segment) {
    for (struct block *block = segment->first; block; block = block->right) {
        extras_free(block->extras);
        block->extras = NULL;
    }
}

void arena_abandon(struct arena *arena) {
    arena_flush(arena);
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link) {
        free_extras(segment);
        source_abandon(arena_remove_segment(arena, segment));
    }
    LIST_FOR_EACH (struct range, range, &arena->ranges, link) {
        free_extras(&range->blocks);
        pages_abandon(arena, range);
    }
}

static void remember_blocks_of(const struct segment *segment) {
    for (const struct block *block = segment->first; block; block = block->right) {
        struct lost_block *lost;
        if (!block->free_list && !block->is_hole &&
            !MAP_FIND(&resets.lost_blocks, block->address, struct lost_block, entry) &&
            (lost = malloc(sizeof *lost)))
            map_insert(&resets.lost_blocks, &lost->entry, block->address);
    }
}

/* A destructor may free its block after the reset at the end of main(), which is no error. */
static void remember_live_blocks(struct arena *arena) {
    arena_flush(arena);
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link)
        remember_blocks_of(segment);
    LIST_FOR_EACH (struct range, range, &arena->ranges, link)
        remember_blocks_of(&range->blocks);
}

bool resets_take_lost_block(const void *address) {
    pthread_mutex_lock(&resets.lock);
    struct lost_block *lost =
        MAP_FIND(&resets.lost_blocks, (uintptr_t)address, struct lost_block, entry);
    const bool was_lost = lost;
    if (lost)
        map_remove(&resets.lost_blocks, &lost->entry);
    pthread_mutex_unlock(&resets.lock);
    free(lost);
    return was_lost;
}

static bool has_lost_context(const gpucache_pool *pool) {
    return pool->context >= 0 && gpu_context_has_ended(pool->context);
}

/* The arenas stay, since other threads' caches point to them. */
static void empty(gpucache_pool *pool) {
    checks_forget(pool);
    pthread_mutex_lock(&pool->deferred_lock);
    deferred_forget(pool);
    pthread_mutex_unlock(&pool->deferred_lock);
    graphs_forget_pool(pool);
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        remember_live_blocks(arena);
        arena_abandon(arena);
        lock_release(&arena->lock);
    }
    pool->leased = pool->local = pool->segments = 0;
    pool->is_tight = false;
    pool_share_idle_limit(pool);
    pool->context = GPU_NO_CONTEXT;
    if (!pool->custom && pool->options.daemon != DAEMON_OFF)
        source_give_back_later(pool->memory);
}

static bool find_lost(gpucache_pool *pool, void *found) {
    *(gpucache_pool **)found = has_lost_context(pool) ? pool : NULL;
    return !*(gpucache_pool **)found;
}

/* A pool may have taken its context just as that ended, and so after the others were emptied. */
static void notice(const gpucache_pool *wanted) {
    const uint64_t ended = gpu_count_ended_contexts();
    if (ended <= resets.handled && !(wanted && has_lost_context(wanted)))
        return;
    pthread_mutex_lock(&resets.lock);
    tcache_invalidate();
    for (;;) {
        gpucache_pool *pool = NULL;
        pools_visit(find_lost, (void *)&pool);
        if (!pool)
            break;
        empty(pool); /* if it is closed meanwhile, that waits in resets_notice_closing() */
    }
    if (ended > resets.handled)
        resets.handled = ended;
    pthread_mutex_unlock(&resets.lock);
}

void resets_notice(void) {
    notice(NULL);
}

void resets_notice_for(const gpucache_pool *pool) {
    if (!pool || pool->memory->kind != MEMORY_HOST)
        notice(pool);
}

void resets_notice_closing(gpucache_pool *pool) {
    if (pool->memory->device < 0)
        return;
    pthread_mutex_lock(&resets.lock);
    if (pool->context >= 0 && !gpu_context_is_alive(pool->context))
        empty(pool);
    pthread_mutex_unlock(&resets.lock);
}
