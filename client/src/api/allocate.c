/* Allocating. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "client/src/api/call.h"
#include "client/src/api/hit.h"
#include "client/src/api/pools.h"
#include "client/src/diagnostics/damage.h"
#include "client/src/diagnostics/failure.h"
#include "client/src/diagnostics/observe.h"
#include "client/src/diagnostics/report.h"
#include "client/src/heap/hit.h"
#include "client/src/pool/census.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/miss.h"
#include "common/clock.h"

/* An allocation as the caller asks for it. */
struct wish {
    uint64_t size, alignment;
    gpu_stream handle;
    const char *label;
};

static int check_wish(const gpucache_pool *pool, const struct wish *wish, struct error *error) {
    const struct shape *shape = &pool->shape;
    if (wish->alignment > ALIGNMENT_MAX || (wish->alignment & (wish->alignment - 1)))
        return error_set(error, -EINVAL,
                         "the alignment cannot be %" PRIu64 "; use a power of two up to %s",
                         wish->alignment, BYTES(ALIGNMENT_MAX));
    if (wish->handle == GPUCACHE_STREAM_OF_ALLOC && pool->memory->kind != MEMORY_HOST)
        return error_set(error, -EINVAL, "GPUCACHE_STREAM_OF_ALLOC is for frees; name a stream");
    if (wish->size <= shape->size_max)
        return 0;
    return error_set(error, -E2BIG, "the limit is %s (%" PRIu64 " bytes); %s",
                     BYTES(shape->size_max), shape->size_max,
                     wish->size > BYTES_MAX ? "the size may be negative, or have overflowed"
                     : shape->size_max == pool->options.max_alloc ? "raise max_alloc"
                                                                  : "raise max_bin");
}

/* Sets what the request may take at once. A default stream follows the current device, so with
 * another one current it could mean either device's, and says nothing about the block. */
static int choose_order(struct placement *placement, const struct use *use, gpu_stream handle,
                        uint64_t *graph, struct error *error) {
    const bool reuses = pool_reuses_in_order(placement->pool);
    if (use->is_capturing) {
        struct track track = {0};
        const int r = graphs_find_track(use, &track, error);
        placement->request.timeline = reuses ? track.timeline : NULL;
        placement->is_capturing = true;
        *graph = track.graph;
        return r;
    }
    if (use->stream && reuses && handle != GPUCACHE_STREAM_ANY &&
        (!is_default_stream(handle) || gpu_current_device() == use->stream->device)) {
        placement->request.timeline = &use->stream->timeline;
        placement->waiter = use->stream;
    }
    return 0;
}

/* Moves a new block's address past its padding, fills it if asked, and gives it its note. */
static int dress(const struct placement *placement, struct note *note, uint64_t front,
                 uint64_t alignment, struct error *error) {
    const struct claim claim = {placement->pool, placement->arena, placement->block};
    struct block *block = claim.block;
    note->offset = align_up(block->address + front, alignment) - block->address;
    const int r = claim.pool->watchers & WATCH_DAMAGE
                      ? damage_prepare(claim.pool, (void *)(block->address + note->offset),
                                       block->requested, error)
                      : 0;
    lock_acquire(&claim.arena->lock);
    arena_claim(claim.arena, (void *)block->address);
    block->address += note->offset;
    block->note = note;
    if (r == 0) /* else a fill may be under way, and the block is never reused */
        arena_relist(claim.arena, block);
    lock_release(&claim.arena->lock);
    return r;
}

