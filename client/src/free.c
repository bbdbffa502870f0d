/* Freeing: find the block, fence it, and put it back. */
#include <errno.h>

#include "client/src/graph.h"
#include "client/src/hit.h"
#include "client/src/process.h"

/* ---- Finding the block ---- */

static bool claim_in_arena(struct claim *claim, gpucache_pool *pool, struct arena *arena,
                           void *ptr) {
    lock_acquire(&arena->lock);
    *claim = (struct claim){pool, arena, arena_claim(arena, ptr)};
    lock_release(&arena->lock);
    return claim->block;
}

/* The likely arena comes first, so that threads do not take one another's locks. */
static bool claim_in_pool(struct claim *claim, gpucache_pool *pool, void *ptr, gpu_stream handle) {
    const struct route *route = route_find(pool, handle, pool->memory->device);
    const struct thread *thread = thread_cache.thread;
    struct arena *likely = pool->arenas[route && route->is_lazy ? route->stream->home
                                        : thread                ? thread->home
                                                                : 0];
    if (likely && claim_in_arena(claim, pool, likely, ptr))
        return true;
    POOL_FOR_EACH_ARENA (arena, pool)
        if (arena != likely && claim_in_arena(claim, pool, arena, ptr))
            return true;
    return false;
}

static bool claim_in_default_pools(struct claim *claim, void *ptr, gpu_stream handle) {
    for (int device = 0; device < GPU_DEVICES_MAX; device++) {
        gpucache_pool *pool = pool_of_device(device);
        if (pool && claim_in_pool(claim, pool, ptr, handle))
            return true;
    }
    return false;
}

static void unclaim(const struct claim *claim) {
    lock_acquire(&claim->arena->lock);
    arena_relist(claim->arena, claim->block);
    lock_release(&claim->arena->lock);
}

struct search {
    const void *ptr;
    const char *owner;
};

static bool look_for_owner(gpucache_pool *pool, void *context) {
    struct search *search = context;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        const struct block *block = *table_find(arena, (uintptr_t)search->ptr);
        if (block && block->note != BLOCK_PARKED)
            search->owner = pool->is_default
                                ? "gpucache_malloc(); free it with gpucache_free()"
                                : "another pool; free it with gpucache_pool_free() on that pool";
        lock_release(&arena->lock);
    }
    return !search->owner;
}

static int explain_bad_pointer(const void *ptr, struct error *error) {
    struct search search = {ptr, NULL};
    pools_visit(look_for_owner, &search);
    if (search.owner)
        return error_set(error, -EINVAL, "%p is from %s", ptr, search.owner);
    if (process_init(error) == 0 && source_has_address(ptr))
        return error_set(
            error, -EINVAL,
            "%p is not a live block: this is a double free, or it points inside a block", ptr);
    return error_set(error, -EINVAL,
                     "%p is not a live block: it is foreign to gpucache, or this is a double free",
                     ptr);
}

/* ---- Fencing it. Each returns -EAGAIN if only synchronizing the device will do. ---- */

static int free_synchronized(const struct claim *claim, struct error *error) {
    for (;;) {
        int r = device_synchronize(claim->pool->memory->device, error);
        if (r != -EBUSY)
            return r < 0 ? r : graphs_free(claim, NO_FENCE, error);
        if ((r = graphs_free_unfenced(claim, error)) != -EAGAIN)
            return r;
    }
}

/* A default stream follows the current device. With another one current, the caller may mean that
 * device's or the block's, so the block waits for both; but not for a device that is not in use,
 * where an event would create a context. */
static int add_current_default(const struct claim *claim, gpu_stream handle, struct fence *fence,
                               struct error *error) {
    const int current = gpu_current_device();
    if (current < 0 || current >= GPU_DEVICES_MAX || current == claim->pool->memory->device ||
        !streams_use_device(current))
        return 0;
    struct fence_set both = {0};
    struct fence other = NO_FENCE;
    struct use use;
    int r =
        fence_set_add(&both, *fence) ? use_resolve(&use, NULL, handle, current, error) : -EAGAIN;
    if (r == 0 && (use.is_capturing || stream_fence(use.stream, &other) != 0 ||
                   !fence_set_add(&both, other) ||
                   streams_join(&both, claim->pool->memory->device, fence) != 0))
        r = -EAGAIN;
    fence_set_clear(&both);
    return r;
}

