/* Allocating. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "client/src/api/call.h"
#include "client/src/api/hit.h"
#include "client/src/api/pools.h"
#include "client/src/diagnostics/checks.h"
#include "client/src/diagnostics/failure.h"
#include "client/src/diagnostics/observe.h"
#include "client/src/diagnostics/report.h"
#include "client/src/heap/hit.h"
#include "client/src/pool/graph.h"
#include "client/src/pool/miss.h"
#include "client/src/pool/sleep.h"
#include "client/src/pool/stats.h"
#include "client/src/runtime/reset.h"
#include "common/clock.h"

/* An allocation as the caller asks for it. */
struct alloc_args {
    uint64_t size, alignment;
    gpu_stream handle;
    const char *label;
    bool is_attached; /* to the pool's context, as far as is known; so CUDA need not be asked */
};

static int check_args(const gpucache_pool *pool, const struct alloc_args *args,
                      struct error *error) {
    const struct sizing *sizing = &pool->sizing;
    if (args->alignment > ALIGNMENT_MAX || (args->alignment & (args->alignment - 1)))
        return error_set(error, -EINVAL,
                         "the alignment cannot be %" PRIu64 "; use a power of two up to %s",
                         args->alignment, BYTES(ALIGNMENT_MAX));
    if (args->handle == GPUCACHE_STREAM_OF_ALLOC && pool->memory->kind != MEMORY_HOST)
        return error_set(error, -EINVAL, "GPUCACHE_STREAM_OF_ALLOC is for frees; name a stream");
    if (args->size <= sizing->size_max)
        return 0;
    return error_set(error, -E2BIG, "the limit is %s (%" PRIu64 " bytes); %s",
                     BYTES(sizing->size_max), sizing->size_max,
                     args->size > BYTES_MAX ? "the size may be negative, or have overflowed"
                     : sizing->size_max == pool->options.max_alloc
                         ? "raise max_alloc"
                         : "raise max_bin, or set above_max_bin=uncached");
}

/* Sets what the request may take at once. A default stream follows the current context, so with
 * another one current it could mean either context's, and says nothing about the block. */
static int choose_order(struct placement *placement, const struct use *use,
                        const struct alloc_args *args, uint64_t *graph, struct error *error) {
    gpu_stream handle = args->handle;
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
        (args->is_attached || !is_default_stream(handle) ||
         gpu_context_is_current(use->stream->context))) {
        placement->request.timeline = &use->stream->timeline;
        placement->waiter = use->stream;
    }
    return 0;
}

/* Moves a new block's address past its padding, fills it if asked, and gives it its extras. */
static int dress(const struct placement *placement, struct block_extras *extras, uint64_t front,
                 uint64_t alignment, struct error *error) {
    const struct block_ref ref = {placement->pool, placement->arena, placement->block};
    struct block *block = ref.block;
    extras->offset = align_up(block->address + front, alignment) - block->address;
    const int r = ref.pool->watchers & WATCH_CHECKS
                      ? checks_prepare(ref.pool, (void *)(block->address + extras->offset),
                                       block->requested, error)
                      : 0;
    lock_acquire(&ref.arena->lock);
    arena_claim(ref.arena, (void *)block->address);
    block->address += extras->offset;
    block_set_extras(block, extras);
    if (r == 0) /* else a fill may be under way, and the block is never reused */
        arena_relist(ref.arena, block);
    lock_release(&ref.arena->lock);
    return r;
}

static int place(struct placement *placement, const struct alloc_args *args, struct error *error) {
    gpucache_pool *pool = placement->pool;
    int r =
        pool->is_asleep ? pool_explain_asleep(error) : pool_bind_context(pool, args->handle, error);
    if (r < 0)
        return r;
    const gpu_context context = args->is_attached ? pool->context : pool_stream_context(pool);
    const bool is_any = context >= 0 && args->handle == GPUCACHE_STREAM_ANY;
    struct use use;
    uint64_t graph = 0;
    r = use_resolve(&use, pool, is_any ? NULL : args->handle, context, error);
    if (r < 0 || (r = choose_order(placement, &use, args, &graph, error)) < 0)
        return r;
    tcache_prefer(use.entry);

    const uint64_t alignment =
        max_u64(max_u64(args->alignment, pool->options.alignment), pool->sizing.alignment);
    const uint64_t guard = pool->options.guard ? GUARD_BYTES : 0;
    const uint64_t padding = alignment - pool->sizing.alignment + 2 * guard;
    placement->request.size = sizing_round(&pool->sizing, args->size + padding);
    placement->request.requested = args->size;
    placement->request.origin = is_any ? (struct origin){args->handle, 0} : use.origin;
    if (placement->request.size + pool->sizing.segment_padding > BYTES_MAX)
        return error_set(error, -E2BIG, "with its padding it is above %s", BYTES(BYTES_MAX));

    /* No hit frees a block that has them. */
    const bool needs_extras = graph || padding || args->label || (pool->watchers & WATCH_CHECKS) ||
                              placement->request.size > pool->sizing.cached_max;
    struct block_extras *extras = NULL;
    placement->home = use.entry->home;
    if (!(placement->arena = pool_arena(pool, placement->home)) ||
        (needs_extras && !(extras = extras_new(args->label))))
        return out_of_host_memory(error);
    r = pool_place(placement, error);
    if (is_shortage(r) && pool->options.poison) { /* even if another thread has just drained it */
        checks_drain(pool);
        r = pool_place(placement, error);
    }
    if (r < 0 || !extras) {
        extras_free(extras);
        return r;
    }
    extras->graph = graph;
    return dress(placement, extras, guard, alignment, error);
}

