/* Cross-checks an arena's chains, lanes, table and counters. Only tests link it. */
#include <assert.h>

#include "client/src/heap/hit.h"

#undef NDEBUG

static uint64_t check_lane(const struct lane *lane) {
    uint64_t count = 0;
    for (unsigned word = 0; word < CLASS_WORDS; word++)
        assert((lane->summary >> word & 1) == (lane->words[word] != 0));
    for (int c = lane_class_below(lane, CLASS_COUNT); c >= 0;
         c = lane_class_below(lane, (unsigned)c)) {
        assert(lane->heads[c]);
        for (const struct block *block = lane->heads[c]; block; block = block->next, count++) {
            assert(block->lane == lane && *block->back == block && !block->note);
            assert(block->size_class == (unsigned)c && block_class(block) == (unsigned)c);
            assert(block->fence_number >= lane->oldest && block->fence_number <= lane->newest);
        }
    }
    return count;
}

/* Returns the blocks on the lane's stacks. */
static uint64_t check_stacks(struct arena *arena, struct lane *lane) {
    uint64_t parked = 0;
    unsigned open_count = 0;
    for (size_t i = 0; i < STACK_COUNT; i++) {
        const struct stack *stack = &lane->stacks[i];
        const bool is_open = lane->open[i / 64] >> (i % 64) & 1;
        assert(is_open == (stack->size - 1 < BYTES_MAX) && (is_open || !stack->top));
        assert(!is_open || lane_stack(lane, stack->size) == stack);
        open_count += is_open;
        for (const struct block *block = stack->top; block; block = block->below, parked++)
            assert(block->size == stack->size && block->note == BLOCK_PARKED &&
                   *table_find(arena, block->address) == block);
    }
    assert(open_count == lane->open_count);
    return parked;
}

void arena_check(struct arena *arena) {
    uint64_t parked = check_stacks(arena, &arena->clean);
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry)
        parked += check_stacks(arena, lane);
    assert(parked == arena_parked(arena));
    arena_flush(arena);
    assert(arena_parked(arena) == 0);
    uint64_t indexed = check_lane(&arena->clean);
    MAP_FOR_EACH (struct lane, lane, &arena->lanes, entry)
        indexed += check_lane(lane);

    uint64_t free_blocks = 0, listed = 0, live = 0, requested = 0, bytes = 0, idle = 0, busy = 0;
    LIST_FOR_EACH (struct segment, segment, &arena->segments, link) {
        uint64_t users = 0, size = 0;
        assert(!segment->first->left);
        for (const struct block *block = segment->first; block; block = block->right) {
            const struct block *right = block->right;
            assert(block->segment == segment && block->size > 0);
            assert(!right ||
                   (right->left == block && right->address == block->address + block->size));
            assert(!right || !block->lane || right->lane != block->lane);
            assert(!right || block->note != BLOCK_HOLE || right->note != BLOCK_HOLE);
            size += block->size;
            free_blocks += block->lane != NULL;
            if (block->lane || block->note == BLOCK_HOLE)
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
