/* Cross-checks an arena's chains, free lists, table and counters. Only tests link it. */
#include <assert.h>

#include "client/src/heap/hit.h"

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
            assert(block->size == bin->size && block->extras == BLOCK_BINNED &&
                   *table_find(arena, block->address) == block);
    }
    assert(open_count == free_list->open_count);
    return binned;
}

void arena_check(struct arena *arena) {
    uint64_t binned = check_bins(arena, &arena->clean);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        binned += check_bins(arena, free_list);
    assert(binned == arena_binned(arena));
    arena_flush(arena);
    assert(arena_binned(arena) == 0);
    uint64_t indexed = check_free_list(&arena->clean);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        indexed += check_free_list(free_list);

    uint64_t free_blocks = 0, listed = 0, live = 0, requested = 0, bytes = 0, idle = 0, busy = 0;
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link) {
        uint64_t users = 0, size = 0;
        assert(!segment->first->left);
        for (const struct block *block = segment->first; block; block = block->right) {
            const struct block *right = block->right;
            assert(block->segment == segment && block->size > 0);
            assert(!right ||
                   (right->left == block && right->address == block->address + block->size));
            assert(!right || !block->free_list || right->free_list != block->free_list);
            assert(!right || block->extras != BLOCK_HOLE || right->extras != BLOCK_HOLE);
            size += block->size;
            free_blocks += block->free_list != NULL;
            if (block->free_list || block->extras == BLOCK_HOLE)
                continue;
            users++;
            listed += *table_find(arena, block->address) == block;
            live += block->size;
            requested += block->requested;
        }
        assert(size == segment->usable && users <= segment->users &&
               segment->active == segment->users);
        assert((segment->users == 0) != list_is_empty(&segment->idle_link));
        bytes += segment->size;
        idle += segment->users ? 0 : segment->size;
        busy += segment->users ? segment->shared_size : 0;
    }
    assert(free_blocks == indexed && listed == arena->block_count);
    assert(live == arena->live && requested == arena->requested && requested <= live);
    assert(bytes == arena->segment_bytes && idle == arena->idle_bytes);
    assert(busy == arena->shared_busy_bytes && busy == arena->mirror->busy &&
           live == arena->mirror->live);
}
