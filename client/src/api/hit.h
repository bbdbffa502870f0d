/* What hits share. A hit follows an entry: one lock, no system call, and on an attached stream
 * no CUDA call but for the current device. On any other it checks the stream, and a free records an
 * event. */
#pragma once

#include "client/src/base/generation.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/use.h"
#include "client/src/stream/gate.h"

/* Inside, a NULL pool means the default one. This stands for a NULL that the caller passed. */
#define NO_POOL ((gpucache_pool *)1)

/* Or a hit's speed would depend on the size of the code before it. */
#define HIT_ENTRY __attribute__((aligned(64)))

static inline int pool_check_given(const gpucache_pool *pool, struct error *error) {
    return !pool || tcache_knows(pool) ? 0 : pool_check(pool == NO_POOL ? NULL : pool, error);
}

/* Checked under the arena's lock, before the free list is touched; and before the arena is, unless
 * it is a default pool's, which is never closed. */
ALWAYS_INLINE bool entry_is_valid(const struct tcache_entry *entry) {
    return entry->generation == tcache_generation;
}

ALWAYS_INLINE bool entry_record_legacy_again(const struct tcache_entry *entry,
                                             uint64_t *fence_number) {
    if (!gate_enter_for_hit(entry->user))
        return false;
    bool is_capturing;
    const bool is_recorded = gpu_stream_is_capturing(GPU_STREAM_LEGACY, &is_capturing) == 0 &&
                             !is_capturing && stream_record_again(entry->stream, fence_number);
    gate_leave_for_hit(entry->user);
    return is_recorded;
}

/* Whether the entry still stands for the caller's stream and device. With `fence_number`, a stream
 * that is not lazy gets the event of a free. */
ALWAYS_INLINE bool entry_confirm(const struct tcache_entry *entry, uint64_t *fence_number) {
    if (UNLIKELY(entry->current_device >= 0) && entry->current_device != gpu_current_device())
        return false;
    if (entry->is_known_by_id && LIKELY(!gate_may_have_capture()))
        return gpu_stream_is(entry->handle, entry->origin.key - 1) &&
               (!fence_number || LIKELY(stream_record_again(entry->stream, fence_number)) ||
                use_fence_for_hit(entry, fence_number) == 0);
    if (entry->orders_blocking && LIKELY(!gate_may_have_capture()))
        return gpu_context_is_current(entry->context) &&
               (!fence_number || LIKELY(entry_record_legacy_again(entry, fence_number)) ||
                use_fence_for_hit(entry, fence_number) == 0);
    return !entry->needs_cuda || use_confirm(entry, fence_number);
}

ALWAYS_INLINE lock_hold entry_enter(const struct tcache_entry *entry) {
    return lock_enter(&entry->arena->lock, entry->user);
}

/* An unknown stream that has only been seen capturing has not been identified. */
static inline bool entry_takes_hits(const struct tcache_entry *entry) {
    return entry->arena && (entry->stream || entry->context < 0);
}

/* Under the lock: whether the entry has a free list. An unknown stream's is closed when it is
 * empty. */
ALWAYS_INLINE bool entry_find_free_list(struct tcache_entry *entry) {
    struct arena *arena = entry->arena;
    if (LIKELY(entry->closed_lists == arena->closed_lists) || !entry_is_unknown(entry))
        return true;
    entry->free_list = arena_find_free_list(arena, &entry->stream->timeline);
    entry->closed_lists = entry->free_list ? arena->closed_lists : LOOK_AGAIN;
    return entry->free_list;
}

/* Makes it the entry that the next call tries first, if hits can take it. */
static inline bool tcache_prefer(struct tcache_entry *entry) {
    if (!entry || !entry_takes_hits(entry))
        return false;
    tcache_set_last(BY_POOL, entry);
    if (entry->pool->is_default)
        tcache_set_last(BY_DEFAULT, entry);
    return true;
}

ALWAYS_INLINE enum route route_of(const gpucache_pool *pool) {
    return pool ? BY_POOL : BY_DEFAULT;
}

/* The entry of an earlier call, if hits can take it; or NULL. It tries the last `entry` of that
 * route first. */
ALWAYS_INLINE struct tcache_entry *tcache_recall(struct tcache_entry *entry,
                                                 const gpucache_pool *pool, gpu_stream handle) {
    if (!pool)
        pool = entry->pool;
    if (LIKELY(entry->pool == pool && entry_is_valid(entry) &&
               (entry->handle == handle || handle == GPUCACHE_STREAM_OF_ALLOC)))
        return entry;
    entry = pool ? tcache_find_for_hit(pool, handle) : NULL;
    return tcache_prefer(entry) ? entry : NULL;
}

/* For the entry that was just recalled. The next such call can then skip all checks but one. */
ALWAYS_INLINE void tcache_take_pass(const struct tcache_entry *entry, const gpucache_pool *pool) {
    if (entry->is_plain &&
        lock_take_pass(&entry->arena->lock, entry->user, route_of(pool), entry->handle) &&
        !entry_is_valid(entry))
        lock_drop_pass(entry->user, route_of(pool));
}
