/* Freeing: find the block, fence it, and put it back. */
#include <errno.h>
#include <stdio.h>

#include "client/src/api/call.h"
#include "client/src/api/hit.h"
#include "client/src/base/state.h"
#include "client/src/diagnostics/checks.h"
#include "client/src/diagnostics/failure.h"
#include "client/src/diagnostics/observe.h"
#include "client/src/gpu/failure.h"
#include "client/src/heap/hit.h"
#include "client/src/pool/deferred.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/lookup.h"
#include "client/src/runtime/process.h"
#include "client/src/runtime/reset.h"
#include "client/src/stream/gate.h"
#include "common/cancel.h"
#include "common/clock.h"

/* ---- Fencing it ---- */

/* A free as the caller asks for it. */
struct freeing {
    struct block_ref ref;
    gpu_stream handle;
    const gpu_event *events;
    size_t event_count;
    struct fence fence;    /* on the free's own stream */
    struct fence recorded; /* by a hit that then failed; its timeline is only compared */
    struct fence_set also; /* what else the block waits for */
};

/* The outcomes of a step, besides 0 and errors. */
enum { NEEDS_SYNCHRONIZE = 1, TAKEN_BY_GRAPH };

static int wait_also(struct freeing *freeing, struct fence fence, struct error *error) {
    return fence_set_add(&freeing->also, fence) ? 0 : out_of_host_memory(error);
}

static int add_recorded_uses(struct freeing *freeing, struct error *error) {
    const struct block_extras *extras = freeing->ref.block->extras;
    int r = 0;
    for (unsigned i = 0; extras && i < extras->uses.count && r == 0; i++) {
        const struct fence use = extras->uses.fences[i];
        r = wait_also(freeing,
                      use.number == FENCE_AT_FREE ? stream_fence_while_lazy(stream_of(use.timeline))
                                                  : use,
                      error);
    }
    return r;
}

/* A stream of ours waits for them now, so the caller may then do with them as it likes. */
static int add_events(struct freeing *freeing, struct error *error) {
    if (freeing->event_count == 0)
        return 0;
    if (gpu_device_count(error) < 0)
        return -ENODEV;
    process_watch_exit(true, false);
    struct fence fence;
    const int status = streams_join(&(struct fence_set){0}, freeing->events, freeing->event_count,
                                    pool_stream_context(freeing->ref.pool), &fence);
    return status ? cuda_failure(error, "the events cannot be waited for", status)
                  : wait_also(freeing, fence, error);
}

/* A default stream follows the current context. With one of another device current, the caller may
 * mean that one's or the block's, so the block waits for both. A thread with no context has device
 * 0's, if there is any. */
static int add_current_default(struct freeing *freeing, gpu_context fenced, struct error *error) {
    gpu_context current = gpu_current_context();
    if (current < 0 && gpu_current_device() == 0)
        current = gpu_find_context(0);
    if (current < 0 || current == fenced)
        return 0;
    struct use use;
    struct fence fence;
    const int r = use_resolve(&use, NULL, freeing->handle, current, error);
    if (r < 0)
        return r;
    return use.is_capturing || use_fence(&use, &fence) != 0 ? NEEDS_SYNCHRONIZE
                                                            : wait_also(freeing, fence, error);
}

static int free_in_capture(const struct freeing *freeing, const struct use *use,
                           struct error *error) {
    if (freeing->event_count > 0)
        return error_set(
            error, -EBUSY,
            "a free in a graph capture cannot wait for events; make the stream wait for them");
    struct track track;
    int r = graphs_find_track(use, &track, error);
    if (r == 0)
        r = graphs_free_in_capture(&freeing->ref, &freeing->also, &track, error);
    return r < 0 ? r : TAKEN_BY_GRAPH;
}

/* For a block that any stream may still use. A capture may be among them, which no fence covers. */
static int fence_all_streams(struct freeing *freeing, gpu_context context) {
    return freeing->ref.pool->options.fence == FENCE_CONTEXT && !gate_has_capture() &&
                   streams_ownerless_fence(context, true, &freeing->fence) == 0
               ? 0
               : NEEDS_SYNCHRONIZE;
}

