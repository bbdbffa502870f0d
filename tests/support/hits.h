/* A hit's steps on a bare arena, as client/src/api/allocate.c and free.c take them. */
#pragma once

#include "client/src/heap/hit.h"

/* NULL if no such block is parked. */
static inline struct block *hit_unpark(struct arena *arena, const struct request *request) {
    struct lane *lane = arena_find_lane(arena, request->timeline);
    struct stack *stack = lane ? lane_stack(lane, request->size) : NULL;
    struct block *block = stack && stack->size == request->size ? stack->top : NULL;
    if (block) {
        block_unpark(arena, stack, block);
        block_count_in(arena, block, request->requested, &request->origin);
    }
    return block;
}

/* False unless such a block is live. */
static inline bool hit_free(struct arena *arena, uintptr_t address, uint64_t size,
                            struct fence fence) {
    struct lane *lane = arena_open_lane(arena, fence.timeline);
    struct block **link = table_find(arena, address);
    if (!lane || !*link || (*link)->size != size || (*link)->note)
        return false;
    struct stack *stack = lane_stack(lane, size);
    if (stack->size == size)
        block_park(arena, stack, *link, fence.number);
    else
        arena_offer(arena, lane, link, fence.number);
    return true;
}
