#include "client/src/heap/range.h"

#include <assert.h>

#include "client/src/heap/hit.h"

static uintptr_t end_of(const struct block *block) {
    return block->address + block->size;
}

static uintptr_t page_floor(const struct arena *arena, uintptr_t address) {
    return address & ~(arena->sizing.page_size - 1);
}

static uintptr_t page_ceiling(const struct arena *arena, uintptr_t address) {
    return align_up(address, arena->sizing.page_size);
}

static bool block_is_hole(const struct block *block) {
    return block && block->is_hole;
}

static enum page_state state_at(const struct block *block, uintptr_t address) {
    return range_page(block->segment->range, address)->state;
}

static void link_hole(struct arena *arena, struct block *block) {
    block->is_hole = true;
    block->back = &arena->holes;
    if ((block->next = arena->holes))
        block->next->back = &block->next;
    arena->holes = block;
}

void hole_unlink(struct block *block) {
    if ((*block->back = block->next))
        block->next->back = block->back;
    block->is_hole = false;
}

bool arena_add_range(struct arena *arena, struct range *range) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    assert(range->page_size == arena->sizing.page_size);
    if (!arena_prepare(arena))
        return false;
    struct block *hole = header_take(arena);
    *hole =
        (struct block){.address = range->address, .size = range->size, .segment = &range->blocks};
    /* Its pages are idle one by one, and never all as a segment. So it is its own first user. */
    range->blocks = (struct segment){.active = 1,
                                     .users = 1,
                                     .min_request = arena->sizing.small_below,
                                     .size = range->size,
                                     .usable = range->size,
                                     .first = hole,
                                     .range = range};
    list_init(&range->blocks.idle_link);
    list_append(&arena->ranges, &range->link);
    link_hole(arena, hole);
    return true;
}

void arena_remove_range(struct arena *arena, struct range *range) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    arena_drop_blocks(arena, &range->blocks);
    for (uint64_t i = 0; i < range->size / range->page_size; i++)
        arena->page_bytes -= range->pages[i].state == PAGE_RESIDENT ? range->page_size : 0;
    list_remove(&range->link);
    arena_measure_pages(arena);
}

void range_note_free(struct arena *arena, const struct block *block) {
    struct range *range = block->segment->range;
    struct range_page *first = range_page(range, block->address),
                      *last = range_page(range, end_of(block) - 1);
    for (struct range_page *page = first; page <= last; page++) {
        assert(page->state == PAGE_RESIDENT);
        page->idle_seen_ms = 0;
    }
    arena->idle_page_bound =
        min_u64(arena->idle_page_bound + (uint64_t)(last - first + 1) * range->page_size,
                arena->page_bytes);
}

/* ---- Cutting. A block that is neither free, live nor a hole is loose. ---- */

/* Returns the part before `address`, which is of the same kind. It takes a header. */
static struct block *cleave(struct arena *arena, struct block *block, uintptr_t address) {
    struct block *front = header_take(arena);
    *front = (struct block){.address = block->address,
                            .size = address - block->address,
                            .segment = block->segment,
                            .left = block->left,
                            .right = block};
    *(front->left ? &front->left->right : &front->segment->first) = front;
    block->left = front;
    block->address = address;
    block->size -= front->size;
    if (block->free_list) {
        front->fence_number = block->fence_number;
        free_list_insert(block->free_list, front);
        free_list_reclassify(block->free_list, block);
    } else if (block->is_hole) {
        link_hole(arena, front);
    }
    return front;
}

static void loosen(struct block *block) {
    if (block->free_list)
        free_list_remove(block->free_list, block);
    else
        hole_unlink(block);
    block->free_list = NULL;
}

/* Makes one loose block of the free blocks and holes from `from` to `to`. `block` is not after
 * them. The arena must be prepared. */
static struct block *carve(struct arena *arena, struct block *block, uintptr_t from, uintptr_t to) {
    while (end_of(block) <= from)
        block = block->right;
    if (block->address < from)
        cleave(arena, block, from);
    struct block *carved = NULL;
    for (struct block *next; !carved || end_of(carved) < to; block = next) {
        if (end_of(block) > to)
            block = cleave(arena, block, to);
        next = block->right;
        loosen(block);
        if (carved) {
            carved->size += block->size;
            block_dissolve(arena, block);
        } else {
            carved = block;
        }
    }
    return carved;
}

