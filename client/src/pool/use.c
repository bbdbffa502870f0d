#include "client/src/pool/use.h"

#include <errno.h>

#include "client/src/base/generation.h"
#include "client/src/base/state.h"
#include "client/src/gpu/failure.h"
#include "client/src/pool/context.h"
#include "client/src/stream/gate.h"
#include "common/cancel.h"

/* cudaStreamPerThread is a different stream in each thread and in each context. */
#define KEY_OF_THREAD(thread, context)                                                             \
    ((uint64_t)1 << 62 | (thread)->serial << 31 | (uint64_t)(context))

static struct origin origin_of(const struct tcache_entry *entry) {
    const struct stream *stream = entry->stream;
    return (struct origin){stream->handle, stream->key | (entry->is_lazy ? ORIGIN_WAS_LAZY : 0)};
}

static bool open_free_list(struct tcache_entry *entry, struct arena *arena) {
    struct timeline *timeline = entry->stream ? &entry->stream->timeline : NULL;
    if (timeline)
        entry->timeline = timeline;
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
        (entry->context >= 0 && !pool->sizing.same_stream))
        return;
    if (process_is_exiting() || (entry->is_lazy && !is_legacy && gate_has_capture()))
        return;
    /* That the stream lives must show that the memory does. */
    if (pool->memory->device >= 0 && (entry->context != pool->context ||
                                      (entry->is_lazy && entry->stream->context != pool->context)))
        return;
    struct arena *arena = pool_arena(pool, entry->home);
    if (!arena || (!entry_is_unknown(entry) && !open_free_list(entry, arena)))
        return;

    struct error ignored;
    /* On a default stream that is not attached, use_confirm() checks the whole context. */
    const bool must_check =
        entry->context >= 0 && !entry->orders_blocking && entry->handle != GPU_STREAM_PER_THREAD &&
        (pool->is_default || is_default_stream(entry->handle)) && gpu_device_count(&ignored) > 1;
    entry->arena = arena;
    entry->current_device = must_check ? gpu_context_device(entry->context) : -1;
    entry->is_plain = !must_check && !entry->needs_cuda;
    if (entry->is_plain && pool->sizing.rounding_is_plain &&
        pool->sizing.block_size == CUDA_ALIGNMENT)
        entry->size_max = pool->sizing.size_max;
}

struct stream *pool_fenced_as(const gpucache_pool *pool, struct stream *stream) {
    if (!stream || !pool || pool->options.fence != FENCE_CONTEXT)
        return stream;
    struct stream *twin = streams_wide_twin(stream);
    timeline_drop(&stream->timeline);
    return twin;
}

static struct stream *find_attached(gpu_stream handle) {
    struct stream *stream = streams_attached(handle);
    if (!stream || !gpu_context_has_ended(stream->context))
        return stream;
    timeline_drop(&stream->timeline);
    return NULL;
}

static int find_entry(struct tcache_entry **found, gpucache_pool *pool, gpu_stream handle,
                      gpu_context context, struct error *error) {
    if ((*found = tcache_find(pool, handle, context)))
        return 0;
    /* Read first: if anything below changes meanwhile, the entry is born stale. */
    const uint64_t generation = tcache_generation;
    struct thread *thread = thread_self();
    if (!thread)
        return out_of_host_memory(error);
    const bool is_legacy = context >= 0 && is_legacy_stream(handle);
    struct stream *stream = is_legacy      ? streams_legacy(context)
                            : context >= 0 ? find_attached(handle)
                                           : NULL;
    const bool is_lazy = stream || is_legacy;
    const unsigned home = stream ? stream->home : thread->home;
    if (is_lazy && !(stream = pool_fenced_as(pool, stream)))
        return out_of_host_memory(error);
    struct tcache_entry *entry = *found = tcache_add(thread, generation);
    entry->handle = handle;
    entry->pool = pool;
    entry->context = context;
    entry->stream = stream;
    entry->home = home;
    entry->is_lazy = is_lazy;
    entry->orders_blocking = is_legacy && !stream->is_wide && !streams_legacy_is_attached();
    entry->needs_cuda = entry_is_unknown(entry) || entry->orders_blocking;
    if (stream)
        entry->origin = origin_of(entry);
    if (context >= 0)
        reach_update(); /* which may outdate the entry, but not for this call */
    if (pool)
        open_for_hits(entry, pool);
    return 0;
}