static int place(struct placement *placement, const struct wish *wish, struct error *error) {
    gpucache_pool *pool = placement->pool;
    const int device = memory_stream_device(pool->memory);
    const bool is_any = device >= 0 && wish->handle == GPUCACHE_STREAM_ANY;
    struct use use;
    uint64_t graph = 0;
    int r = use_resolve(&use, pool, is_any ? NULL : wish->handle, device, error);
    if (r < 0 || (r = choose_order(placement, &use, wish->handle, &graph, error)) < 0)
        return r;
    route_prefer(use.route);

    const uint64_t alignment =
        max_u64(max_u64(wish->alignment, pool->options.alignment), pool->shape.alignment);
    const uint64_t guard = pool->options.guard ? GUARD_BYTES : 0;
    const uint64_t padding = alignment - pool->shape.alignment + 2 * guard;
    placement->request.size = shape_round(&pool->shape, wish->size + padding);
    placement->request.requested = wish->size;
    placement->request.origin = is_any ? (struct origin){wish->handle, 0} : use.origin;
    if (placement->request.size + pool->shape.segment_padding > BYTES_MAX)
        return error_set(error, -E2BIG, "with its padding it is above %s", BYTES(BYTES_MAX));

    const bool needs_note = graph || padding || wish->label || (pool->watchers & WATCH_DAMAGE);
    struct note *note = NULL;
    placement->home = use.route->home;
    if (!(placement->arena = pool_arena(pool, placement->home)) ||
        (needs_note && !(note = note_new(wish->label))))
        return out_of_host_memory(error);
    r = pool_place(placement, error);
    if (is_shortage(r) && pool->options.poison) { /* even if another thread has just drained it */
        damage_drain(pool);
        r = pool_place(placement, error);
    }
    if (r < 0 || !note) {
        note_free(note);
        return r;
    }
    note->graph = graph;
    return dress(placement, note, guard, alignment, error);
}

static void count_in(const struct placement *placement) {
    const struct arena *arena = placement->arena;
    if (placement->is_new)
        report_count_new(placement->pool, placement->request.size);
    if (atomic_load(&arena->mirror->live) > atomic_load(&arena->live_mark) ||
        atomic_load(&arena->mirror->requested) > atomic_load(&arena->requested_mark))
        census_take(placement->pool);
}

static int allocate(gpucache_pool *pool, void **ptr, const struct wish *wish, struct error *error) {
    const unsigned watchers = pool->watchers;
    const uint64_t started_ns = watchers & WATCH_TIMING ? clock_ns() : 0;
    struct placement placement = {.pool = pool};
    int r = check_wish(pool, wish, error);
    if (r == -EINVAL)
        return r;
    if (r == 0 && (r = place(&placement, wish, error)) == 0) {
        assert(placement.block);
        *ptr = (void *)placement.block->address;
        count_in(&placement);
    }
    if (watchers & WATCH_TIMING)
        pool->allocate_ns += clock_ns() - started_ns;
    if (watchers) {
        char label[LABEL_BYTES_MAX + 1];
        snprintf(label, sizeof label, "%.*s", LABEL_BYTES_MAX, wish->label ? wish->label : "");
        const struct observation seen = {r ? GPUCACHE_FAILED : GPUCACHE_ALLOCATED,
                                         *ptr,
                                         wish->size,
                                         placement.request.size,
                                         traced_stream(pool, wish->handle),
                                         label,
                                         placement.is_new};
        observe_in_order(pool, &seen);
        observe_afterwards(pool, &seen);
    }
    if (r == -EIO)
        failure_keep_first(pool, error);
    return r < 0 ? failure_explain(pool, r, wish->size, wish->label, error) : 0;
}

static int allocate_as_wished(const char *name, gpucache_pool *pool, void **ptr,
                              const struct wish *wish) {
    API_CALL_NAMED(call, name);
    if (!ptr)
        return api_null_argument(&call, "ptr");
    *ptr = NULL;
    int r = pool_check_given(pool, &call.error);
    if (r == 0 && wish->size > 0 && !pool)
        r = pool_of_current_device(&pool, &call.error);
    if (r == 0 && wish->size > 0 && pool)
        r = allocate(pool, ptr, wish, &call.error);
    return api_result(&call, r);
}

NOINLINE static int allocate_slowly(void **ptr, size_t size, gpu_stream handle,
                                    gpucache_pool *pool) {
    return allocate_as_wished(pool ? "gpucache_pool_alloc" : "gpucache_malloc", pool, ptr,
                              &(struct wish){.size = size, .handle = handle});
}

