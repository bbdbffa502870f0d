/* Allocating. */
#include <errno.h>
#include <stdlib.h>

#include "client/src/graph.h"
#include "client/src/hit.h"

/* Whether the caller's stream says nothing about what the block may still be used by. A default
 * stream follows the current device, so with another one current it could mean either device's. */
static bool needs_clean_block(const gpucache_pool *pool, gpu_stream handle) {
    const int device = pool->memory->device;
    return device >= 0 && (handle == GPUCACHE_STREAM_ANY ||
                           (is_default_stream(handle) && gpu_current_device() != device));
}

static int place_in_capture(struct placement *placement, const struct use *use,
                            struct error *error) {
    struct track track;
    int r = graphs_find_track(use, &track, error);
    if (r < 0)
        return r;
    struct note *note = malloc(sizeof *note);
    if (!note)
        return out_of_host_memory(error);
    *note = (struct note){.graph = track.graph};
    placement->request.timeline = track.timeline;
    placement->is_capturing = true;
    r = pool_place(placement, error);
    if (r == 0)
        placement->block->note = note;
    else
        free(note);
    return r;
}

static int allocate(gpucache_pool *pool, void **ptr, size_t size, gpu_stream handle,
                    struct error *error) {
    if (size > BYTES_MAX)
        return error_set(
            error, -E2BIG,
            "%zu bytes is above the limit of %s; is the size negative, or has it overflowed?", size,
            BYTES(BYTES_MAX));
    const int device = pool->memory->device;
    if (handle == GPUCACHE_STREAM_OF_ALLOC && device >= 0)
        return error_set(error, -EINVAL, "GPUCACHE_STREAM_OF_ALLOC is for frees; name a stream");
    const bool is_any = device >= 0 && handle == GPUCACHE_STREAM_ANY;
    struct use use;
    int r = use_resolve(&use, pool, is_any ? NULL : handle, device, error);
    if (r < 0)
        return r;
    struct placement placement = {
        .pool = pool,
        .arena = pool_arena(pool, use.home),
        .request = {.size = shape_round(&pool->shape, size),
                    .requested = size,
                    .origin = is_any ? (struct origin){handle, 0} : use.origin},
    };
    if (!placement.arena)
        return out_of_host_memory(error);
    if (use.stream && !use.is_capturing && !needs_clean_block(pool, handle)) {
        placement.request.timeline = &use.stream->timeline;
        placement.waiter = use.stream;
    }
    route_prefer(use.route);
    r = use.is_capturing ? place_in_capture(&placement, &use, error)
                         : pool_place(&placement, error);
    if (r == 0)
        *ptr = (void *)placement.block->address;
    return r;
}

NOINLINE static int allocate_slowly(void **ptr, size_t size, gpu_stream handle,
                                    gpucache_pool *pool) {
    API_CALL_NAMED(call, pool ? "gpucache_pool_alloc" : "gpucache_malloc");
    if (!ptr)
        return api_null_argument(&call, "ptr");
    *ptr = NULL;
    int r = !pool || routes_know(pool) ? 0 : pool_check(pool == NO_POOL ? NULL : pool, &call.error);
    if (r == 0 && size > 0 && !pool)
        r = pool_of_current_device(&pool, &call.error);
    if (r == 0 && size > 0)
        r = allocate(pool, ptr, size, handle, &call.error);
    return api_result(&call, r);
}

/* ---- Hits. The steps hand the arena's lock on, and their arguments stay in the same registers.
 * ---- */

NOINLINE static int carve(void **ptr, size_t size, gpu_stream handle, gpucache_pool *pool,
                          const struct route *route) {
    struct arena *arena = route->arena;
    const uint64_t rounded = shape_round(&arena->shape, size);
    struct block *block = route_is_valid(route) && arena_is_ready(arena)
                              ? arena_find(arena, route->lane, rounded)
                              : NULL;
    if (LIKELY(block)) {
        block = block_split(arena, block, rounded);
        block_make_live(arena, block, size, &route->origin);
        *ptr = (void *)block->address;
    }
    lock_release(&arena->lock);
    return block ? 0 : allocate_slowly(ptr, size, handle, pool);
}

ALWAYS_INLINE int unpark(void **ptr, size_t size, gpu_stream handle, gpucache_pool *pool,
                         const struct route *route) {
    if (UNLIKELY(!route_is_valid(route)))
        return carve(ptr, size, handle, pool, route);
    struct arena *arena = route->arena;
    const uint64_t rounded = shape_round(&arena->shape, size);
    struct block **stack = lane_stack(route->lane, rounded), *block = *stack;
    if (UNLIKELY(!block || block->size != rounded))
        return carve(ptr, size, handle, pool, route);
    *ptr = (void *)block->address;
    block_unpark(arena, stack, block);
    block_count_in(arena, block, size, &route->origin);
    lock_release(&arena->lock);
    return 0;
}

ALWAYS_INLINE bool may_hit(const struct route *route, void **ptr, size_t size, gpu_stream handle) {
    return route->handle == handle && size - 1 < route->size_max && ptr;
}

/* For another stream than the last, one of several devices, or a lock that is taken. */
NOINLINE static int allocate_by_route(void **ptr, size_t size, gpu_stream handle,
                                      gpucache_pool *pool) {
    struct route *route = route_recall(pool, handle);
    if (!route || !may_hit(route, ptr, size, handle) || !route_enter(route))
        return allocate_slowly(ptr, size, handle, pool);
    route_prefer(route);
    return unpark(ptr, size, handle, pool, route);
}

int gpucache_malloc(void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.default_route;
    if (LIKELY(may_hit(route, ptr, size, stream) && route_try_enter(route)))
        return unpark(ptr, size, stream, NULL, route);
    return allocate_by_route(ptr, size, stream, NULL);
}

int gpucache_pool_alloc(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.pool_route;
    if (LIKELY(route->pool == pool && may_hit(route, ptr, size, stream) && route_is_valid(route) &&
               route_try_enter(route)))
        return unpark(ptr, size, stream, pool, route);
    return allocate_by_route(ptr, size, stream, pool ? pool : NO_POOL);
}
