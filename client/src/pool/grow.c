#include "client/src/pool/grow.h"

#include <sys/resource.h>

#include "client/src/base/state.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/sleep.h"
#include "client/src/pool/stats.h"
#include "client/src/remote/memories.h"
#include "client/src/source/handback.h"
#include "client/src/source/obtain.h"
#include "client/src/stream/gate.h"
#include "common/bytes.h"
#include "common/clock.h"

/* A segment's live block pins all of it. That waste is affordable in this part of a memory; and in
 * so few bytes, pages would waste as much. */
enum { SEGMENTS_PART = 6 };
#define SEGMENTS_BYTES_MIN (256 * MIB)

/* Twice the memory leaves room for any layout in practice; when it does not, a second range is
 * made. */
#define RANGE_BYTES_MAX (256 * GIB)
enum { RANGE_TRIES_MAX = 3 };

/* ---- Asking the source ---- */

static struct lease_request request_for(struct placement *placement, struct lease_sizes sizes,
                                        enum urgency urgency) {
    const gpucache_pool *pool = placement->pool;
    return (struct lease_request){
        .memory = pool->memory,
        .mode = (enum daemon_mode)pool->options.daemon,
        .transport =
            pool_has_turned_local(pool) ? TRANSPORT_LOCAL : (enum transport)pool->options.transport,
        .custom = pool->custom,
        .context = pool->memory->kind == MEMORY_PINNED ? gpu_find_context(-1) : pool->context,
        .sizes = sizes,
        .deadline = &placement->deadline,
        .only_if_spare = urgency == ONLY_IF_SPARE,
        .may_wait = urgency != WAITING && pool->options.wait_ms > 0};
}

/* What the pool could have if others kept all theirs. */
static uint64_t room_for(const gpucache_pool *pool) {
    const uint64_t capacity = memory_capacity(pool->memory, pool->options.daemon != DAEMON_OFF);
    state_lock();
    const uint64_t room = pool->options.daemon == DAEMON_OFF ? 0 : pool->memory->room;
    state_unlock();
    return room ? room : capacity;
}

static struct growth growth_of(const struct placement *placement) {
    const gpucache_pool *pool = placement->pool;
    struct arena *arena = placement->arena;
    lock_acquire(&arena->lock);
    const uint64_t held = arena->segment_bytes + arena->page_bytes;
    lock_release(&arena->lock);
    /* A custom source has not said how much it has. */
    return (struct growth){held, pool->custom ? 0 : excess(room_for(pool), pool->leased)};
}

static struct lease_sizes segment_sizes(const struct placement *placement) {
    return sizing_lease_sizes(&placement->pool->sizing, placement->request.size,
                              growth_of(placement));
}

struct lease_request placement_request(struct placement *placement) {
    return request_for(placement, segment_sizes(placement), WAITING);
}

/* With no daemon to do it, this process reclaims from itself. Returns whether to try again. */
static bool make_room_locally(gpucache_pool *pool, const struct lease_request *request) {
    if (request->memory->kind != MEMORY_HOST && !gate_allows(GATE_CLOSE))
        return false;
    const struct trim_request trim = {.bytes = request->sizes.least, .from = FROM_ANY};
    const uint64_t given =
        pool->custom ? pool_give_up(pool, trim) : pools_give_up(request->memory, trim);
    source_finish(request->memory, clock_ms() + KERNEL_WAIT_MS);
    return given > 0;
}

/* Gets a segment or pages, and counts them into the pool. */
static int obtain(gpucache_pool *pool, struct lease_request request, struct mapping **mapping,
                  struct error *error) {
    if (request.pages)
        request.transport = TRANSPORT_LOCAL;
    int r;
    /* Once more after nothing was left to give: what was already on its way back has now gone. */
    for (request.can_make_room = true; is_shortage(r = source_obtain(&request, mapping, error)) &&
                                       request.was_local && !request.only_if_spare;) {
        if (!request.can_make_room && request_wait_ms(&request) == 0) {
            if (!pool->custom && r == -ENOMEM)
                error_append(
                    error,
                    "; no daemon is in use, so other processes' idle memory cannot be reclaimed");
            return r;
        }
        if (!request.can_make_room && deadline_pause(request.deadline, error) < 0)
            return -EINTR;
        request.can_make_room = make_room_locally(pool, &request);
    }
    if (r == 0)
        pool_count_in(pool, *mapping, request.pages ? request_page_count(&request) : 1);
    return r;
}

/* ---- Segments ---- */