int gpucache_pool_alloc_ex(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream,
                           size_t alignment, const char *label) {
    const bool is_ordinary = !label && (alignment & (alignment - 1)) == 0 && routes_know(pool) &&
                             alignment <= pool->shape.alignment;
    if (is_ordinary)
        return gpucache_pool_alloc(pool, ptr, size, stream);
    return allocate_as_wished(__func__, pool ? pool : NO_POOL, ptr,
                              &(struct wish){size, alignment, stream, label});
}

/* ---- Hits. The steps hand the arena's lock on, and keep their arguments' order. ---- */

NOINLINE static int count_peak(gpucache_pool *pool) {
    census_take(pool);
    return 0;
}

ALWAYS_INLINE int leave(const struct route *route, struct arena *arena) {
    if (UNLIKELY(arena_has_passed_mark(arena))) {
        lock_release(&arena->lock);
        return count_peak(route->pool);
    }
    lock_release(&arena->lock);
    return 0;
}

NOINLINE static int carve(void **ptr, size_t size, gpu_stream handle, gpucache_pool *pool,
                          const struct route *route, uint64_t rounded) {
    struct arena *arena = route->arena;
    struct block *block = route_is_valid(route) && arena_is_ready(arena)
                              ? arena_find(arena, route->lane, rounded)
                              : NULL;
    if (UNLIKELY(!block)) {
        lock_release(&arena->lock);
        return allocate_slowly(ptr, size, handle, pool);
    }
    block = block_split(arena, block, rounded);
    block_make_live(arena, block, size, &route->origin);
    *ptr = (void *)block->address;
    return leave(route, arena);
}

ALWAYS_INLINE int unpark(void **ptr, size_t size, gpu_stream handle, gpucache_pool *pool,
                         const struct route *route, struct arena *arena, uint64_t rounded) {
    if (UNLIKELY(!route_is_valid(route)))
        return carve(ptr, size, handle, pool, route, rounded);
    struct stack *stack = lane_stack(route->lane, rounded);
    struct block *block = stack->top;
    if (UNLIKELY(!block) || UNLIKELY(stack->size != rounded))
        return carve(ptr, size, handle, pool, route, rounded);
    *ptr = (void *)block->address;
    block_unpark(arena, stack, block);
    block_count_in(arena, block, size, &route->origin);
    return leave(route, arena);
}

ALWAYS_INLINE bool may_hit(const struct route *route, void **ptr, size_t size) {
    return LIKELY(size - 1 < route->size_max) && LIKELY(ptr);
}

/* For an unknown stream or another than the last, one of several devices, bins, or a lock that is
 * taken. */
NOINLINE static int allocate_by_route(void **ptr, size_t size, gpu_stream handle,
                                      gpucache_pool *pool) {
    struct route *route = route_recall(pool, handle);
    if (!route || route->handle != handle || !may_hit(route, ptr, size) ||
        (route_is_unknown(route) && !use_confirm(route, NULL)) || !route_enter(route))
        return allocate_slowly(ptr, size, handle, pool);
    if (route_is_unknown(route) && !(route->lane = route_find_lane(route)))
        route->lane = &route->arena->clean;
    route_prefer(route);
    return unpark(ptr, size, handle, pool, route, route->arena,
                  shape_round(&route->arena->shape, size));
}

int gpucache_malloc(void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.default_route;
    struct arena *arena = route->arena;
    if (LIKELY(route->plain_handle == stream) && LIKELY(may_hit(route, ptr, size)) &&
        LIKELY(lock_try(&arena->lock)))
        return unpark(ptr, size, stream, NULL, route, arena,
                      round_by_mask(size, route->round_mask));
    return allocate_by_route(ptr, size, stream, NULL);
}

int gpucache_pool_alloc(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream) {
    const struct route *route = thread_cache.pool_route;
    struct arena *arena = route->arena;
    if (LIKELY(route->pool == pool) && LIKELY(route->plain_handle == stream) &&
        LIKELY(may_hit(route, ptr, size)) && LIKELY(route_is_valid(route)) &&
        LIKELY(lock_try(&arena->lock)))
        return unpark(ptr, size, stream, pool, route, arena,
                      round_by_mask(size, route->round_mask));
    return allocate_by_route(ptr, size, stream, pool ? pool : NO_POOL);
}
