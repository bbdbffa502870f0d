/* Segments entering and leaving an arena. */
#include <stdlib.h>

#include "client/src/heap/hit.h"
#include "client/src/heap/hole.h"

#define SHELVED UINT64_MAX /* as a min_request, it strands all the segment's blocks */

/* Shelving costs a little for each segment, so an arena that empties all the time skips it. */
enum { SHELVE_ALLOCATIONS_MIN = 256, SHELVE_ALLOCATIONS_PER_SEGMENT = 4 };

struct block *arena_add_segment(struct arena *arena, struct mapping *mapping, uintptr_t address,
                                uint64_t size, bool is_shared, const struct request *request) {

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
        .min_request = is_small   ? 0
                       : is_whole ? usable
                                  : sizing_min_request(&arena->sizing, size),
        .first_class = is_small ? SMALL_CLASS_FIRST : 0,
        .size = size,
        .shared_size = is_shared ? size : 0,
        .first = block,
        .mapping = mapping,
    };
    segment->usual_min_request = segment->min_request;
    list_append(&arena->unshelved, &segment->shelf_link);
    arena->unshelved_count++;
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

struct mapping *arena_remove_segment(struct arena *arena, struct segment *segment) {
    arena_flush(arena);
    for (struct block *block = segment->first; block; block = block->right) {
        if (block->free_list) {
            free_list_remove(block->free_list, block);
        } else if (block_is_hole(block)) {
            hole_unlink(block);
        } else {
            arena_claim(arena, (const void *)block->address);
            arena->live -= block->size;
            arena->requested -= block->requested;
        }
        header_return(arena, block);
    }
    segment_activate(arena, segment);
    list_remove(&segment->idle_link);
    list_remove(&segment->shelf_link);
    arena->unshelved_count -= !segment->range && segment->min_request != SHELVED;
    arena->shared_busy_bytes -= segment->shared_size;
    arena->segment_bytes -= segment->size;
    arena_publish(arena);
    list_remove(&segment->link);
    struct mapping *mapping = segment->mapping;
    free(segment);
    return mapping;
}

bool segment_collect_fences(const struct segment *segment, struct fence_set *set) {
    for (const struct block *block = segment->first; block; block = block->right)
        if (block->free_list && !fence_set_add(set, block_fence(block)))
            return false;
    return true;
}

bool segment_is_settled(const struct segment *segment) {
    for (const struct block *block = segment->first; block; block = block->right)
        if (!block->free_list || !fence_is_complete(block_fence(block)))
            return false;
    return true;
}

bool segment_serves(const struct arena *arena, const struct segment *segment, uint64_t size) {
    return segment->first_class == first_class_for(arena, size) &&
           segment->usual_min_request <= size && size <= segment->usable;
}

static void set_min_request(struct segment *segment, uint64_t min_request) {
    segment->min_request = min_request;
    for (struct block *block = segment->first; block; block = block->right)
        if (block->free_list)
            free_list_reclassify(block->free_list, block);
}

void arena_shelve(struct arena *arena) {
    const uint64_t allocations = arena_allocations(arena) - arena->shelved_at;
    if (arena->unshelved_count < 2 ||
        allocations <
            SHELVE_ALLOCATIONS_MIN + SHELVE_ALLOCATIONS_PER_SEGMENT * arena->unshelved_count)
        return;
    arena_flush_and_forget(arena);
    arena->shelved_at = arena_allocations(arena);
    arena->unshelved_count = 0;
    struct list *first_shelved = arena->shelf.next;
    LIST_FOR_EACH (struct segment, segment, &arena->unshelved, shelf_link) {
        set_min_request(segment, SHELVED);
        list_move(first_shelved, &segment->shelf_link);
    }
}

/* An arena that holds little more than its peak cannot afford what a long-lived block would pin in
 * a larger segment than a lease would bring. Work that has fitted once could then fail when it
 * repeats. */
static bool is_tight(const struct arena *arena) {
    const uint64_t peak = atomic_load_explicit(&arena->live_mark, memory_order_relaxed);
    return arena->segment_bytes < peak + peak / 8;
}

bool arena_unshelve(struct arena *arena, uint64_t size) {
    const uint64_t as_leased = sizing_lease_sizes(&arena->sizing, size).preferred;
    const uint64_t largest = is_tight(arena) ? as_leased + as_leased / 8 : UINT64_MAX;
    struct segment *best = NULL;
    LIST_FOR_EACH (struct segment, segment, &arena->shelf, shelf_link) {
        if (!segment_serves(arena, segment, size) || segment->size > largest)
            continue;
        /* When work repeats, the first on the shelf is the one that was leased at this point. */
        const bool is_next = arena->shelf.next == &segment->shelf_link;
        if (!best || segment->size < best->size || segment->size == as_leased)
            best = segment;
        if (is_next || segment->size == as_leased)
            break;
    }
    if (best) {
        set_min_request(best, best->usual_min_request);
        list_move(&arena->unshelved, &best->shelf_link);
        arena->unshelved_count++;
    }
    return best;
}
