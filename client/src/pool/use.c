#include "client/src/pool/use.h"

#include <errno.h>

#include "client/src/base/cancel.h"
#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/pool.h"
#include "client/src/stream/gate.h"

/* cudaStreamPerThread is a different stream in each thread and on each device. */
#define KEY_OF_THREAD(thread, device)                                                              \
    ((uint64_t)1 << 62 | (thread)->serial << 8 | (uint64_t)(device))

static struct timeline still_timeline; /* for memory that has no fences */

static struct origin origin_of(const struct route *route) {
    const struct stream *stream = route->stream;
    return (struct origin){stream->handle, stream->key | (route->is_lazy ? ORIGIN_WAS_LAZY : 0)};
}

static bool open_lane(struct route *route, struct arena *arena) {
    struct timeline *timeline = route->stream ? &route->stream->timeline : NULL;
    route->timeline = timeline ? timeline : &still_timeline;
    lock_acquire(&arena->lock);
    route->lane = arena_open_lane(arena, timeline);
    if (route->lane)
        route->lane->permanent = true;
    lock_release(&arena->lock);
    return route->lane;
}

/* Lets hits take the route, unless the pool or a capture needs more of each call. */
static void open_for_hits(struct route *route, gpucache_pool *pool) {
    const bool is_legacy = route->is_lazy && route->stream->handle == GPU_STREAM_LEGACY;
    if (pool->watchers || pool->options.alignment > pool->shape.alignment ||
        (route->device >= 0 && !pool->shape.same_stream))
        return;
    if (process_is_exiting() || (route->is_lazy && !is_legacy && gate_has_capture()))
        return;
    struct arena *arena = pool_arena(pool, route->home);
    if (!arena || (!route_is_unknown(route) && !open_lane(route, arena)))
        return;

    struct error ignored;
    const bool must_check = route->device >= 0 &&
                            (pool->is_default || is_default_stream(route->handle)) &&
                            gpu_device_count(&ignored) > 1;
    route->arena = arena;
    route->current_device = must_check ? route->device : -1;
    route->round_mask = route->pool->shape.round_mask;
    route->size_max = pool->shape.size_max;
    if (must_check || route_is_unknown(route) || !pool->shape.rounding_is_plain)
        return;
    route->plain_handle = route->handle;
    if (!route->orders_blocking)
        route->plain_handle_of_free = route->handle;
}

struct stream *pool_fenced_as(const gpucache_pool *pool, struct stream *stream) {
    if (!stream || !pool || pool->options.fence != FENCE_CONTEXT)
        return stream;
    struct stream *twin = streams_wide_twin(stream);
    timeline_drop(&stream->timeline);
    return twin;
}

static int find_route(struct route **found, gpucache_pool *pool, gpu_stream handle, int device,
                      struct error *error) {
    if ((*found = route_find(pool, handle, device)))
        return 0;
    /* Read first: if anything below changes meanwhile, the route is born stale. */
    const uint64_t generation = route_generation;
    struct thread *thread = thread_self();
    if (!thread)
        return out_of_host_memory(error);
    const bool is_legacy = device >= 0 && is_legacy_stream(handle);
    if (device >= 0 && gpu_device_count(error) < 0)
        return -ENODEV;
    struct stream *stream = is_legacy     ? streams_legacy(device)
                            : device >= 0 ? streams_attached(handle)
                                          : NULL;
    const bool is_lazy = stream || is_legacy;
    const unsigned home = stream ? stream->home : thread->home;
    if (is_lazy && !(stream = pool_fenced_as(pool, stream)))
        return out_of_host_memory(error);
    struct route *route = *found = route_new(thread, generation);
    route->handle = handle;
    route->pool = pool;
    route->device = device;
    route->stream = stream;
    route->home = home;
    route->is_lazy = is_lazy;
    route->orders_blocking = is_legacy && !stream->is_wide && !streams_legacy_is_attached();
    if (stream)
        route->origin = origin_of(route);
    if (device >= 0)
        reach_update(); /* which may outdate the route, but not for this call */
    if (pool)
        open_for_hits(route, pool);
    return 0;
}

/* In a scope. A destroyed stream's handle may be given to the next one, but never its id. */
static int read_key(const struct route *route, uint64_t *key) {
    *key = KEY_OF_THREAD(thread_cache.thread, route->device);
    const int status =
        route->handle == GPU_STREAM_PER_THREAD ? 0 : gpu_stream_id(route->handle, key);
    ++*key; /* 0 is for an origin that is not known */
    return status;
}