static int fence_on_stream(struct freeing *freeing, struct error *error) {
    gpucache_pool *pool = freeing->ref.pool;
    const struct origin origin = freeing->ref.block->origin;
    const bool of_alloc =
        freeing->handle == GPUCACHE_STREAM_OF_ALLOC && pool->memory->kind != MEMORY_HOST;
    gpu_stream handle = of_alloc ? origin.stream : freeing->handle;
    const gpu_context context = pool_stream_context(pool);
    if (context >= 0 &&
        (handle == GPUCACHE_STREAM_ANY || (of_alloc && (origin.key & ORIGIN_WAS_LAZY) &&
                                           !origin_is_attached(pool, &origin, context))))
        return fence_all_streams(freeing, context);

    struct use use;
    const int r = use_resolve(&use, pool, handle, context, error);
    if (r < 0)
        return r;
    tcache_prefer(use.entry);
    if (use.is_capturing)
        return free_in_capture(freeing, &use, error);
    if (!use.stream)
        return 0;
    /* The handle now names another stream, or another thread's. */
    if (of_alloc && origin.key && (origin.key & ~ORIGIN_WAS_LAZY) != use.stream->key)
        return fence_all_streams(freeing, context);
    freeing->fence = freeing->recorded;
    const int status =
        freeing->fence.timeline == &use.stream->timeline ? 0 : use_fence(&use, &freeing->fence);
    if (status != 0)
        return cuda_failure(error, "the block cannot be fenced", status);
    return !of_alloc && !use.stream->is_wide && is_default_stream(handle)
               ? add_current_default(freeing, context, error)
               : 0;
}

/* Makes one fence of all. Returns -EBUSY if a capture prevents that. */
static int join_fences(struct freeing *freeing, bool must_synchronize, struct error *error) {
    int r = must_synchronize ? memory_synchronize(freeing->ref.pool->memory, error) : 0;
    if (r == 0 && freeing->also.count == 0)
        return 0;
    if (!fence_set_add(&freeing->also, freeing->fence))
        return out_of_host_memory(error);
    if (r < 0)
        return r;
    const int status =
        streams_join(&freeing->also, NULL, 0, stream_of(freeing->also.fences[0].timeline)->context,
                     &freeing->fence);
    if (status == GPU_NOT_READY)
        return error_set(
            error, -EBUSY,
            "an attached stream that uses the block is capturing a graph; free it afterwards");
    return status ? cuda_failure(error, "the block cannot be fenced", status) : 0;
}

/* Whether `guard` or `poison` applies to this free. */
static bool can_be_checked(const struct block_ref *ref, struct fence fence) {
    const struct block_extras *extras = ref->block->extras;
    if (!(ref->pool->watchers & WATCH_CHECKS) || (extras->graph && graphs_has(extras->graph)))
        return false;
    /* A check waits for the fence, which during a capture nobody else could record. */
    return fence_is_complete(fence) || fence.number < fence.timeline->epoch || !gate_has_capture();
}

static bool should_defer(const struct freeing *freeing) {
    const struct block_extras *extras = freeing->ref.block->extras;
    return freeing->also.count > 0 && freeing->fence.timeline &&
           stream_of(freeing->fence.timeline)->is_wide && !(extras && extras->graph) &&
           !(freeing->ref.pool->watchers & WATCH_CHECKS);
}

static int fence_and_put(struct freeing *freeing, struct error *error) {
    const struct block_ref *ref = &freeing->ref;
    int r = add_recorded_uses(freeing, error);
    if (r == 0)
        r = fence_on_stream(freeing, error);
    if (r < 0 || r == TAKEN_BY_GRAPH)
        return r < 0 ? r : 0;
    const bool must_synchronize = r == NEEDS_SYNCHRONIZE;
    if ((r = add_events(freeing, error)) < 0)
        return r;
    if (should_defer(freeing))
        return deferred_add(ref, freeing->fence, &freeing->also) ? 0 : out_of_host_memory(error);
    if ((r = join_fences(freeing, must_synchronize, error)) == -EBUSY) {
        if ((r = graphs_free_unfenced(ref, &freeing->also, error)) != -EAGAIN)
            return r;
        r = join_fences(freeing, must_synchronize, error); /* the capture has just ended */
    }
    if (r < 0)
        return r;
    return can_be_checked(ref, freeing->fence) ? checks_free(ref, freeing->fence, error)
                                               : graphs_free(ref, freeing->fence, error);
}

static int free_claimed(struct freeing *freeing, struct error *error) {
    const int r = fence_and_put(freeing, error);
    fence_set_clear(&freeing->also);
    /* Nothing will ever show that the GPU is done with it, so it stays claimed for good. */
    if (r == -EIO) {
        failure_keep_first(freeing->ref.pool, error);
        error_append(error, "; it is freed, but never reused");
    } else if (r < 0 && r != -EFAULT) {
        unclaim(&freeing->ref);
    }
    return r;
}