static void count_in(const struct placement *placement) {
    const struct arena *arena = placement->arena;
    if (placement->is_new)
        report_count_new(placement->pool, placement->request.size);
    if (atomic_load(&arena->mirror->live) > atomic_load(&arena->live_mark) ||
        atomic_load(&arena->mirror->requested) > atomic_load(&arena->requested_mark))
        stats_update_peaks(placement->pool);
}

static int allocate(gpucache_pool *pool, void **ptr, const struct alloc_args *args,
                    struct error *error) {
    const unsigned watchers = pool->watchers;
    const uint64_t started_ns = watchers & WATCH_TIMING ? clock_ns() : 0;
    struct placement placement = {.pool = pool};
    int r = check_args(pool, args, error);
    if (r == -EINVAL)
        return r;
    if (r == 0 && (r = place(&placement, args, error)) == 0) {
        assert(placement.block);
        *ptr = (void *)placement.block->address;
        count_in(&placement);
    }
    if (watchers & WATCH_TIMING)
        pool->allocate_ns += clock_ns() - started_ns;
    if (watchers) {
        char label[LABEL_BYTES_MAX + 1];
        snprintf(label, sizeof label, "%.*s", LABEL_BYTES_MAX, args->label ? args->label : "");
        const struct observation seen = {r ? GPUCACHE_FAILED : GPUCACHE_ALLOCATED,
                                         *ptr,
                                         args->size,
                                         placement.request.size,
                                         traced_stream(pool, args->handle),
                                         label,
                                         placement.is_new};
        observe_in_order(pool, &seen);
        observe_afterwards(pool, &seen);
    }
    if (r == -EIO)
        failure_keep_first(pool, error);
    return r < 0 ? failure_explain(pool, r, args->size, args->label, error) : 0;
}

/* The pool, if a hit could have gone there without asking CUDA about the context; else NULL. */
static gpucache_pool *pool_if_attached(const gpucache_pool *pool, gpu_stream handle) {
    const struct tcache_entry *entry = tcache_recall(tcache.last[route_of(pool)], pool, handle);
    return entry && entry->handle == handle && entry->is_lazy && !entry->orders_blocking &&
                   (entry->current_device < 0 || entry->current_device == gpu_current_device())
               ? entry->pool
               : NULL;
}

static int allocate_in_context(gpucache_pool *pool, void **ptr, struct alloc_args args,
                               struct error *error) {
    gpucache_pool *attached = pool_if_attached(pool, args.handle);
    if (attached) {
        const gpu_context context = attached->context;
        args.is_attached = true;
        const int r = allocate(attached, ptr, &args, error);
        if (r == 0 || !gpu_context_has_ended(context))
            return r;
        args.is_attached = false;
    }
    resets_notice_for(pool);
    const int r = pool ? 0 : pool_of_call(&pool, args.handle, error);
    return r < 0 || !pool ? r : allocate(pool, ptr, &args, error);
}

static int allocate_as_asked(const char *name, gpucache_pool *pool, void **ptr,
                             const struct alloc_args *args) {
    API_CALL_NAMED(call, name);
    if (!ptr)
        return api_null_argument(&call, "ptr");
    *ptr = NULL;
    int r = pool_check_given(pool, &call.error);
    if (r == 0 && args->size > 0)
        r = allocate_in_context(pool, ptr, *args, &call.error);
    return api_result(&call, r);
}

NOINLINE static int allocate_slowly(void **ptr, size_t size, gpu_stream handle,
                                    gpucache_pool *pool) {
    return allocate_as_asked(pool ? "gpucache_pool_alloc" : "gpucache_malloc", pool, ptr,
                             &(struct alloc_args){.size = size, .handle = handle});
}

int gpucache_pool_alloc_ex(gpucache_pool *pool, void **ptr, size_t size, gpucache_stream stream,
                           size_t alignment, const char *label) {
    const bool is_ordinary = !label && (alignment & (alignment - 1)) == 0 && tcache_knows(pool) &&
                             alignment <= pool->sizing.alignment;
    if (is_ordinary)
        return gpucache_pool_alloc(pool, ptr, size, stream);
    return allocate_as_asked(__func__, pool ? pool : NO_POOL, ptr,
                             &(struct alloc_args){size, alignment, stream, label, false});
}

/* ---- Hits. The steps hand the arena's lock on. ---- */

