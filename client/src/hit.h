/* A hit along a route: one lock, no system call, and no CUDA call but for the current device. */
#pragma once

#include "client/src/heap/hit.h"
#include "client/src/thread.h"

/* Checked before the arena is touched, as its pool may have been closed, and again under its lock,
 * before the lane is. */
ALWAYS_INLINE bool route_is_valid(const struct route *route) {
    return route->generation == route_generation;
}

ALWAYS_INLINE bool route_can_be_taken(const struct route *route) {
    return route_is_valid(route) &&
           (LIKELY(route->current_device < 0) || route->current_device == gpu_current_device());
}

ALWAYS_INLINE bool hit_allocate(const struct route *route, void **ptr, size_t size) {
    if (UNLIKELY(size - 1 >= route->size_max || !ptr || !route_can_be_taken(route)))
        return false;
    struct arena *arena = route->arena;
    lock_acquire(&arena->lock);
    const uint64_t rounded = shape_round(&arena->shape, size);
    struct block *block = LIKELY(route_is_valid(route) && arena_is_ready(arena))
                              ? arena_find(arena, route->lane, rounded)
                              : NULL;
    if (LIKELY(block)) {
        block = block_split(arena, block, rounded);
        block_make_live(arena, block, size, &route->origin);
        *ptr = (void *)block->address;
    }
    lock_release(&arena->lock);
    return block;
}

/* With `of_alloc`, only a block that was allocated on the route's stream is freed. */
ALWAYS_INLINE bool hit_free(const struct route *route, void *ptr, bool of_alloc) {
    if (UNLIKELY(!route_can_be_taken(route)))
        return false;
    struct arena *arena = route->arena;
    lock_acquire(&arena->lock);
    /* The epoch first: if the route is still valid after that, a detach has yet to record it. */
    const uint64_t fence_number = route->timeline->epoch;
    struct block **link = table_find(arena, (uintptr_t)ptr);
    struct block *block = *link;
    const bool is_hit = block && !block->note && route_is_valid(route) &&
                        (!of_alloc || block->origin.key == route->origin.key);
    if (LIKELY(is_hit)) {
        table_remove(arena, link);
        route->lane->newest = fence_number;
        block_make_free(arena, block, route->lane, fence_number, true);
    }
    lock_release(&arena->lock);
    return is_hit;
}

/* Makes it the route that the next call tries first, if hits can take it. */
static inline bool route_prefer(struct route *route) {
    if (!route || !route->lane)
        return false;
    thread_cache.pool_route = route;
    if (route->pool->is_default)
        thread_cache.default_route = route;
    return true;
}
