#include "client/src/pool/paging.h"

#include <errno.h>

#include "client/src/heap/hole.h"
#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/stats.h"
#include "client/src/remote/memories.h"
#include "client/src/source/handback.h"
#include "common/bytes.h"

/* Twice the memory leaves room for any layout in practice; when it does not, a second range is
 * made. */
#define RANGE_BYTES_MAX (256 * GIB)

static bool has_page(const struct segment *segment, uintptr_t address) {
    return *range_page(segment->range, address) != NULL;
}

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
        return -ENOMEM;
    lock_acquire(&placement->arena->lock);
    const bool is_added = arena_add_range(placement->arena, range, range->address, range->size);
    lock_release(&placement->arena->lock);
    if (is_added)
        return 0;
    range_drop(range);
    return out_of_host_memory(error);
}

static bool begin(const struct placement *placement, struct filling *filling) {
    lock_acquire(&placement->arena->lock);
    const bool has_begun =
        arena_begin_filling(placement->arena, &placement->request, has_page, filling);
    arena_measure_pages(placement->arena);
    lock_release(&placement->arena->lock);
    return has_begun;
}

/* The daemon is told how much more is to come, and admits all of it or none. */
static int fill(struct placement *placement, struct filling *filling, enum urgency urgency,
                struct error *error) {
    const struct block *block = filling->block;
    const uint64_t page_size = placement->pool->sizing.page_size;
    struct page_request page = {.range = block->segment->range};
    for (page.address = block->address & ~(page_size - 1); filling->missing > 0;
         page.address += page_size) {
        if (has_page(block->segment, page.address))
            continue;
        page.following = filling->missing - page_size;
        struct mapping *mapping;
        const int r = pool_obtain(placement, (struct lease_sizes){page_size, page_size}, &page,
                                  urgency, &mapping, error);
        if (r < 0)
            return r;
        page.is_continued = true;
        lock_acquire(&placement->arena->lock);
        arena_fill_page(placement->arena, filling);
        lock_release(&placement->arena->lock);
    }
    return 0;
}

int paging_grow(struct placement *placement, enum urgency urgency, struct error *error) {
    struct arena *arena = placement->arena;
    /* The free pages that a place takes in could not be reclaimed for as long as it waits. */
    if (urgency == WAITING)
        pool_give_up(placement->pool, (struct trim_request){.bytes = UINT64_MAX, .from = FROM_ANY});
    struct filling filling;
    if (!begin(placement, &filling)) {
        if (add_range(placement, error) < 0)
            return -ENOMEM;
        if (!begin(placement, &filling))
            return out_of_host_memory(error);
    }

    int r = fill(placement, &filling, urgency, error);
    lock_acquire(&arena->lock);
    if (r == 0 && !(placement->block = arena_finish_filling(arena, &filling, &placement->request)))
        r = out_of_host_memory(error);
    if (r < 0)
        arena_abandon_filling(arena, &filling, has_page);
    arena_measure_pages(arena);
    lock_release(&arena->lock);
    if (r < 0 && placement->pool->watchers & WATCH_PAGES)
        pool_shed(placement->pool, arena, NULL);
    placement->is_new = r == 0;
    stats_count_lease(placement->pool);
    return r;
}

/* ---- Giving up ---- */

/* Each page gets the fences of them all. Returns false, with nothing changed, if memory runs out.
 */
static bool copy_fences(const struct free_pages *pages, struct range *range) {
    struct fence_set fences = {0};
    bool has_all = free_pages_collect_fences(pages, &fences);
    for (uintptr_t address = pages->from; has_all && address < pages->to;
         address += range->page_size) {
        struct mapping *mapping = *range_page(range, address);
        for (unsigned i = 0; has_all && i < fences.count; i++)
            has_all = fence_set_add(&mapping->fences, fences.fences[i]);
    }
    fence_set_clear(&fences);
    return has_all;
}

static void hand_back(gpucache_pool *pool, struct mapping *mapping) {
    struct fence_set fences = mapping->fences;
    pool_count_out(pool, mapping);
    source_hand_back(mapping, &fences);
}

uint64_t paging_give_up(gpucache_pool *pool, struct arena *arena, uint64_t bytes,
                        bool only_settled) {
    const uint64_t page_size = pool->sizing.page_size;
    uint64_t given = 0;
    arena_flush(arena);
    LIST_FOR_EACH (struct segment, segment, &arena->ranges, shelf_link) {
        struct free_pages pages = {.after = segment->first};
        while (given < bytes && segment_find_free_pages(arena, pages.after, only_settled, &pages)) {
            /* From the end, so that what stays is next to the front of the next block to come. */
            if (pages.to - pages.from > bytes - given)
                pages.from = pages.to - align_up(bytes - given, page_size);
            if (!arena_prepare(arena) || !copy_fences(&pages, segment->range))
                break;
            arena_make_hole(arena, &pages);
            for (uintptr_t address = pages.from; address < pages.to; address += page_size)
                hand_back(pool, *range_page(segment->range, address));
            given += pages.to - pages.from;
        }
    }
    arena_measure_pages(arena);
    return given;
}

void paging_collect_fences(struct arena *arena, struct fence_set *set) {
    LIST_FOR_EACH (struct segment, segment, &arena->ranges, shelf_link) {
        struct free_pages pages = {.after = segment->first};
        while (segment_find_free_pages(arena, pages.after, false, &pages))
            free_pages_collect_fences(&pages, set);
    }
}

void paging_remove_range(struct arena *arena, struct segment *segment) {
    struct range *range = segment->range;
    uintptr_t next = range->address;
    for (const struct block *block = segment->first; block; block = block->right) {
        const uintptr_t end = block->address + block->size;
        /* What is in a hole is on its way back already. */
        if (block_is_hole(block))
            next = end;
        for (; next < end; next += range->page_size)
            if (has_page(segment, next))
                source_abandon(*range_page(range, next));
    }
    arena_remove_segment(arena, segment);
    range_drop(range);
}
