/* Closing fast bins, which frees their blocks in earnest. */
#include <string.h>

#include "client/src/heap/hit.h"

static const struct size_span all_sizes = {0, UINT64_MAX};

void fast_bin_close(struct arena *arena, struct free_list *free_list, struct fast_bin *bin) {
    for (struct block *block = bin->top, *below; block; block = below) {
        below = block->below;
        arena->bin_pushes--;
        table_remove(arena, block);
        arena_merge(arena, free_list, block, block->fence_number);
    }
    bin->top = NULL;
    fast_bin_toggle(free_list, bin);
    free_list->open_count--;
}

/* Declares `bin`. The body may close it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_OPEN_BIN(bin, free_list)                                                          \
    for (size_t word = 0; word < LENGTH((free_list)->open) && (free_list)->open_count > 0; word++) \
        for (uint64_t bits = (free_list)->open[word]; bits; bits &= bits - 1)                      \
            for (struct fast_bin *bin =                                                            \
                     &(free_list)->bins[64 * word + (size_t)__builtin_ctzll(bits)];                \
                 bin; bin = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool is_within(uint64_t size, struct size_span sizes) {
    return size - sizes.least <= sizes.most - sizes.least;
}

static void flush_sizes(struct arena *arena, struct free_list *free_list, struct size_span sizes) {
    FOR_EACH_OPEN_BIN (bin, free_list)
        if (is_within(bin->size, sizes))
            fast_bin_close(arena, free_list, bin);
}

bool arena_flush_best_fit(struct arena *arena, struct free_list *free_list, uint64_t size) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct size_span sizes = {size, sizing_neighbours(&arena->sizing, size).most};
    struct fast_bin *best = NULL;
    FOR_EACH_OPEN_BIN (bin, free_list) {
        if (is_within(bin->size, sizes) && bin->top && block_serves(bin->top, size)) {
            best = bin;
            sizes.most = bin->size;
        }
    }
    if (best)
        fast_bin_close(arena, free_list, best);
    return best;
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
