/* What hits share. A hit follows an entry: one lock, no system call, and on an attached stream
 * no CUDA call but for the current device. On any other it checks the stream, and a free records an
 * event. */
#pragma once

#include "client/src/base/generation.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/tcache.h"

/* Inside, a NULL pool means the default one. This stands for a NULL that the caller passed. */
#define NO_POOL ((gpucache_pool *)1)

static inline int pool_check_given(const gpucache_pool *pool, struct error *error) {
    return !pool || tcache_knows(pool) ? 0 : pool_check(pool == NO_POOL ? NULL : pool, error);
}

/* Checked under the arena's lock, before the free list is touched; and before the arena is, unless
 * it is a default pool's, which is never closed. */
ALWAYS_INLINE bool entry_is_valid(const struct tcache_entry *entry) {
    return entry->generation == tcache_generation;
}

static inline bool entry_enter(const struct tcache_entry *entry) {
    if (!entry_is_valid(entry) ||
        (entry->current_device >= 0 && entry->current_device != gpu_current_device()))
        return false;
    lock_acquire(&entry->arena->lock);
    return true;
}

/* Under the lock. An unknown stream's free list is closed when it is empty, so it may have none. */
static inline struct free_list *entry_find_free_list(const struct tcache_entry *entry) {
    return arena_find_free_list(entry->arena, &entry->stream->timeline);
}

/* An unknown stream that has only been seen capturing has not been identified. */
static inline bool entry_takes_hits(const struct tcache_entry *entry) {
    return entry->arena && (entry->stream || entry->context < 0);
}

/* The entry of an earlier call, if hits can take it; or NULL. */
static inline struct tcache_entry *tcache_recall(const gpucache_pool *pool, gpu_stream handle) {
    struct tcache_entry *entry = tcache.default_entry;
    if (!pool)
        pool = entry->pool;
    if (!pool)
        return NULL;
    if (entry->pool != pool)
        entry = tcache.pool_entry;
    if (entry->pool != pool || !entry_is_valid(entry) ||
        (entry->handle != handle && handle != GPUCACHE_STREAM_OF_ALLOC))
        entry = tcache_find_for_hit(pool, handle);
    return entry && entry_takes_hits(entry) ? entry : NULL;
}

/* Makes it the entry that the next call tries first, if hits can take it. */
static inline bool tcache_prefer(struct tcache_entry *entry) {
    if (!entry || !entry_takes_hits(entry))
        return false;
    tcache.pool_entry = entry;
    if (entry->pool->is_default)
        tcache.default_entry = entry;
    return true;
}
