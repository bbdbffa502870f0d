/* What hits share. A hit follows a route: one lock, no system call, and no CUDA call but for the
 * current device. On an unknown stream it also checks the stream, and a free records an event. */
#pragma once

#include "client/src/base/generation.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/thread.h"

/* Inside, a NULL pool means the default one. This stands for a NULL that the caller passed. */
#define NO_POOL ((gpucache_pool *)1)

static inline int pool_check_given(const gpucache_pool *pool, struct error *error) {
    return !pool || routes_know(pool) ? 0 : pool_check(pool == NO_POOL ? NULL : pool, error);
}

/* Checked under the arena's lock, before the lane is touched; and before the arena is, unless it is
 * a default pool's, which is never closed. */
ALWAYS_INLINE bool route_is_valid(const struct route *route) {
    return route->generation == route_generation;
}

static inline bool route_enter(const struct route *route) {
    if (!route_is_valid(route) ||
        (route->current_device >= 0 && route->current_device != gpu_current_device()))
        return false;
    lock_acquire(&route->arena->lock);
    return true;
}

/* Under the lock. An unknown stream's lane is closed when it is empty, so it may have none. */
static inline struct lane *route_find_lane(const struct route *route) {
    return arena_find_lane(route->arena, &route->stream->timeline);
}

/* An unknown stream that has only been seen capturing has not been identified. */
static inline bool route_takes_hits(const struct route *route) {
    return route->arena && (route->stream || route->device < 0);
}

/* The route of an earlier call, if hits can take it; or NULL. */
static inline struct route *route_recall(const gpucache_pool *pool, gpu_stream handle) {
    struct route *route = thread_cache.default_route;
    if (!pool)
        pool = route->pool;
    if (!pool || (route->pool != pool && (route = thread_cache.pool_route)->pool != pool) ||
        !route_is_valid(route))
        return NULL;
    if (route->handle != handle && handle != GPUCACHE_STREAM_OF_ALLOC)
        route = route_find(pool, handle, route->device);
    return route && route_takes_hits(route) ? route : NULL;
}

/* Makes it the route that the next call tries first, if hits can take it. */
static inline bool route_prefer(struct route *route) {
    if (!route || !route_takes_hits(route))
        return false;
    thread_cache.pool_route = route;
    if (route->pool->is_default)
        thread_cache.default_route = route;
    return true;
}
