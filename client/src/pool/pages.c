#include "client/src/pool/pages.h"

#include "client/src/backing/range.h"
#include "client/src/pool/pool.h"
#include "client/src/remote/connection.h"
#include "client/src/source/handback.h"
#include "common/bytes.h"

/* Each page gets the fences of them all. Returns false if memory runs out. */
static bool copy_fences(const struct free_pages *pages, struct range *range) {
    struct fence_set fences = {0};
    bool has_all = free_pages_collect_fences(pages, &fences);
    for (uintptr_t address = pages->from; has_all && address < pages->to;
         address += range->page_size) {
        struct mapping *mapping = range_page(range, address)->mapping;
        for (unsigned i = 0; has_all && i < fences.count; i++)
            has_all = fence_set_add(&mapping->fences, fences.fences[i]);
    }
    fence_set_clear(&fences);
    return has_all;
}

/* Returns their bytes, or 0 if memory runs out. A range goes with its last pages. */
static uint64_t give_up(gpucache_pool *pool, struct arena *arena, struct range *range,
                        struct free_pages *pages) {
    if (!arena_prepare(arena) || !copy_fences(pages, range))
        return 0;
    arena_make_hole(arena, pages);
    const uint64_t page_size = range->page_size;
    if (range->blocks.first->is_hole && !range->blocks.first->right) {
        pages->after = NULL;
        arena_remove_range(arena, range);
        range_drop(range); /* it lasts until these pages have left */
    }
    for (uintptr_t address = pages->from; address < pages->to; address += page_size) {
        struct mapping *mapping = range_page(range, address)->mapping;
        struct fence_set fences = mapping->fences;
        pool_count_out(pool, mapping);
        source_hand_back(mapping, &fences);
    }
    return pages->to - pages->from;
}

uint64_t pages_give_up(gpucache_pool *pool, struct arena *arena, uint64_t bytes,
                       bool only_settled) {
    if (arena->page_bytes == 0)
        return 0;
    uint64_t given = 0;
    LIST_FOR_EACH (struct range, range, &arena->ranges, link) {
        struct free_pages pages = {.after = range->blocks.first};
        while (given < bytes && range_find_free_pages(arena, pages.after, only_settled, &pages)) {
            /* From the end, so that what stays is next to the front of the next block to come. */
            if (pages.to - pages.from > bytes - given)
                pages.from = pages.to - align_up(bytes - given, range->page_size);
            given += give_up(pool, arena, range, &pages);
        }
    }
    arena_measure_pages(arena);
    return given;
}

/* A free clears the time at which a sweep first saw the page free. */
static bool has_decayed(const gpucache_pool *pool, struct range_page *page, uint64_t now_ms) {
    if (!page->idle_seen_ms)
        page->idle_seen_ms = now_ms;
    return now_ms - page->idle_seen_ms >= pool->options.idle_ms ||
           (pool->options.daemon != DAEMON_OFF && mapping_is_outdated(page->mapping));
}

/* Narrows them to the first neighbours that have decayed, which may be none. */
static void keep_decayed(const gpucache_pool *pool, struct range *range, struct free_pages *pages,
                         uint64_t now_ms) {
    const uintptr_t end = pages->to;
    while (pages->from < end && !has_decayed(pool, range_page(range, pages->from), now_ms))
        pages->from += range->page_size;
    for (pages->to = pages->from;
         pages->to < end && has_decayed(pool, range_page(range, pages->to), now_ms);)
        pages->to += range->page_size;
}

uint64_t pages_decay(gpucache_pool *pool, struct arena *arena, uint64_t now_ms) {
    if (arena->page_bytes == 0)
        return 0;
    uint64_t given = 0;
    LIST_FOR_EACH (struct range, range, &arena->ranges, link) {
        struct free_pages pages = {.after = range->blocks.first};
        while (range_find_free_pages(arena, pages.after, false, &pages)) {
            keep_decayed(pool, range, &pages, now_ms);
            given += pages.from < pages.to ? give_up(pool, arena, range, &pages) : 0;
        }
    }
    arena_measure_pages(arena);
    return given;
}

void pages_collect_fences(struct arena *arena, struct fence_set *set) {
    LIST_FOR_EACH (struct range, range, &arena->ranges, link) {
        struct free_pages pages = {.after = range->blocks.first};
        while (range_find_free_pages(arena, pages.after, false, &pages))
            free_pages_collect_fences(&pages, set);
    }
}

void pages_abandon(struct arena *arena, struct range *range) {
    arena_remove_range(arena, range);
    for (uint64_t i = 0; i < range->size / range->page_size; i++)
        if (range->pages[i].state == PAGE_RESIDENT)
            source_abandon(range->pages[i].mapping);
    range_drop(range);
}