static void make_hole(struct arena *arena, struct block *block) {
    struct block *neighbours[] = {block->left, block->right};
    for (size_t i = 0; i < LENGTH(neighbours); i++) {
        if (!block_is_hole(neighbours[i]))
            continue;
        block->address = min_u64(block->address, neighbours[i]->address);
        block->size += neighbours[i]->size;
        hole_unlink(neighbours[i]);
        block_dissolve(arena, neighbours[i]);
    }
    link_hole(arena, block);
}

/* ---- Filling holes ---- */

struct site {
    struct block *first; /* or NULL */
    uintptr_t from, to;
    uint64_t missing;    /* bytes of holes in it */
    uint64_t hole_bytes; /* of the hole that it was found at */
    uint64_t fence_number;
};

static bool is_usable(const struct block *block, const struct request *request) {
    return block && block->free_list &&
           (block->free_list->timeline == request->timeline ||
            fence_is_complete(block_fence(block)));
}

/* Measures the site from site->from. Returns 0 if it serves; else where the next might begin, or
 * UINTPTR_MAX. */
static uintptr_t survey(const struct arena *arena, const struct request *request,
                        struct site *site) {
    site->to = site->from + request->size;
    site->missing = site->fence_number = 0;
    for (const struct block *block = site->first;; block = block->right) {
        if (block_is_hole(block)) {
            const uintptr_t from = max_u64(block->address, site->from),
                            to = min_u64(end_of(block), page_ceiling(arena, site->to));
            for (uintptr_t page = to; page > from; page -= arena->sizing.page_size)
                if (state_at(block, page - arena->sizing.page_size) == PAGE_LEAVING)
                    return page;
            site->missing += to - from;
            site->to = max_u64(site->to, to);
        } else if (!is_usable(block, request)) {
            return UINTPTR_MAX;
        } else if (block->free_list->timeline == request->timeline) {
            site->fence_number = max_u64(site->fence_number, block->fence_number);
        }
        if (end_of(block) >= site->to)
            return 0;
    }
}

static void consider(struct site *best, const struct site *site) {
    if (!best->first || site->missing < best->missing ||
        (site->missing == best->missing && site->hole_bytes < best->hole_bytes))
        *best = *site;
}

/* A block that begins or ends against a live one shares that one's page, so only those two places
 * are tried. */
static void try_hole(const struct arena *arena, const struct request *request, struct block *hole,
                     struct site *best) {
    struct site site = {.first = hole, .hole_bytes = hole->size};
    while (is_usable(site.first->left, request))
        site.first = site.first->left;
    site.from = site.first->address;
    uintptr_t next = survey(arena, request, &site);
    for (site.first = next ? hole : site.first; next && next < end_of(hole);) {
        site.from = next;
        next = survey(arena, request, &site);
    }
    if (next == 0)
        consider(best, &site);

    const struct block *last = hole;
    while (is_usable(last->right, request))
        last = last->right;
    if (end_of(last) - hole->address < request->size)
        return;
    site.first = hole;
    site.from = page_floor(arena, end_of(last) - request->size);
    if (last != hole && site.from < end_of(hole) && survey(arena, request, &site) == 0)
        consider(best, &site);
}

bool arena_begin_filling(struct arena *arena, const struct request *request,
                         struct filling *filling) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct site best = {0};
    for (struct block *hole = arena->holes; hole; hole = hole->next)
        try_hole(arena, request, hole, &best);
    if (!best.first || !arena_prepare(arena))
        return false;
    const bool waits =
        best.fence_number > 0 || arena_free_lists_take_clean(arena, request->timeline);
    *filling = (struct filling){.block = carve(arena, best.first, best.from, best.to),
                                .missing = best.missing,
                                .fence = {waits ? request->timeline : NULL, best.fence_number}};
    return true;
}

