#include "client/src/pool/miss.h"

#include <errno.h>

#include "client/src/pool/deferred.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/thrash.h"
#include "client/src/pool/usage.h"
#include "client/src/source/giveback.h"
#include "client/src/source/obtain.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"
#include "common/clock.h"

enum {
    AWAIT_SLICE_MS = 20, /* before looking again at what else could be done */
    RETRY_US = 200,      /* for a range of our own that could not be had */
    IDLE_CANDIDATES_MAX = 64,
};

static const struct fence_set no_fences;

static bool found(struct placement *placement, struct arena *arena, struct block *block) {
    if (block) {
        placement->arena = arena;
        placement->block = block;
    }
    return block;
}

static bool take(struct placement *placement, struct arena *arena) {
    lock_acquire(&arena->lock);
    struct block *block = arena_prepare(arena) ? arena_take(arena, &placement->request) : NULL;
    lock_release(&arena->lock);
    return found(placement, arena, block);
}

static bool take_run(struct placement *placement, struct arena *arena,
                     const struct fence_set *awaited, bool last_resort) {
    struct run_search search = {
        .request = &placement->request, .awaited = awaited, .last_resort = last_resort};
    lock_acquire(&arena->lock);
    struct block *block = arena_prepare(arena) ? arena_find_run(arena, &search) : NULL;
    if (block)
        block = arena_take_run(arena, block, &placement->request);
    lock_release(&arena->lock);
    return found(placement, arena, block);
}

/* ---- Other arenas ---- */

/* What was freed on the asker's stream into another arena is reusable at once. */
static bool take_own_from(struct placement *placement, struct arena *other) {
    lock_acquire(&other->lock);
    const struct free_list *free_list =
        placement->request.timeline ? arena_find_free_list(other, placement->request.timeline)
                                    : NULL;
    const bool has_own = free_list && !free_list_is_empty(free_list);
    lock_release(&other->lock);
    return has_own && take(placement, other);
}

/* The smallest idle segment that serves and is settled. Adds what the others wait for. */
static struct segment *find_idle(struct arena *arena, uint64_t size, struct fence_set *unsettled) {
    struct segment *best = NULL;
    unsigned candidates = 0;
    if (arena->idle_bytes < size)
        return NULL;
    arena_flush(arena);
    LIST_FOR_EACH (struct segment, segment, &arena->idle, idle_link) {
        if (!segment_serves(arena, segment, size))
            continue;
        if (!segment_is_settled(segment))
            segment_collect_fences(segment, unsettled);
        else if (!best || segment->size < best->size)
            best = segment;
        if (++candidates == IDLE_CANDIDATES_MAX)
            break;
    }
    return best;
}

/* Only whole segments move. Blocks borrowed from a busy one would tie two threads to one lock. */
static bool adopt_from(struct placement *placement, struct arena *other) {
    struct mapping *mapping = NULL;
    bool look = true;
    for (int round = 0; round < 2 && look; round++) {
        struct fence_set unsettled = {0};
        lock_acquire(&other->lock);
        struct segment *segment = find_idle(other, placement->request.size, &unsettled);
        mapping = segment ? arena_remove_segment(other, segment) : NULL;
        lock_release(&other->lock);
        look = !mapping && unsettled.count > 0;
        if (look && round == 0)
            fences_poll(&unsettled);
        fence_set_clear(&unsettled);
    }
    return mapping && placement_take_segment(placement, mapping);
}

static bool take_at_once(struct placement *placement) {
    struct arena *own = placement->arena;
    arena_refresh(own, placement->request.timeline);
    if (take(placement, own) || take_run(placement, own, &no_fences, false))
        return true;
    POOL_FOR_EACH_SERVING_ARENA(other, placement->pool)
    if (other != own && (take_own_from(placement, other) || adopt_from(placement, other)))
        return true;
    return false;
}

/* A range that the placement rules forbid, if a thrashing pool can afford what the block pins. */
static bool take_oversized(struct placement *placement) {
    const struct request *request = &placement->request;
    struct arena *arena = placement->arena;
    if (arena->sizing.splitting != SPLIT_BY_RATIO || request->size < arena->sizing.small_below)
        return false;
    const uint64_t allowance = thrash_allowance(placement->pool);
    if (allowance == 0)
        return false;
    struct run_search search = {.request = request, .awaited = &no_fences, .last_resort = true};
    lock_acquire(&arena->lock);
    struct block *block = arena_prepare(arena) ? arena_find_run(arena, &search) : NULL;
    const bool is_affordable =
        block && (block->segment->active > 0 || block->segment->size - request->size <= allowance);
    block = is_affordable ? arena_take_run(arena, block, request) : NULL;
    lock_release(&arena->lock);
    return found(placement, arena, block);
}

