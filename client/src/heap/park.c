/* Opening and closing the stacks of parked blocks. */
#include <assert.h>
#include <string.h>

#include "client/src/heap/hit.h"

static const struct size_span all_sizes = {0, UINT64_MAX};

static bool is_open(const struct lane *lane, const struct stack *stack) {
    const size_t index = (size_t)(stack - lane->stacks);
    return lane->open[index / 64] >> (index % 64) & 1;
}

static void open_or_close(struct lane *lane, struct stack *stack) {
    const size_t index = (size_t)(stack - lane->stacks);
    lane->open[index / 64] ^= (uint64_t)1 << (index % 64);
    stack->size = ~stack->size;
}

static void close_stack(struct arena *arena, struct lane *lane, struct stack *stack) {
    for (struct block *block = stack->top, *below; block; block = below) {
        below = block->below;
        block->note = NULL;
        arena->parks--;
        struct block **link = table_find(arena, block->address);
        assert(*link == block);
        table_remove(arena, link);
        arena_merge(arena, lane, block, block->fence_number);
    }
    stack->top = NULL;
    open_or_close(lane, stack);
    lane->open_count--;
}

bool arena_offer(struct arena *arena, struct lane *lane, struct block **link,
                 uint64_t fence_number) {
    struct block *block = *link;
    struct stack *stack = lane_stack_at(lane, block->stack_offset);
    if (stack->size == ~block->size && block->size < arena->shape.park_below) {
        open_or_close(lane, stack);
        lane->open_count++;
        return block_park(arena, stack, block, fence_number);
    }
    table_remove(arena, link);
    if (is_open(lane, stack))
        close_stack(arena, lane, stack);
    stack->size = ~block->size;
    const bool is_idle = block_count_out(arena, block);
    arena_merge(arena, lane, block, fence_number);
    return is_idle;
}

static void flush_sizes(struct arena *arena, struct lane *lane, struct size_span sizes) {
    for (size_t word = 0; word < LENGTH(lane->open) && lane->open_count > 0; word++) {
        for (uint64_t bits = lane->open[word]; bits; bits &= bits - 1) {
            struct stack *stack = &lane->stacks[64 * word + (size_t)__builtin_ctzll(bits)];
            if (stack->size - sizes.least <= sizes.most - sizes.least)
                close_stack(arena, lane, stack);
        }
    }
}

static void flush_lanes(struct arena *arena, struct size_span sizes) {
    if (arena_parked(arena) == 0)
        return;
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry)
        flush_sizes(arena, lane, sizes);
    flush_sizes(arena, &arena->clean, sizes);
}

void arena_flush(struct arena *arena) {
    flush_lanes(arena, all_sizes);
}

void arena_flush_for(struct arena *arena, uint64_t size) {
    flush_lanes(arena, shape_neighbours(&arena->shape, size));
}

void arena_flush_lane(struct arena *arena, struct lane *lane) {
    flush_sizes(arena, lane, all_sizes);
}

static void forget_lane(struct arena *arena, struct lane *lane) {
    arena_flush_lane(arena, lane);
    memset(lane->stacks, 0, sizeof lane->stacks);
}

void arena_flush_and_forget(struct arena *arena) {
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry)
        forget_lane(arena, lane);
    forget_lane(arena, &arena->clean);
}