struct block *arena_finish_filling(struct arena *arena, const struct filling *filling,
                                   const struct request *request) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *rest = filling->block;
    for (uintptr_t page = page_floor(arena, rest->address); page < end_of(rest);
         page += arena->sizing.page_size)
        assert(state_at(rest, page) == PAGE_RESIDENT);
    arena->page_bytes += filling->missing;
    if (!arena_prepare(arena) || !arena_open_free_list(arena, filling->fence.timeline))
        return NULL;
    struct block *block =
        rest->size > request->size ? cleave(arena, rest, rest->address + request->size) : rest;
    block_make_live(arena, block, request->requested, &request->origin);
    if (block != rest)
        arena_put_loose(arena, rest, filling->fence);
    return block;
}

void arena_abandon_filling(struct arena *arena, const struct filling *filling) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *rest = filling->block;
    while (rest && arena_prepare(arena) && arena_open_free_list(arena, filling->fence.timeline)) {
        const bool has_memory = state_at(rest, rest->address) == PAGE_RESIDENT;
        uintptr_t to = page_floor(arena, rest->address) + arena->sizing.page_size;
        while (to < end_of(rest) && (state_at(rest, to) == PAGE_RESIDENT) == has_memory)
            to += arena->sizing.page_size;
        struct block *part = to < end_of(rest) ? cleave(arena, rest, to) : rest;
        rest = part == rest ? NULL : rest;
        if (has_memory)
            arena_put_loose(arena, part, filling->fence);
        else
            make_hole(arena, part);
    }
}

/* ---- Making holes ---- */

static bool can_go(const struct block *block, bool only_settled) {
    if (!block || !block->free_list ||
        (block->free_list->timeline && block->free_list->timeline->is_private))
        return false;
    return !only_settled || fence_is_complete(block_fence(block));
}

static struct free_pages pages_from(const struct arena *arena, struct block *first,
                                    bool only_settled) {
    struct block *block = first;
    uintptr_t to = first->address;
    for (; can_go(block, only_settled); block = block->right)
        to = end_of(block);
    return (struct free_pages){first, block, page_ceiling(arena, first->address),
                               page_floor(arena, to)};
}

bool range_find_free_pages(const struct arena *arena, struct block *start, bool only_settled,
                           struct free_pages *pages) {
    for (struct block *block = start; block; block = pages->after ? pages->after->right : NULL) {
        *pages = pages_from(arena, block, only_settled);
        if (pages->from < pages->to)
            return true;
    }
    return false;
}

bool free_pages_collect_fences(const struct free_pages *pages, struct fence_set *set) {
    for (const struct block *block = pages->first; block != pages->after; block = block->right)
        if (end_of(block) > pages->from && block->address < pages->to &&
            !fence_set_add(set, block_fence(block)))
            return false;
    return true;
}

void arena_make_hole(struct arena *arena, struct free_pages *pages) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    for (uintptr_t address = pages->from; address < pages->to; address += arena->sizing.page_size) {
        struct range_page *page = range_page(pages->first->segment->range, address);
        assert(page->state == PAGE_RESIDENT);
        page->state = PAGE_LEAVING;
    }
    arena->page_bytes -= pages->to - pages->from;
    struct block *hole = carve(arena, pages->first, pages->from, pages->to);
    make_hole(arena, hole);
    pages->after = hole->right;
}

/* ---- Measuring. It visits only free blocks, since every miss does it. ---- */

/* Each run of free blocks is counted by the free list of its first. */
static uint64_t measure_free_list(const struct arena *arena, const struct free_list *free_list) {
    uint64_t idle = 0;
    for (unsigned c = free_list_class_from(free_list, 0); c < SMALL_CLASS_FIRST;
         c = free_list_class_from(free_list, c + 1)) {
        for (struct block *block = free_list->heads[c]; block; block = block->next) {
            if (!block->segment->range || can_go(block->left, false))
                continue;
            const struct free_pages pages = pages_from(arena, block, false);
            idle += excess(pages.to, pages.from);
        }
    }
    return idle;
}

uint64_t arena_measure_pages(struct arena *arena) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    uint64_t idle = measure_free_list(arena, &arena->clean);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        idle += measure_free_list(arena, free_list);
    arena->shared_busy_bytes -= arena->busy_page_bytes;
    arena->busy_page_bytes = arena->page_bytes - idle;
    arena->shared_busy_bytes += arena->busy_page_bytes;
    arena->idle_page_bound = idle;
    arena->measured_at_live = arena->live;
    arena_publish(arena);
    return idle;
}