static int free_watched(struct freeing *freeing, struct error *error) {
    gpucache_pool *pool = freeing->ref.pool;
    const struct block *block = freeing->ref.block;
    char label[LABEL_BYTES_MAX + 1];
    snprintf(label, sizeof label, "%s", block_label(block));
    struct observation seen = {.action = GPUCACHE_FREED,
                               .ptr = (void *)block->address,
                               .requested = block->requested,
                               .size = block->size,
                               .label = label,
                               .stream =
                                   traced_stream(pool, freeing->handle == GPUCACHE_STREAM_OF_ALLOC
                                                           ? block->origin.stream
                                                           : freeing->handle)};
    observe_in_order(pool, &seen);
    const uint64_t started_ns = pool->watchers & WATCH_TIMING ? clock_ns() : 0;
    const int r = free_claimed(freeing, error);
    if (started_ns)
        pool->free_ns += clock_ns() - started_ns;
    if (r == 0 || r == -EIO || r == -EFAULT) {
        observe_afterwards(pool, &seen);
    } else { /* it is live again */
        seen.action = GPUCACHE_ALLOCATED;
        observe_in_order(pool, &seen);
    }
    return r;
}

static int free_as_asked(const char *name, gpucache_pool *pool, void *ptr,
                         struct freeing *freeing) {
    if (!ptr || process_is_exiting())
        return 0;
    API_CALL_NAMED(call, name);
    int r = pool_check_given(pool, &call.error);
    if (r < 0)
        return api_result(&call, r);
    resets_notice_for(pool);
    struct block_ref *ref = &freeing->ref;
    if (pool ? claim_in_pool(ref, pool, ptr, freeing->handle)
             : claim_in_default_pools(ref, ptr, freeing->handle))
        r = ref->pool->watchers ? free_watched(freeing, &call.error)
                                : free_claimed(freeing, &call.error);
    else if (!mappings_inherited(ptr) && !resets_take_lost_block(ptr))
        r = explain_bad_pointer(ptr, &call.error);
    return api_result(&call, r);
}

NOINLINE static int free_slowly(void *ptr, gpu_stream handle, gpucache_pool *pool) {
    return free_as_asked(pool ? "gpucache_pool_free" : "gpucache_free", pool, ptr,
                         &(struct freeing){.handle = handle});
}

int gpucache_pool_free_after(gpucache_pool *pool, void *ptr, gpucache_stream stream,
                             const gpucache_event *events, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!events || !events[i]) {
            API_CALL(call);
            return api_null_argument(&call, events ? "events[i]" : "events");
        }
    }
    return free_as_asked(
        __func__, pool ? pool : NO_POOL, ptr,
        &(struct freeing){.handle = stream, .events = events, .event_count = count});
}

/* ---- Hits. The steps hand the arena's lock on. ---- */

NOINLINE static int tidy_and_leave(const struct tcache_entry *entry, lock_hold hold,
                                   const struct segment *segment) {
    struct arena *arena = entry->arena;
    if (arena->live == 0)
        arena_shelve(arena);
    const bool may_exceed = arena_may_exceed_limit(arena);
    lock_leave(hold);
    if (may_exceed) {
        NO_CANCEL;
        pool_shed(entry->pool, arena, segment);
    }
    return 0;
}

ALWAYS_INLINE int leave(const struct tcache_entry *entry, struct arena *arena, lock_hold hold,
                        bool is_idle, const struct segment *segment) {
    if (is_idle && UNLIKELY(arena->live == 0 || arena_may_exceed_limit(arena)))
        return tidy_and_leave(entry, hold, segment);
    lock_leave(hold);
    return 0;
}

/* For a block that has no open fast bin. Only a free by a pass brings one with extras. */
NOINLINE static int offer_and_leave(const struct tcache_entry *entry, gpucache_pool *pool,
                                    struct block *block, uint64_t fence_number, lock_hold hold) {
    if (UNLIKELY(block->extras)) {
        void *ptr = (void *)block->address;
        lock_leave(hold);
        return free_slowly(ptr, entry->handle, pool);
    }
    struct arena *arena = entry->arena;
    const struct segment *segment = block->segment;
    return leave(entry, arena, hold, arena_offer(arena, entry->free_list, block, fence_number),
                 segment);
}

/* The live block at `ptr`, or NULL. It is often the newest, and that guess lets the processor run
 * ahead of the table. */
ALWAYS_INLINE struct block *find_live(const struct arena *arena, void *ptr) {
    struct block *block = arena->newest;
    if (UNLIKELY(block->address != (uintptr_t)ptr))
        block = table_get(arena, (uintptr_t)ptr);
    return LIKELY(block) && LIKELY(!block_is_binned(block)) ? block : NULL;
}