NOINLINE static int count_peak(gpucache_pool *pool) {
    stats_update_peaks(pool);
    return 0;
}

ALWAYS_INLINE int leave(const struct tcache_entry *entry, lock_hold hold, bool has_passed_mark) {
    lock_leave(hold);
    return UNLIKELY(has_passed_mark) ? count_peak(entry->pool) : 0;
}

/* From the fast bins of other sizes, a run or the shelf. */
NOINLINE static int take(void **ptr, size_t size, lock_hold hold, gpucache_pool *pool,
                         const struct tcache_entry *entry, uint64_t rounded) {
    struct arena *arena = entry->arena;
    const struct request request = {rounded, size, entry->origin,
                                    entry->stream ? &entry->stream->timeline : NULL};
    const struct block *block = arena_is_ready(arena) ? arena_take(arena, &request) : NULL;
    if (!block) {
        lock_leave(hold);
        return allocate_slowly(ptr, size, entry->handle, pool);
    }
    *ptr = (void *)block->address;
    return leave(entry, hold, arena_passes_mark(arena, arena->live, arena->requested));
}

NOINLINE static int carve(void **ptr, size_t size, lock_hold hold, gpucache_pool *pool,
                          const struct tcache_entry *entry, uint64_t rounded) {
    struct arena *arena = entry->arena;
    struct block *block =
        arena_is_ready(arena) ? arena_find(arena, entry->free_list, rounded) : NULL;
    if (UNLIKELY(!block))
        return take(ptr, size, hold, pool, entry, rounded);
    block = block_split(arena, block, rounded);
    *ptr = (void *)block->address;
    return leave(entry, hold, block_make_live(arena, block, size, &entry->origin));
}

ALWAYS_INLINE int pop(void **ptr, size_t size, lock_hold hold, gpucache_pool *pool,
                      const struct tcache_entry *entry, uint64_t rounded) {
    struct fast_bin *bin = free_list_bin(entry->free_list, rounded);
    struct block *block = bin->top;
    if (UNLIKELY(!block) || UNLIKELY(bin->size != rounded))
        return carve(ptr, size, hold, pool, entry, rounded);
    *ptr = (void *)block->address;
    return leave(entry, hold, fast_bin_pop(entry->arena, bin, block, size, &entry->origin));
}

ALWAYS_INLINE bool may_hit(void **ptr, size_t size, uint64_t size_max) {
    return LIKELY(size - 1 < size_max) && LIKELY(ptr);
}

/* For an unknown stream or another than the last, one of several devices, bins, or an arena that
 * the thread does not own. */
NOINLINE static int allocate_by_tcache(void **ptr, size_t size, gpu_stream handle,
                                       gpucache_pool *pool, struct tcache_entry *last) {
    struct tcache_entry *entry = tcache_recall(last, pool, handle);
    if (UNLIKELY(!entry || entry->handle != handle ||
                 !may_hit(ptr, size, entry->arena->sizing.size_max) || !entry_confirm(entry, NULL)))
        return allocate_slowly(ptr, size, handle, pool);
    tcache_take_pass(entry, pool);
    struct arena *arena = entry->arena;
    const uint64_t rounded = LIKELY(arena->sizing.rounding_is_plain)
                                 ? round_by_mask(size, arena->sizing.round_mask)
                                 : sizing_round(&arena->sizing, size);
    lock_hold hold = entry_enter(entry);
    if (UNLIKELY(!entry_is_valid(entry))) {
        lock_leave(hold);
        return allocate_slowly(ptr, size, handle, pool);
    }
    if (!entry_find_free_list(entry))
        entry->free_list = &arena->clean;
    return pop(ptr, size, hold, pool, entry, rounded);
}

HIT_ENTRY int gpucache_malloc(void **ptr, size_t size, gpucache_stream stream) {
    struct tcache_entry *entry = tcache.last[BY_DEFAULT];
    struct lock_user *user = tcache.user;
    if (LIKELY(may_hit(ptr, size, entry->size_max)) &&
        LIKELY(lock_enter_by_pass(user, BY_DEFAULT, stream)))
        return pop(ptr, size, &user->is_inside, NULL, entry,
                   round_by_mask(size, CUDA_ALIGNMENT - 1));
    return allocate_by_tcache(ptr, size, stream, NULL, entry);
}

HIT_ENTRY int gpucache_pool_alloc(gpucache_pool *pool, void **ptr, size_t size,
                                  gpucache_stream stream) {
    struct tcache_entry *entry = tcache.last[BY_POOL];
    struct lock_user *user = tcache.user;
    if (LIKELY(entry->pool == pool) && LIKELY(may_hit(ptr, size, entry->size_max)) &&
        LIKELY(lock_enter_by_pass(user, BY_POOL, stream)))
        return pop(ptr, size, &user->is_inside, pool, entry,
                   round_by_mask(size, CUDA_ALIGNMENT - 1));
    return allocate_by_tcache(ptr, size, stream, pool ? pool : NO_POOL, entry);
}