/* ---- Waiting for our own streams ---- */

/* A free range that would serve, and what must be waited for first. */
struct candidate {
    struct arena *arena; /* or NULL */
    struct fence_set fences;
    uint64_t fenced_bytes; /* in all that was seen */
    bool last_resort, only_recorded;
};

static void look_in(const struct placement *placement, struct arena *arena,
                    struct candidate *candidate) {
    struct run_search search = {.request = &placement->request,
                                .last_resort = candidate->last_resort,
                                .only_recorded = candidate->only_recorded};
    lock_acquire(&arena->lock);
    const struct block *run = arena_find_run(arena, &search);
    if (run && !candidate->arena &&
        run_collect_fences(run, &placement->request, &candidate->fences))
        candidate->arena = arena;
    lock_release(&arena->lock);
    candidate->fenced_bytes += search.fenced_bytes;
}

static void find_candidate(const struct placement *placement, struct candidate *candidate) {
    look_in(placement, placement->arena, candidate);
    POOL_FOR_EACH_SERVING_ARENA(other, placement->pool)
    if (other != placement->arena)
        look_in(placement, other, candidate);
}

/* A fence that has no event waits for a capture to end, which may be this thread's own. */
static bool await(struct placement *placement, const struct fence_set *fences) {
    const uint64_t capture_deadline_ms = clock_ms() + KERNEL_WAIT_MS;
    struct error ignored;
    while (!fences_await(fences, clock_ms() + AWAIT_SLICE_MS))
        if (fences_have_failed(fences) || deadline_poll(&placement->deadline, &ignored) < 0 ||
            (clock_ms() >= capture_deadline_ms && !fences_are_recorded(fences)))
            return false;
    return true;
}

/* A wait on the legacy stream would spoil a blocking stream's capture, so then the CPU waits. */
static bool wait_for(struct placement *placement, const struct fence_set *fences) {
    const struct stream *waiter = placement->waiter;
    const bool is_gated = waiter && waiter->handle == GPU_STREAM_LEGACY;
    if (!waiter || (is_gated && !gate_enter(GATE_RECORD)))
        return await(placement, fences);
    const int status = fences_order_before(fences, waiter->handle, waiter->context);
    if (is_gated)
        gate_leave();
    return status == 0;
}

static bool take_candidate(struct placement *placement, const struct candidate *candidate) {
    if (!candidate->arena)
        return false;
    const bool is_ordered =
        fences_poll(&candidate->fences) || wait_for(placement, &candidate->fences);
    return is_ordered &&
           take_run(placement, candidate->arena, &candidate->fences, candidate->last_resort);
}

/* Sets *may_come if a range would serve, but another thread took it first, or its fence cannot be
 * recorded until a capture ends. */
static bool try_anything(struct placement *placement, bool *may_come) {
    POOL_FOR_EACH_SERVING_ARENA(arena, placement->pool) {
        arena_refresh(arena, placement->request.timeline);
        if (take_run(placement, arena, &no_fences, true))
            return true;
    }
    struct candidate candidate = {.last_resort = true, .only_recorded = gate_has_capture()};
    find_candidate(placement, &candidate);
    const bool is_taken = take_candidate(placement, &candidate);
    if (!candidate.arena && candidate.only_recorded && !placement->is_capturing) {
        candidate.only_recorded = false;
        find_candidate(placement, &candidate);
    }
    *may_come = candidate.arena && !fences_have_failed(&candidate.fences);
    fence_set_clear(&candidate.fences);
    return is_taken;
}

static bool take_anything(struct placement *placement) {
    const uint64_t deadline_ms = clock_ms() + KERNEL_WAIT_MS;
    for (bool may_come; !try_anything(placement, &may_come); sleep_us(RETRY_US))
        if (!may_come || placement->deadline.is_interrupted ||
            (clock_ms() >= deadline_ms && !gate_allows(GATE_CLOSE)))
            return false;
    return true;
}

/* ---- New memory ---- */

