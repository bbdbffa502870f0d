/* Opening and closing the fast bins of binned blocks. */
#include <assert.h>
#include <string.h>

#include "client/src/heap/hit.h"

static const struct size_span all_sizes = {0, UINT64_MAX};

static bool is_open(const struct free_list *free_list, const struct fast_bin *bin) {
    const size_t index = (size_t)(bin - free_list->bins);
    return free_list->open[index / 64] >> (index % 64) & 1;
}

static void open_or_close(struct free_list *free_list, struct fast_bin *bin) {
    const size_t index = (size_t)(bin - free_list->bins);
    free_list->open[index / 64] ^= (uint64_t)1 << (index % 64);
    bin->size = ~bin->size;
}

static void close_bin(struct arena *arena, struct free_list *free_list, struct fast_bin *bin) {
    for (struct block *block = bin->top, *below; block; block = below) {
        below = block->below;
        block->extras = NULL;
        arena->bin_pushes--;
        struct block **link = table_find(arena, block->address);
        assert(*link == block);
        table_remove(arena, link);
        arena_merge(arena, free_list, block, block->fence_number);
    }
    bin->top = NULL;
    open_or_close(free_list, bin);
    free_list->open_count--;
}

bool arena_offer(struct arena *arena, struct free_list *free_list, struct block **link,
                 uint64_t fence_number) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *block = *link;
    struct fast_bin *bin = free_list_bin_at(free_list, block->bin_offset);
    if (bin->size == ~block->size) {
        open_or_close(free_list, bin);
        free_list->open_count++;
        return fast_bin_push(arena, bin, block, fence_number);
    }
    table_remove(arena, link);
    if (block->bin_offset != NO_BIN) {
        if (is_open(free_list, bin))
            close_bin(arena, free_list, bin);
        bin->size = ~block->size;
    }
    const bool may_be_idle = block_count_out(arena, block) || block->segment->range;
    arena_merge(arena, free_list, block, fence_number);
    return may_be_idle;
}

static void flush_sizes(struct arena *arena, struct free_list *free_list, struct size_span sizes) {
    for (size_t word = 0; word < LENGTH(free_list->open) && free_list->open_count > 0; word++) {
        for (uint64_t bits = free_list->open[word]; bits; bits &= bits - 1) {
            struct fast_bin *bin = &free_list->bins[64 * word + (size_t)__builtin_ctzll(bits)];
            if (bin->size - sizes.least <= sizes.most - sizes.least)
                close_bin(arena, free_list, bin);
        }
    }
}

static void flush_free_lists(struct arena *arena, struct size_span sizes) {
    if (arena_binned(arena) == 0)
        return;
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        flush_sizes(arena, free_list, sizes);
    flush_sizes(arena, &arena->clean, sizes);
}

void arena_flush(struct arena *arena) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    flush_free_lists(arena, all_sizes);
}

void arena_flush_for(struct arena *arena, uint64_t size) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    flush_free_lists(arena, sizing_neighbours(&arena->sizing, size));
}

void arena_flush_free_list(struct arena *arena, struct free_list *free_list) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    flush_sizes(arena, free_list, all_sizes);
}

static void forget_free_list(struct arena *arena, struct free_list *free_list) {
    arena_flush_free_list(arena, free_list);
    memset(free_list->bins, 0, sizeof free_list->bins);
}

void arena_flush_and_forget(struct arena *arena) {
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        forget_free_list(arena, free_list);
    forget_free_list(arena, &arena->clean);
}