bool placement_take_segment(struct placement *placement, struct mapping *mapping) {
    struct arena *arena = placement->arena;
    const unsigned traits =
        (mapping->is_counted ? SEGMENT_IS_SHARED : 0U) |
        (mapping->range && !placement->pool->options.swap ? SEGMENT_IS_PAGE : 0U);
    lock_acquire(&arena->lock);
    /* Only a custom source's address may need aligning, and its segments are padded for that. */
    const uintptr_t start = (uintptr_t)mapping->address,
                    address = align_up(start, arena->sizing.alignment);
    placement->block =
        arena_prepare(arena)
            ? arena_add_segment(arena, mapping, address, excess(mapping->size, address - start),
                                traits, &placement->request)
            : NULL;
    lock_release(&arena->lock);
    if (!placement->block) {
        pool_count_out(placement->pool, mapping);
        source_hand_back(mapping, &(struct fence_set){0});
    }
    return placement->block;
}

static int add_segment(struct placement *placement, struct lease_request request,
                       struct error *error) {
    struct mapping *mapping;
    const int r = obtain(placement->pool, request, &mapping, error);
    if (r < 0)
        return r;
    return placement_take_segment(placement, mapping) ? 0 : out_of_host_memory(error);
}

/* To the heap it is a segment. -EIO says that the driver has no pages, or there are no addresses.
 */
static int add_whole_page(struct placement *placement, struct lease_request request, uint64_t size,
                          struct error *error) {
    size = align_up(size, SEGMENT_UNIT);
    struct range *range = range_new(placement->pool->memory, size, size, error);
    if (!range)
        return -EIO;
    struct page_request page = {.range = range, .address = range->address};
    request.sizes = (struct lease_sizes){size, size};
    request.pages = &page;
    int r = pool_swap_pages(placement->pool, &page, error);
    if (r == 0)
        r = add_segment(placement, request, error);
    range_drop(range);
    return r;
}

/* Only a page can sleep, and it has one size. */
static int grow_by_segment(struct placement *placement, struct lease_request request,
                           struct error *error) {
    if (!placement->pool->options.swap)
        return add_segment(placement, request, error);
    if (request.sizes.preferred > request.sizes.least) {
        struct lease_request hopeful = request;
        hopeful.only_if_spare = true;
        const int r = add_whole_page(placement, hopeful, request.sizes.preferred, error);
        if (!is_shortage(r))
            return r;
    }
    return add_whole_page(placement, request, request.sizes.least, error);
}

int pool_reserve(gpucache_pool *pool, uint64_t size, struct error *error) {
    struct placement placement = {.pool = pool,
                                  .arena = pool_arena(pool, 0),
                                  .deadline = deadline_of_allocation(&pool->options)};
    if (!placement.arena)
        return out_of_host_memory(error);
    size = align_up(max_u64(size, 2 * pool->sizing.alignment), pool->sizing.segment_unit);
    const int r = grow_by_segment(
        &placement, request_for(&placement, (struct lease_sizes){size, size}, WAITING), error);
    stats_count_lease(pool);
    return r;
}

/* ---- Pages. -EIO from these says that the driver has none, or there are no addresses. ---- */

static int add_range(const struct placement *placement, struct error *error) {
    const gpucache_pool *pool = placement->pool;
    const uint64_t page_size = pool->sizing.page_size;
    const uint64_t least = align_up(placement->request.size, page_size),
                   usual = min_u64(2 * memory_capacity(pool->memory, true), RANGE_BYTES_MAX);
    struct range *range = NULL;
    const uint64_t sizes[] = {max_u64(least, align_up(usual, page_size)), least};
    for (size_t i = 0; i < LENGTH(sizes) && !range; i++)
        range = range_new(pool->memory, sizes[i], page_size, error);
    if (!range)
        return -EIO;
    lock_acquire(&placement->arena->lock);
    const bool is_added = arena_add_range(placement->arena, range);
    lock_release(&placement->arena->lock);
    if (is_added)
        return 0;
    range_drop(range);
    return out_of_host_memory(error);
}

static bool begin_filling(const struct placement *placement, struct filling *filling) {
    lock_acquire(&placement->arena->lock);
    const bool has_begun = arena_begin_filling(placement->arena, &placement->request, filling);
    arena_measure_pages(placement->arena);
    lock_release(&placement->arena->lock);
    return has_begun;
}

static int end_filling(struct placement *placement, const struct filling *filling, int r,
                       struct error *error) {
    struct arena *arena = placement->arena;
    lock_acquire(&arena->lock);
    if (r == 0 && !(placement->block = arena_finish_filling(arena, filling, &placement->request)))
        r = out_of_host_memory(error);
    if (r < 0)
        arena_abandon_filling(arena, filling);
    arena_measure_pages(arena);
    const bool may_exceed = r < 0 && arena_may_exceed_limit(arena);
    lock_release(&arena->lock);
    if (may_exceed)
        pool_shed(placement->pool, arena, NULL);
    return r;
}