static int free_on_stream(const struct claim *claim, gpu_stream handle, struct error *error) {
    const int device = claim->pool->memory->device;
    const bool of_alloc = handle == GPUCACHE_STREAM_OF_ALLOC;
    const struct origin origin = claim->block->origin;
    if (of_alloc && device >= 0) {
        handle = origin.stream;
        if ((origin.key & ORIGIN_WAS_LAZY) && !origin_is_attached(claim->pool, &origin, device))
            return -EAGAIN;
    }
    if (handle == GPUCACHE_STREAM_ANY && device >= 0)
        return -EAGAIN;

    struct use use;
    int r = use_resolve(&use, claim->pool, handle, device, error);
    if (r < 0)
        return r;
    route_prefer(use.route);
    if (use.is_capturing) {
        struct track track;
        r = graphs_find_track(&use, &track, error);
        return r < 0 ? r : graphs_free_in_capture(claim, &track, error);
    }
    if (!use.stream)
        return graphs_free(claim, NO_FENCE, error);
    /* The handle now names another stream, or another thread's. */
    if (of_alloc && origin.key && (origin.key & ~ORIGIN_WAS_LAZY) != use.stream->key)
        return -EAGAIN;

    struct fence fence;
    const int status = stream_fence(use.stream, &fence);
    if (status != 0)
        return cuda_failure(error, "the block cannot be fenced", status);
    if (!of_alloc && is_default_stream(handle))
        r = add_current_default(claim, handle, &fence, error);
    return r < 0 ? r : graphs_free(claim, fence, error);
}

static int free_claimed(const struct claim *claim, gpu_stream handle, struct error *error) {
    int r = free_on_stream(claim, handle, error);
    if (r == -EAGAIN)
        r = free_synchronized(claim, error);
    /* Nothing will ever show that the GPU is done with it, so it stays claimed for good. */
    if (r == -EIO)
        error_append(error, "; it is freed, but never reused");
    else if (r < 0)
        unclaim(claim);
    return r;
}

NOINLINE static int free_slowly(void *ptr, gpu_stream handle, gpucache_pool *pool) {
    if (!ptr || process_is_exiting())
        return 0;
    API_CALL_NAMED(call, pool ? "gpucache_pool_free" : "gpucache_free");
    int r = !pool || routes_know(pool) ? 0 : pool_check(pool == NO_POOL ? NULL : pool, &call.error);
    if (r < 0)
        return api_result(&call, r);
    struct claim claim;
    if (pool ? claim_in_pool(&claim, pool, ptr, handle)
             : claim_in_default_pools(&claim, ptr, handle))
        r = free_claimed(&claim, handle, &call.error);
    else if (!source_inherited(ptr))
        r = explain_bad_pointer(ptr, &call.error);
    return api_result(&call, r);
}

/* ---- Hits. The steps hand the arena's lock on. ---- */

NOINLINE static int shelve_and_leave(struct arena *arena) {
    arena_shelve(arena);
    lock_release(&arena->lock);
    return 0;
}

ALWAYS_INLINE int park_and_leave(struct arena *arena, struct block **stack, struct block *block,
                                 uint64_t fence_number) {
    block_park(arena, stack, block, fence_number);
    if (UNLIKELY(arena->live == 0))
        return shelve_and_leave(arena);
    lock_release(&arena->lock);
    return 0;
}

NOINLINE static int evict_and_park(const struct route *route, struct block **stack,
                                   struct block *block, uint64_t fence_number) {
    arena_flush_stack(route->arena, route->lane, stack);
    return park_and_leave(route->arena, stack, block, fence_number);
}

/* With `of_alloc`, only a block that was allocated on the route's stream is a hit. */
ALWAYS_INLINE int park(void *ptr, gpu_stream handle, gpucache_pool *pool, const struct route *route,
                       bool of_alloc) {
    struct arena *arena = route->arena;
    /* The epoch first: if the route is still valid after that, a detach has yet to record it. */
    const uint64_t fence_number = route->timeline->epoch;
    struct block *block = route_is_valid(route) ? *table_find(arena, (uintptr_t)ptr) : NULL;
    if (UNLIKELY(!block || block->note || (of_alloc && block->origin.key != route->origin.key))) {
        lock_release(&arena->lock);
        return free_slowly(ptr, handle, pool);
    }
    struct block **stack = lane_stack(route->lane, block->size);
    if (UNLIKELY(*stack && (*stack)->size != block->size))
        return evict_and_park(route, stack, block, fence_number);
    return park_and_leave(arena, stack, block, fence_number);
}

/* For another stream than the last, one of several devices, or a lock that is taken. */
NOINLINE static int free_by_route(void *ptr, gpu_stream handle, gpucache_pool *pool) {
    struct route *route = route_recall(pool, handle);
    if (!route || !route_enter(route))
        return free_slowly(ptr, handle, pool);
    route_prefer(route);
    return park(ptr, handle, pool, route, handle == GPUCACHE_STREAM_OF_ALLOC);
}

int gpucache_free(void *ptr, gpucache_stream stream) {
    const struct route *route = thread_cache.default_route;
    if (LIKELY(route->handle == stream && route_try_enter(route)))
        return park(ptr, stream, NULL, route, false);
    return free_by_route(ptr, stream, NULL);
}

int gpucache_pool_free(gpucache_pool *pool, void *ptr, gpucache_stream stream) {
    const struct route *route = thread_cache.pool_route;
    if (LIKELY(route->pool == pool && route->handle == stream && route_is_valid(route) &&
               route_try_enter(route)))
        return park(ptr, stream, pool, route, false);
    return free_by_route(ptr, stream, pool ? pool : NO_POOL);
}