/* The same if a hit can free it. */
ALWAYS_INLINE struct block *find_hit(const struct tcache_entry *entry, void *ptr) {
    struct block *block = LIKELY(entry_is_valid(entry)) ? find_live(entry->arena, ptr) : NULL;
    return LIKELY(block) && LIKELY(!block->extras) ? block : NULL;
}

ALWAYS_INLINE int push(const struct tcache_entry *entry, gpucache_pool *pool, struct block *block,
                       uint64_t fence_number, lock_hold hold) {
    struct arena *arena = entry->arena;
    struct fast_bin *bin = free_list_bin_at(entry->free_list, block->bin_offset);
    if (UNLIKELY(bin->size != block->size))
        return offer_and_leave(entry, pool, block, fence_number, hold);
    const bool is_idle = fast_bin_push(arena, bin, block, fence_number);
    return leave(entry, arena, hold, is_idle, block->segment);
}

/* The fence of a free on a lazy stream. It is read first: if the entry is still valid after that, a
 * detach has yet to record it. */
ALWAYS_INLINE uint64_t lazy_fence_number(const struct tcache_entry *entry) {
    return entry->timeline->epoch;
}

/* Only then is the entry's stream the one that the caller means, and sure to exist. */
NOINLINE static bool is_of_entry(const struct tcache_entry *entry, void *ptr) {
    lock_hold hold = entry_enter(entry);
    const struct block *block = find_hit(entry, ptr);
    const bool is_of = block && block->origin.key == entry->origin.key;
    lock_leave(hold);
    return is_of;
}

NOINLINE static int free_behind(void *ptr, gpu_stream handle, gpucache_pool *pool,
                                struct fence fence) {
    return free_as_asked(pool ? "gpucache_pool_free" : "gpucache_free", pool, ptr,
                         &(struct freeing){.handle = handle, .recorded = fence});
}

/* For an unknown stream or another than the last, one of several devices, or an arena that the
 * thread does not own. The lock is not held across CUDA calls. */
NOINLINE static int free_by_tcache(void *ptr, gpu_stream handle, gpucache_pool *pool,
                                   struct tcache_entry *last) {
    struct tcache_entry *entry = ptr ? tcache_recall(last, pool, handle) : NULL;
    uint64_t fence_number = 0;
    if (UNLIKELY(!entry || (handle == GPUCACHE_STREAM_OF_ALLOC && !is_of_entry(entry, ptr)) ||
                 !entry_confirm(entry, &fence_number)))
        return free_slowly(ptr, handle, pool);
    tcache_take_pass(entry, pool);
    lock_hold hold = entry_enter(entry);
    if (!entry->needs_cuda)
        fence_number = lazy_fence_number(entry);
    struct block *block = find_hit(entry, ptr);
    if (LIKELY(block && entry_find_free_list(entry)))
        return push(entry, pool, block, fence_number, hold);
    lock_leave(hold);
    return entry->needs_cuda ? free_behind(ptr, handle, pool,
                                           (struct fence){&entry->stream->timeline, fence_number})
                             : free_slowly(ptr, handle, pool);
}

ALWAYS_INLINE int free_by_pass(void *ptr, gpucache_pool *pool, const struct tcache_entry *entry,
                               lock_hold hold, uint64_t fence_number) {
    struct block *block = find_live(entry->arena, ptr);
    if (LIKELY(block))
        return push(entry, pool, block, fence_number, hold);
    lock_leave(hold);
    return free_slowly(ptr, entry->handle, pool);
}

HIT_ENTRY int gpucache_free(void *ptr, gpucache_stream stream) {
    struct tcache_entry *entry = tcache.last[BY_DEFAULT];
    struct lock_user *user = tcache.user;
    const uint64_t fence_number = lazy_fence_number(entry);
    if (LIKELY(lock_enter_by_pass(user, BY_DEFAULT, stream)))
        return free_by_pass(ptr, NULL, entry, &user->is_inside, fence_number);
    return free_by_tcache(ptr, stream, NULL, entry);
}

HIT_ENTRY int gpucache_pool_free(gpucache_pool *pool, void *ptr, gpucache_stream stream) {
    struct tcache_entry *entry = tcache.last[BY_POOL];
    struct lock_user *user = tcache.user;
    const uint64_t fence_number = lazy_fence_number(entry);
    if (LIKELY(entry->pool == pool) && LIKELY(lock_enter_by_pass(user, BY_POOL, stream)))
        return free_by_pass(ptr, pool, entry, &user->is_inside, fence_number);
    return free_by_tcache(ptr, stream, pool ? pool : NO_POOL, entry);
}
