/* A hit's steps on a bare arena, as client/src/api/allocate.c and free.c take them. */
#pragma once

#include "client/src/heap/hit.h"

/* NULL if no such block is binned. */
static inline struct block *hit_unpark(struct arena *arena, const struct request *request) {
    struct free_list *free_list = arena_find_free_list(arena, request->timeline);
    struct fast_bin *bin = free_list ? free_list_bin(free_list, request->size) : NULL;
    struct block *block = bin && bin->size == request->size ? bin->top : NULL;
    if (block)
        fast_bin_pop(arena, bin, block, request->requested, &request->origin);
    return block;
}

/* False unless such a block is live. */
static inline bool hit_free(struct arena *arena, uintptr_t address, uint64_t size,
                            struct fence fence) {
    struct free_list *free_list = arena_open_free_list(arena, fence.timeline);
    struct block *block = table_get(arena, address);
    if (!free_list || !block || block->size != size || block_is_binned(block) || block->extras)
        return false;
    struct fast_bin *bin = free_list_bin(free_list, size);
    if (bin->size == size)
        fast_bin_push(arena, bin, block, fence.number);
    else
        arena_offer(arena, free_list, block, fence.number);
    return true;
}
