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

static struct origin origin_of(const struct tcache_entry *entry) {
    const struct stream *stream = entry->stream;
    return (struct origin){stream->handle, stream->key | (entry->is_lazy ? ORIGIN_WAS_LAZY : 0)};
}

static bool open_free_list(struct tcache_entry *entry, struct arena *arena) {
    struct timeline *timeline = entry->stream ? &entry->stream->timeline : NULL;
    entry->timeline = timeline ? timeline : &still_timeline;
    lock_acquire(&arena->lock);
    entry->free_list = arena_open_free_list(arena, timeline);
    if (entry->free_list)
        entry->free_list->permanent = true;
    lock_release(&arena->lock);
    return entry->free_list;
}

/* Lets hits take the entry, unless the pool or a capture needs more of each call. */
static void open_for_hits(struct tcache_entry *entry, gpucache_pool *pool) {
    const bool is_legacy = entry->is_lazy && entry->stream->handle == GPU_STREAM_LEGACY;
    if (pool->watchers || pool->options.alignment > pool->sizing.alignment ||
        (entry->device >= 0 && !pool->sizing.same_stream))
        return;
    if (process_is_exiting() || (entry->is_lazy && !is_legacy && gate_has_capture()))
        return;
    struct arena *arena = pool_arena(pool, entry->home);
    if (!arena || (!entry_is_unknown(entry) && !open_free_list(entry, arena)))
        return;

    struct error ignored;
    const bool must_check = entry->device >= 0 &&
                            (pool->is_default || is_default_stream(entry->handle)) &&
                            gpu_device_count(&ignored) > 1;
    entry->arena = arena;
    entry->current_device = must_check ? entry->device : -1;
    entry->round_mask = entry->pool->sizing.round_mask;
    entry->size_max = pool->sizing.size_max;
    if (must_check || entry_is_unknown(entry) || !pool->sizing.rounding_is_plain)
        return;
    entry->plain_handle = entry->handle;
    if (!entry->orders_blocking)
        entry->plain_handle_of_free = entry->handle;
}

struct stream *pool_fenced_as(const gpucache_pool *pool, struct stream *stream) {
    if (!stream || !pool || pool->options.fence != FENCE_CONTEXT)
        return stream;
    struct stream *twin = streams_wide_twin(stream);
    timeline_drop(&stream->timeline);
    return twin;
}

static int find_entry(struct tcache_entry **found, gpucache_pool *pool, gpu_stream handle,
                      int device, struct error *error) {
    if ((*found = tcache_find(pool, handle, device)))
        return 0;
    /* Read first: if anything below changes meanwhile, the entry is born stale. */
    const uint64_t generation = tcache_generation;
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
    struct tcache_entry *entry = *found = tcache_add(thread, generation);
    entry->handle = handle;
    entry->pool = pool;
    entry->device = device;
    entry->stream = stream;
    entry->home = home;
    entry->is_lazy = is_lazy;
    entry->orders_blocking = is_legacy && !stream->is_wide && !streams_legacy_is_attached();
    if (stream)
        entry->origin = origin_of(entry);
    if (device >= 0)
        reach_update(); /* which may outdate the entry, but not for this call */
    if (pool)
        open_for_hits(entry, pool);
    return 0;
}

/* In a scope. A destroyed stream's handle may be given to the next one, but never its id. */
static int read_key(const struct tcache_entry *entry, uint64_t *key) {
    *key = KEY_OF_THREAD(tcache.thread, entry->device);
    const int status =
        entry->handle == GPU_STREAM_PER_THREAD ? 0 : gpu_stream_id(entry->handle, key);
    ++*key; /* 0 is for an origin that is not known */
    return status;
}

static int identify(struct tcache_entry *entry, struct error *error) {
    uint64_t key;
    const int status = read_key(entry, &key);
    if (status != 0)
        return cuda_failure(error, "the stream cannot be used", status);
    if (entry->stream && entry->stream->key == key)
        return 0;
    if (entry->stream)
        timeline_drop(&entry->stream->timeline);
    entry->stream = pool_fenced_as(entry->pool, streams_by_key(entry->handle, key, entry->device));
    if (!entry->stream)
        return out_of_host_memory(error);
    entry->origin = origin_of(entry);
    return 0;
}

static int inspect(struct tcache_entry *entry, bool *is_capturing, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, entry->device);
    const int status = gpu_stream_is_capturing(entry->handle, is_capturing);
    int r = status ? cuda_failure(error, "the stream cannot be used", status) : 0;
    if (r == 0 && !*is_capturing && !entry->is_lazy) {
        gate_notice_no_capture(entry->handle);
        r = identify(entry, error);
    }
    gpu_leave(&scope);
    return r;
}

/* Of a hit's CUDA calls, only these are made with a lock held. */
static int fence_uncancelled(const struct tcache_entry *entry, uint64_t *fence_number) {
    NO_CANCEL;
    struct stream *stream = entry->stream;
    if (!entry->orders_blocking && !stream->is_wide)
        return stream_record_in_scope(stream, fence_number);
    struct fence fence = NO_FENCE;
    const int status =
        stream->is_wide ? stream_fence(stream, &fence) : stream_record_legacy(stream, &fence);
    *fence_number = fence.number;
    return status;
}

bool use_confirm(const struct tcache_entry *entry, uint64_t *fence_number) {
    if (entry->orders_blocking)
        return fence_uncancelled(entry, fence_number) == 0;
    const struct stream *stream = entry->stream;
    if (stream->device != entry->device)
        return false;
    struct gpu_scope scope;
    bool is_capturing;
    uint64_t key;
    gpu_enter(&scope, entry->device);
    bool is_same = gpu_stream_is_capturing(entry->handle, &is_capturing) == 0 && !is_capturing &&
                   read_key(entry, &key) == 0 && key == stream->key;
    if (is_same) {
        gate_notice_no_capture(entry->handle);
        is_same = !fence_number || fence_uncancelled(entry, fence_number) == 0;
    }
    gpu_leave(&scope);
    return is_same;
}

int use_resolve(struct use *use, gpucache_pool *pool, gpu_stream handle, int device,
                struct error *error) {
    *use = (struct use){.handle = handle ? handle : GPU_STREAM_LEGACY};
    int r = find_entry(&use->entry, pool, handle, device, error);
    if (r < 0)
        return r;
    struct tcache_entry *entry = use->entry;
    /* An attached stream may have joined a capture that was announced on another. */
    if (device >= 0 &&
        (!entry->is_lazy || (use->handle != GPU_STREAM_LEGACY && gate_has_capture())))
        r = inspect(entry, &use->is_capturing, error);
    if (r < 0)
        return r;
    const bool is_known = entry->is_lazy || !use->is_capturing;
    use->stream = is_known ? entry->stream : NULL;
    use->origin = is_known ? entry->origin : (struct origin){use->handle, 0};
    return 0;
}

int use_fence(const struct use *use, struct fence *fence) {
    if (!use->entry->orders_blocking)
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
    struct tcache_entry *entry;
    struct error ignored;
    return find_entry(&entry, pool, origin->stream, device, &ignored) == 0 && entry->is_lazy &&
           entry->origin.key == origin->key;
}