/* With `has_fallback` a shortage is not final. */
static int grow_by_pages(struct placement *placement, enum urgency urgency, bool has_fallback,
                         struct error *error) {
    struct filling filling;
    int r = 0;
    /* Another thread may use a new range and drop it again before this one comes to it. */
    for (unsigned tries = 0; r == 0 && !begin_filling(placement, &filling); tries++)
        r = tries < RANGE_TRIES_MAX ? add_range(placement, error) : out_of_host_memory(error);
    if (r < 0)
        return r;
    struct lease_request request =
        request_for(placement, (struct lease_sizes){filling.missing, filling.missing}, urgency);
    struct page_request pages = {.range = filling.block->segment->range,
                                 .address = filling.block->address &
                                            ~(placement->pool->sizing.page_size - 1)};
    request.pages = &pages;
    request.may_wait |= has_fallback;
    struct mapping *first;
    if (filling.missing && (r = pool_swap_pages(placement->pool, &pages, error)) == 0)
        r = obtain(placement->pool, request, &first, error);
    return end_filling(placement, &filling, r, error);
}

/* ---- The choice ---- */

enum kind { SEGMENT, LARGE_PAGE, PAGES };

/* A range takes twice the memory's size in addresses, which the program may need. */
static bool has_addresses_to_spare(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

bool pool_may_have_pages(const gpucache_pool *pool) {
    const struct memory *memory = pool->memory;
    state_lock();
    const bool is_served = pool->options.daemon != DAEMON_OFF && memory->index >= 0,
               counts_pages = memory->counts_pages,
               has_vmm = memory->kind == MEMORY_HOST || memory->has_vmm;
    state_unlock();
    if (!pool->sizing.page_size || (is_served && !counts_pages))
        return false;
    return pool->options.policy == POLICY_PAGED ||
           (is_served && has_vmm && !pool->has_no_pages && !pool_has_turned_local(pool) &&
            (pool->options.transport == TRANSPORT_AUTO || memory->kind == MEMORY_HOST) &&
            has_addresses_to_spare());
}

static bool has_room(const gpucache_pool *pool, uint64_t size) {
    const uint64_t part = room_for(pool) / SEGMENTS_PART;
    return !pool->is_tight && pool->leased + size <= max_u64(part, SEGMENTS_BYTES_MIN);
}

static enum kind choose(const struct placement *placement, enum urgency urgency) {
    const gpucache_pool *pool = placement->pool;
    const uint64_t size = placement->request.size;
    if (size < pool->sizing.small_below || !pool_may_have_pages(pool))
        return SEGMENT;
    /* A segment needs the least, and keeps no free page from others while it is waited for. */
    if (pool->options.policy != POLICY_PAGED && (urgency == WAITING || has_room(pool, size)))
        return SEGMENT;
    return size >= LARGE_PAGE_MIN && !pool->is_tight && !pool->options.swap ? LARGE_PAGE : PAGES;
}

static int grow(struct placement *placement, enum urgency urgency, struct error *error) {
    gpucache_pool *pool = placement->pool;
    const enum kind kind = choose(placement, urgency);
    if (kind != SEGMENT) {
        const bool is_paged = pool->options.policy == POLICY_PAGED;
        const uint64_t size = placement->request.size;
        const bool may_fit_whole =
            kind == PAGES && !is_paged &&
            align_up(size, SEGMENT_UNIT) < align_up(size, pool->sizing.page_size);
        /* The free pages that a place takes in could not be reclaimed for as long as it waits. */
        if (kind == PAGES && urgency == WAITING)
            pool_give_up(pool, (struct trim_request){.bytes = UINT64_MAX, .from = FROM_ANY});
        const int r = kind == PAGES
                          ? grow_by_pages(placement, urgency, may_fit_whole, error)
                          : add_whole_page(placement,
                                           request_for(placement, (struct lease_sizes){0}, urgency),
                                           size, error);
        if (r == -EIO && !is_paged)
            pool->has_no_pages = true;
        else if (!is_shortage(r) || !may_fit_whole)
            return r;
    }
    return grow_by_segment(placement, request_for(placement, segment_sizes(placement), urgency),
                           error);
}

int pool_grow(struct placement *placement, enum urgency urgency, struct error *error) {
    gpucache_pool *pool = placement->pool;
    if (pool->context >= 0 && !gpu_context_is_alive(pool->context))
        return error_set(error, -EIO, "the GPU was reset during the allocation; allocate again");
    const uint64_t given_up = pool->given_up;
    const int r = grow(placement, urgency, error);
    placement->is_new = r == 0;
    if (r == 0 && pool->given_up != given_up)
        pool->is_tight = true;
    stats_count_lease(pool);
    return r;
}
