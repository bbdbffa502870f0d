/* Segments entering and leaving an arena. */
#include <assert.h>
#include <stdlib.h>

#include "client/src/heap/hit.h"
#include "client/src/heap/range.h"

/* A segment serves the request that it came for, even if it is a batch of several such. */
static uint64_t min_request_for(const struct arena *arena, uint64_t segment_size, uint64_t size) {
    const uint64_t usual = sizing_min_request(&arena->sizing, segment_size);
    return size > 0 && size < usual ? sizing_min_request(&arena->sizing, size) : usual;
}

struct block *arena_add_segment(struct arena *arena, struct mapping *mapping, uintptr_t address,
                                uint64_t size, unsigned traits, const struct request *request) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct free_list *free_list = arena_open_free_list(
        arena, arena_free_lists_take_clean(arena, request->timeline) ? request->timeline : NULL);
    struct segment *segment = free_list ? malloc(sizeof *segment) : NULL;
    if (!segment)
        return NULL;
    const bool is_small = request->size < arena->sizing.small_below && size <= SEGMENT_UNIT;
    const bool is_whole = !is_small && arena->sizing.splitting == SPLIT_NEVER;
    const uint64_t usable = is_whole ? request->size : size;
    struct block *block = header_take(arena);
    *block = (struct block){.address = address, .size = usable, .segment = segment};
    *segment = (struct segment){
        .usable = usable,
        .min_request = is_small                   ? 0
                       : is_whole                 ? usable
                       : traits & SEGMENT_IS_PAGE ? sizing_min_request_of_page(size)
                                                  : min_request_for(arena, size, request->size),
        .first_class = is_small ? SMALL_CLASS_FIRST : 0,
        .size = size,
        .shared_size = traits & SEGMENT_IS_SHARED ? size : 0,
        .first = block,
        .mapping = mapping,
    };
    shelf_add(arena, segment, request->size);
    list_append(&arena->segments, &segment->link);
    list_append(&arena->idle, &segment->idle_link);
    arena->segment_bytes += size;
    arena->idle_bytes += size;
    free_list_expect(free_list, 0);
    free_list_insert(free_list, block);
    if (request->size == 0)
        return block;

    block = block_split(arena, block, request->size);
    block_make_live(arena, block, request->requested, &request->origin);
    return block;
}

void arena_drop_blocks(struct arena *arena, struct segment *segment) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    arena_flush(arena);
    for (struct block *block = segment->first; block; block = block->right) {
        if (block->free_list) {
            free_list_remove(block->free_list, block);
        } else if (block->is_hole) {
            hole_unlink(block);
        } else {
            arena_claim(arena, (const void *)block->address);
            arena->live -= block->size;
            arena->requested -= block->requested;
        }
        header_return(arena, block);
    }
}

struct mapping *arena_remove_segment(struct arena *arena, struct segment *segment) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    assert(!segment->range);
    arena_drop_blocks(arena, segment);
    segment_activate(arena, segment);
    list_remove(&segment->idle_link);
    shelf_remove(arena, segment);
    arena->shared_busy_bytes -= segment->shared_size;
    arena->segment_bytes -= segment->size;
    arena_publish(arena);
    list_remove(&segment->link);
    struct mapping *mapping = segment->mapping;
    free(segment);
    return mapping;
}

bool segment_collect_fences(const struct segment *segment, struct fence_set *set) {
    DEBUG_ASSERT(segment->users == segment->active); /* it has been flushed */
    for (const struct block *block = segment->first; block; block = block->right)
        if (block->free_list && !fence_set_add(set, block_fence(block)))
            return false;
    return true;
}

bool segment_is_settled(const struct segment *segment) {
    DEBUG_ASSERT(segment->users == segment->active); /* it has been flushed */
    for (const struct block *block = segment->first; block; block = block->right)
        if (!block->free_list || !fence_is_complete(block_fence(block)))
            return false;
    return true;
}

bool segment_serves(const struct arena *arena, const struct segment *segment, uint64_t size) {
    return segment->first_class == first_class_for(arena, size) &&
           segment->usual_min_request <= size && size <= segment->usable;
}
