/* Setting the segments of an empty arena aside, so that work which repeats is placed as before. */
#include "client/src/heap/hit.h"

#define SHELVED UINT64_MAX /* as a min_request, it strands all the segment's blocks */

/* Shelving costs a little for each segment, so an arena that empties all the time skips it. */
enum { SHELVE_ALLOCATIONS_MIN = 256, SHELVE_ALLOCATIONS_PER_SEGMENT = 4 };

void shelf_add(struct arena *arena, struct segment *segment, uint64_t request_size) {
    segment->usual_min_request = segment->min_request;
    segment->leased_for = request_size;
    list_append(&arena->shelf.taken, &segment->shelf_link);
    arena->shelf.taken_count++;
    arena->shelf.peak = max_u64(arena->shelf.peak, arena->live + request_size);
}

void shelf_remove(struct arena *arena, struct segment *segment) {
    list_remove(&segment->shelf_link);
    arena->shelf.taken_count -= segment->min_request != SHELVED;
}

static void set_min_request(struct segment *segment, uint64_t min_request) {
    segment->min_request = min_request;
    for (struct block *block = segment->first; block; block = block->right)
        if (block->free_list)
            free_list_reclassify(block->free_list, block);
}

void arena_shelve(struct arena *arena) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct shelf *shelf = &arena->shelf;
    const uint64_t allocations = arena_allocations(arena) - shelf->filled_at;
    if (shelf->taken_count < 2 || arena->page_bytes > 0 ||
        allocations < SHELVE_ALLOCATIONS_MIN + SHELVE_ALLOCATIONS_PER_SEGMENT * shelf->taken_count)
        return;
    arena_flush_and_forget(arena);
    shelf->filled_at = arena_allocations(arena);
    shelf->taken_count = 0;
    struct list *first_shelved = shelf->segments.next;
    LIST_FOR_EACH (struct segment, segment, &shelf->taken, shelf_link) {
        set_min_request(segment, SHELVED);
        list_move(first_shelved, &segment->shelf_link);
    }
}

/* An arena that holds little more than its peak cannot afford what a long-lived block would pin in
 * a larger segment than a lease would bring. Work that has fitted once could then fail when it
 * repeats. */
static bool is_tight(const struct arena *arena) {
    return arena->segment_bytes < arena->shelf.peak + arena->shelf.peak / 8;
}

bool arena_unshelve(struct arena *arena, uint64_t size) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct shelf *shelf = &arena->shelf;
    if (list_is_empty(&shelf->segments))
        return false;
    const uint64_t as_leased =
        sizing_lease_sizes(&arena->sizing, size, (struct growth){arena->segment_bytes, 0})
            .preferred;
    const uint64_t largest = is_tight(arena) ? as_leased + as_leased / 8 : UINT64_MAX;
    struct segment *best = NULL;
    LIST_FOR_EACH (struct segment, segment, &shelf->segments, shelf_link) {
        /* When work repeats, the first on the shelf is the one that was leased at this point. */
        const bool is_next = shelf->segments.next == &segment->shelf_link;
        if (!segment_serves(arena, segment, size) ||
            (segment->size > largest && !(is_next && segment->leased_for == size)))
            continue;
        if (!best || segment->size < best->size || segment->size == as_leased)
            best = segment;
        if (is_next || segment->size == as_leased)
            break;
    }
    if (best) {
        set_min_request(best, best->usual_min_request);
        list_move(&shelf->taken, &best->shelf_link);
        shelf->taken_count++;
    }
    return best;
}
