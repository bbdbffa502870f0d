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
    if (handle == GPUCACHE_STREAM_OF_ALLOC)
        return error_set(error, -EINVAL, "GPUCACHE_STREAM_OF_ALLOC is for frees; name a stream");
    const int device = pool->memory->device;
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

NOINLINE static int allocate_slowly(const char *name, gpucache_pool *pool, bool is_default,
                                    void **ptr, size_t size, gpu_stream handle) {
    API_CALL_NAMED(call, name);
    if (!ptr)
        return api_null_argument(&call, "ptr");
    *ptr = NULL;
    int r = is_default || routes_know(pool) ? 0 : pool_check(pool, &call.error);
    if (r == 0 && size > 0 && is_default)
        r = pool_of_current_device(&pool, &call.error);
    if (r == 0 && size > 0)
        r = allocate(pool, ptr, size, handle, &call.error);
    return api_result(&call, r);
}

int gpucache_malloc(void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.default_route;
    if (LIKELY(route->handle == stream && hit_allocate(route, ptr, size)))
        return 0;
    return allocate_slowly(__func__, NULL, true, ptr, size, stream);
}

int gpucache_pool_alloc(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.pool_route;
    if (LIKELY(route->handle == stream && route->pool == pool && hit_allocate(route, ptr, size)))
        return 0;
    return allocate_slowly(__func__, pool, false, ptr, size, stream);
}