static int identify(struct route *route, struct error *error) {
    uint64_t key;
    const int status = read_key(route, &key);
    if (status != 0)
        return cuda_failure(error, "the stream cannot be used", status);
    if (route->stream && route->stream->key == key)
        return 0;
    if (route->stream)
        timeline_drop(&route->stream->timeline);
    route->stream = pool_fenced_as(route->pool, streams_by_key(route->handle, key, route->device));
    if (!route->stream)
        return out_of_host_memory(error);
    route->origin = origin_of(route);
    return 0;
}

static int inspect(struct route *route, bool *is_capturing, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, route->device);
    const int status = gpu_stream_is_capturing(route->handle, is_capturing);
    int r = status ? cuda_failure(error, "the stream cannot be used", status) : 0;
    if (r == 0 && !*is_capturing && !route->is_lazy) {
        gate_notice_no_capture(route->handle);
        r = identify(route, error);
    }
    gpu_leave(&scope);
    return r;
}

/* Of a hit's CUDA calls, only these are made with a lock held. */
static int fence_uncancelled(const struct route *route, uint64_t *fence_number) {
    NO_CANCEL;
    struct stream *stream = route->stream;
    if (!route->orders_blocking && !stream->is_wide)
        return stream_record_in_scope(stream, fence_number);
    struct fence fence = NO_FENCE;
    const int status =
        stream->is_wide ? stream_fence(stream, &fence) : stream_record_legacy(stream, &fence);
    *fence_number = fence.number;
    return status;
}

bool use_confirm(const struct route *route, uint64_t *fence_number) {
    if (route->orders_blocking)
        return fence_uncancelled(route, fence_number) == 0;
    const struct stream *stream = route->stream;
    if (stream->device != route->device)
        return false;
    struct gpu_scope scope;
    bool is_capturing;
    uint64_t key;
    gpu_enter(&scope, route->device);
    bool is_same = gpu_stream_is_capturing(route->handle, &is_capturing) == 0 && !is_capturing &&
                   read_key(route, &key) == 0 && key == stream->key;
    if (is_same) {
        gate_notice_no_capture(route->handle);
        is_same = !fence_number || fence_uncancelled(route, fence_number) == 0;
    }
    gpu_leave(&scope);
    return is_same;
}

int use_resolve(struct use *use, gpucache_pool *pool, gpu_stream handle, int device,
                struct error *error) {
    *use = (struct use){.handle = handle ? handle : GPU_STREAM_LEGACY};
    int r = find_route(&use->route, pool, handle, device, error);
    if (r < 0)
        return r;
    struct route *route = use->route;
    /* An attached stream may have joined a capture that was announced on another. */
    if (device >= 0 &&
        (!route->is_lazy || (use->handle != GPU_STREAM_LEGACY && gate_has_capture())))
        r = inspect(route, &use->is_capturing, error);
    if (r < 0)
        return r;
    const bool is_known = route->is_lazy || !use->is_capturing;
    use->stream = is_known ? route->stream : NULL;
    use->origin = is_known ? route->origin : (struct origin){use->handle, 0};
    return 0;
}

int use_fence(const struct use *use, struct fence *fence) {
    if (!use->route->orders_blocking)
        return stream_fence(use->stream, fence);
    const int status = stream_record_legacy(use->stream, fence);
    /* Nothing orders the blocking streams now, so not even this stream may reuse the block. */
    return status == GPU_NOT_READY ? streams_ownerless_fence(use->stream->device, false, fence)
                                   : status;
}

int use_resolve_current(struct use *use, gpu_stream handle, struct error *error) {
    if (!is_real_stream(handle))
        return error_set(error, -EINVAL,
                         "GPUCACHE_STREAM_ANY and GPUCACHE_STREAM_OF_ALLOC are not streams; pass a "
                         "cudaStream_t");
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    const int device = gpu_current_device();
    if (device < 0 || device >= GPU_DEVICES_MAX)
        return error_set(error, -EIO, "CUDA cannot tell the current device");
    return use_resolve(use, NULL, handle, device, error);
}

bool origin_is_attached(gpucache_pool *pool, const struct origin *origin, int device) {
    struct route *route;
    struct error ignored;
    return find_route(&route, pool, origin->stream, device, &ignored) == 0 && route->is_lazy &&
           route->origin.key == origin->key;
}
