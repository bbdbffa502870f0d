#include "client/src/diagnostics/blocks.h"

#include <stdlib.h>
#include <string.h>

#include "client/src/heap/hit.h"
#include "client/src/heap/range.h"
#include "client/src/pool/extras.h"
#include "client/src/pool/pool.h"

static bool add_copy(struct block_copies *copies, const struct block *block, bool is_live) {
    if (copies->count == copies->capacity) {
        const size_t capacity = 2 * copies->capacity + 64;
        struct block_copy *items = realloc(copies->items, capacity * sizeof *items);
        if (!items)
            return false;
        copies->items = items;
        copies->capacity = capacity;
    }
    const bool has_extras = is_live && block->extras;
    struct block_copy *copy = &copies->items[copies->count++];
    *copy = (struct block_copy){(void *)block->address, is_live ? block->requested : 0, block->size,
                                has_extras ? strdup(block->extras->label) : NULL, is_live};
    return !has_extras || copy->label;
}

static bool copy_segment(const struct arena *arena, const struct segment *segment, bool with_free,
                         struct block_copies *copies) {
    for (const struct block *block = segment->first; block; block = block->right) {
        const bool is_listed = !block->free_list && table_get(arena, block->address) == block;
        const bool is_free = block->free_list || (is_listed && block_is_binned(block));
        if ((is_free ? with_free : is_listed) && !add_copy(copies, block, !is_free))
            return false;
    }
    return true;
}

static bool copy_arena(struct arena *arena, bool with_free, struct block_copies *copies) {
    bool has_all = true;
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link)
        has_all = has_all && copy_segment(arena, segment, with_free, copies);
    LIST_FOR_EACH (struct range, range, &arena->ranges, link)
        has_all = has_all && copy_segment(arena, &range->blocks, with_free, copies);
    return has_all;
}

static int by_address(const void *a, const void *b) {
    const uintptr_t x = (uintptr_t)((const struct block_copy *)a)->ptr,
                    y = (uintptr_t)((const struct block_copy *)b)->ptr;
    return (x > y) - (x < y);
}

int blocks_copy(gpucache_pool *pool, bool with_free, struct block_copies *copies,
                struct error *error) {
    bool has_all = true;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        has_all &= copy_arena(arena, with_free, copies);
        lock_release(&arena->lock);
    }
    if (!has_all) {
        blocks_clear(copies);
        return out_of_host_memory(error);
    }
    if (copies->count > 1)
        qsort(copies->items, copies->count, sizeof *copies->items, by_address);
    return 0;
}

void blocks_clear(struct block_copies *copies) {
    for (size_t i = 0; i < copies->count; i++)
        free(copies->items[i].label);
    free(copies->items);
    *copies = (struct block_copies){0};
}
