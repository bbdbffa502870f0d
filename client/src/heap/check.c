/* Cross-checks an arena's chains, free lists, table and counters. Only tests link it. */
#include <assert.h>

#include "client/src/heap/hit.h"
#include "client/src/heap/range.h"

#undef NDEBUG

static uint64_t check_free_list(const struct free_list *free_list) {
    uint64_t count = 0;
    for (unsigned word = 0; word < CLASS_WORDS; word++)
        assert((free_list->summary >> word & 1) == (free_list->words[word] != 0));
    for (int c = free_list_class_below(free_list, CLASS_COUNT); c >= 0;
         c = free_list_class_below(free_list, (unsigned)c)) {
        assert(free_list->heads[c]);
        for (const struct block *block = free_list->heads[c]; block; block = block->next, count++) {
            assert(block->free_list == free_list && *block->back == block && !block->extras);
            assert(block->size_class == (unsigned)c && block_class(block) == (unsigned)c);
            assert(block->fence_number >= free_list->oldest &&
                   block->fence_number <= free_list->newest);
        }
    }
    return count;
}

/* Returns the blocks on the free list's fast bins. */
static uint64_t check_bins(struct arena *arena, struct free_list *free_list) {
    uint64_t binned = 0;
    unsigned open_count = 0;
    for (size_t i = 0; i < FAST_BIN_COUNT; i++) {
        const struct fast_bin *bin = &free_list->bins[i];
        const bool is_open = free_list->open[i / 64] >> (i % 64) & 1;
        assert(is_open == (bin->size - 1 < BYTES_MAX) && (is_open || !bin->top));
        assert(!is_open || free_list_bin(free_list, bin->size) == bin);
        open_count += is_open;
        for (const struct block *block = bin->top; block; block = block->below, binned++)
            assert(block->size == bin->size && block_is_binned(block) &&
                   table_get(arena, block->address) == block);
    }
    assert(open_count == free_list->open_count);
    return binned;
}

struct totals {
    uint64_t free_blocks, listed, live, requested;
};

static void check_blocks(const struct arena *arena, const struct segment *segment,
                         struct totals *totals) {
    uint64_t users = 0, size = 0;
    assert(!segment->first->left);
    for (const struct block *block = segment->first; block; block = block->right) {
        const struct block *right = block->right;
        assert(block->segment == segment && block->size > 0);
        assert(!right || (right->left == block && right->address == block->address + block->size));
        assert(!right || !block->free_list || right->free_list != block->free_list);
        assert(!right || !block->is_hole || !right->is_hole);
        size += block->size;
        totals->free_blocks += block->free_list != NULL;
        if (block->free_list || block->is_hole)
            continue;
        users++;
        totals->listed += table_get(arena, block->address) == block;
        assert(!block->extras || block->bin_offset == NO_BIN);
        totals->live += block->size;
        totals->requested += block->requested;
    }
    assert(size == segment->usable && users <= segment->users && segment->active == segment->users);
    assert((segment->users == 0) != list_is_empty(&segment->idle_link));
}

/* Returns the resident bytes. */
static uint64_t check_pages(struct range *range) {
    uint64_t bytes = 0;
    for (const struct block *block = range->blocks.first; block; block = block->right) {
        const struct range_page *last = range_page(range, block->address + block->size - 1);
        for (const struct range_page *page = range_page(range, block->address); page <= last;
             page++)
            assert((page->state == PAGE_RESIDENT) != block->is_hole);
        bytes += block->is_hole ? 0 : block->size;
    }
    return bytes;
}

void arena_check(struct arena *arena) {
    assert(arena->newest == &arena->no_block ||
           table_get(arena, arena->newest->address) == arena->newest);
    uint64_t binned = check_bins(arena, &arena->clean);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        binned += check_bins(arena, free_list);
    assert(binned == arena_binned(arena));
    arena_flush(arena);
    assert(arena_binned(arena) == 0);
    uint64_t indexed = check_free_list(&arena->clean);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        indexed += check_free_list(free_list);

    struct totals totals = {0};
    uint64_t bytes = 0, idle = 0, busy = arena->busy_page_bytes, page_bytes = 0;
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link) {
        check_blocks(arena, segment, &totals);
        bytes += segment->size;
        idle += segment->users ? 0 : segment->size;
        busy += segment->users ? segment->shared_size : 0;
    }
    LIST_FOR_EACH (struct range, range, &arena->ranges, link) {
        check_blocks(arena, &range->blocks, &totals);
        page_bytes += check_pages(range);
    }
    assert(totals.free_blocks == indexed && totals.listed == arena->block_count);
    assert(totals.live == arena->live && totals.requested == arena->requested &&
           totals.requested <= totals.live);
    assert(bytes == arena->segment_bytes && idle == arena->idle_bytes);
    assert(busy == arena->shared_busy_bytes && busy == arena->mirror->busy &&
           totals.live == arena->mirror->live);
    const uint64_t bound = arena->idle_page_bound;
    assert(page_bytes == arena->page_bytes && arena_measure_pages(arena) <= bound);
}