/* A destroyed stream's handle may be given to the next one, but never its id. */
static int read_key(const struct tcache_entry *entry, uint64_t *key) {
    *key = KEY_OF_THREAD(tcache.thread, entry->context);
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
    entry->is_known_by_id = false;
    entry->stream = pool_fenced_as(entry->pool, streams_by_key(entry->handle, key, entry->context));
    if (!entry->stream) {
        tcache_forget_hits();
        return out_of_host_memory(error);
    }
    entry->origin = origin_of(entry);
    entry->closed_lists = LOOK_AGAIN;
    entry->is_known_by_id =
        !is_default_stream(entry->handle) && entry->stream->context == entry->context;
    return 0;
}

static int inspect(struct tcache_entry *entry, bool *is_capturing, struct error *error) {
    struct gpu_scope scope;
    gpu_enter(&scope, entry->context);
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
int use_fence_for_hit(const struct tcache_entry *entry, uint64_t *fence_number) {
    NO_CANCEL;
    struct stream *stream = entry->stream;
    if (entry->orders_blocking)
        return stream_record_legacy_for_hit(stream, fence_number);
    if (!stream->is_wide)
        return stream_record_for_hit(stream, fence_number);
    struct fence fence = NO_FENCE;
    const int status = stream_fence(stream, &fence);
    *fence_number = fence.number;
    return status;
}

/* A stream's id is never reused, so if that is the same, its context has not ended either. */
static bool is_same_stream(const struct tcache_entry *entry) {
    if (is_default_stream(entry->handle) && !gpu_context_is_current(entry->context))
        return false;
    if (entry->orders_blocking)
        return true;
    bool is_capturing;
    uint64_t key;
    if (entry->stream->context != entry->context ||
        gpu_stream_is_capturing(entry->handle, &is_capturing) != 0 || is_capturing ||
        read_key(entry, &key) != 0 || key != entry->stream->key)
        return false;
    gate_notice_no_capture(entry->handle);
    return true;
}

static bool confirm(const struct tcache_entry *entry, uint64_t *fence_number) {
    return is_same_stream(entry) && (!fence_number || use_fence_for_hit(entry, fence_number) == 0);
}

/* Nothing documents that these calls spare another stream's capture. So while one is known of, they
 * are made in a scope. */
bool use_confirm(const struct tcache_entry *entry, uint64_t *fence_number) {
    if (!gate_may_have_capture())
        return confirm(entry, fence_number);
    if (is_default_stream(entry->handle) && !gpu_context_is_current(entry->context))
        return false;
    struct gpu_scope scope;
    gpu_enter(&scope, entry->context);
    const bool is_confirmed = confirm(entry, fence_number);
    gpu_leave(&scope);
    return is_confirmed;
}

int use_resolve(struct use *use, gpucache_pool *pool, gpu_stream handle, gpu_context context,
                struct error *error) {
    *use = (struct use){.handle = handle ? handle : GPU_STREAM_LEGACY};
    int r = find_entry(&use->entry, pool, handle, context, error);
    if (r < 0)
        return r;
    struct tcache_entry *entry = use->entry;
    /* An attached stream may have joined a capture that was announced on another. */
    if (context >= 0 &&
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
    return status == GPU_NOT_READY ? streams_ownerless_fence(use->stream->context, false, fence)
                                   : status;
}

int use_resolve_current(struct use *use, gpu_stream handle, struct error *error) {
    if (!is_real_stream(handle))
        return error_set(error, -EINVAL,
                         "GPUCACHE_STREAM_ANY and GPUCACHE_STREAM_OF_ALLOC are not streams; pass a "
                         "cudaStream_t");
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    gpu_context context = context_of_call(handle);
    if (context < 0)
        context = gpu_find_context(-1);
    const int status = context >= 0 ? 0 : gpu_primary_context(gpu_current_device(), &context);
    return status ? cuda_failure(error, "the GPU cannot be used", status)
                  : use_resolve(use, NULL, handle, context, error);
}

bool origin_is_attached(gpucache_pool *pool, const struct origin *origin, gpu_context context) {
    struct tcache_entry *entry;
    struct error ignored;
    return find_entry(&entry, pool, origin->stream, context, &ignored) == 0 && entry->is_lazy &&
           entry->origin.key == origin->key;
}