static bool is_far_ahead(const struct placement *placement, const struct candidate *candidate) {
    return candidate->fenced_bytes > placement->pool->options.max_fenced_bytes &&
           !fences_poll(&candidate->fences);
}

/* A reclaim would take the very range that we could wait for. So the daemon is to ask only others,
 * and of our own idle segments we choose those that need no wait. */
static int grow_without_own_kernels(struct placement *placement, struct error *error) {
    gpucache_pool *pool = placement->pool;
    const int r = pool_grow(placement, ONLY_IF_SPARE, error);
    const struct trim_request trim = {
        .bytes = placement->request.size, .from = FROM_ANY, .only_settled = true};
    if (!is_shortage(r) ||
        (pool->custom ? pool_give_up(pool, trim) : pools_give_up(pool->memory, trim)) == 0)
        return r;
    pool->is_tight = true;
    source_send_back(pool->memory, clock_ms() + AWAIT_SLICE_MS);
    return pool_grow(placement, ONLY_IF_SPARE, error);
}

static int grow_or_wait(struct placement *placement, struct error *error) {
    gpucache_pool *pool = placement->pool;
    struct candidate candidate = {0};
    find_candidate(placement, &candidate);
    int r = -ENOMEM;
    if ((candidate.arena || pool->deferred_count > 0) && !is_far_ahead(placement, &candidate))
        r = grow_without_own_kernels(placement, error);
    if (r < 0 && r != -EINTR && pool->deferred_count > 0) {
        deferred_flush(pool);
        find_candidate(placement, &candidate);
    }
    if (r < 0 && r != -EINTR && take_candidate(placement, &candidate))
        r = 0;
    fence_set_clear(&candidate.fences);
    return r < 0 && r != -EINTR ? pool_grow(placement, WITHOUT_WAITING, error) : r;
}

static int start_in_child(gpucache_pool *pool, struct error *error) {
    const int r = source_open(pool->memory, &pool->options, error);
    pool->is_started = r == 0;
    return r;
}

static int place_without_others(struct placement *placement, struct error *error) {
    gpucache_pool *pool = placement->pool;
    const uint64_t leased = pool->leased;
    const int r = grow_or_wait(placement, error);
    const uint64_t traded = excess(leased + placement->request.size, pool->leased);
    if (r == 0 && placement->is_new && traded > 0 && !pool_may_have_pages(pool))
        thrash_note(pool, traded);
    return r < 0 && r != -EINTR && take_anything(placement) ? 0 : r;
}

/* The daemon gives up on kernels after lease_timeout_ms. Alone, the program would wait for its own.
 */
static int place_behind_own_kernels(struct placement *placement, struct error *error) {
    const gpucache_pool *pool = placement->pool;
    const struct lease_request request = placement_request(placement);
    for (int outcome = RETURNS_NONE;;) {
        const uint64_t returns = source_returns(pool->memory);
        const int r = place_without_others(placement, error);
        const int last = outcome;
        outcome = is_shortage(r) ? source_await_returns(&request, returns, error) : RETURNS_NONE;
        if (outcome < 0)
            return outcome;
        /* A grant that cannot be opened is returned at once, each time. */
        if (outcome == RETURNS_NONE || (outcome == RETURNS_JUST_MISSED && last == outcome))
            return r;
    }
}

static int place(struct placement *placement, struct error *error) {
    gpucache_pool *pool = placement->pool;
    if (take(placement, placement->arena))
        return 0;
    deferred_collect(pool);
    if (pool->memory->kind == MEMORY_CUDA)
        reach_update();
    if (!(placement->arena = pool_arena(pool, placement->home)))
        return out_of_host_memory(error);
    if (take_at_once(placement) || take_oversized(placement))
        return 0;
    placement->deadline = deadline_of_allocation(&pool->options);
    int r = pool->is_started ? 0 : start_in_child(pool, error);
    if (r == 0)
        r = place_behind_own_kernels(placement, error);
    if (is_shortage(r) && pool->options.wait_ms > 0) {
        r = pool_grow(placement, WAITING, error);
        if (r < 0 && r != -EINTR && take_anything(placement))
            return 0;
    }
    return r < 0 && placement->deadline.is_interrupted ? deadline_poll(&placement->deadline, error)
                                                       : r;
}

int pool_place(struct placement *placement, struct error *error) {
    const uint64_t leases = placement->pool->leases;
    const int r = place(placement, error);
    if (placement->pool->leases != leases)
        pool_summarize(placement->pool);
    return r;
}
