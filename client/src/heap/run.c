/* Runs of free neighbours. Only a miss looks for them. */
#include <assert.h>

#include "client/src/heap/hit.h"

/* An ordinary miss looks at this many of a free list's blocks, the largest first, and at none below
 * this part of the request, so that its cost does not grow with the heap. */
enum { VISITS_MAX = 256, SMALLEST_PART = 4 };

struct best_run {
    struct block *first;
    uint64_t size;
};

static bool is_usable_at_once(const struct block *block, const struct request *request) {
    return block->free_list->timeline == request->timeline || fence_is_complete(block_fence(block));
}

static bool is_acceptable(const struct block *block, const struct run_search *search) {
    if (!block || !block->free_list)
        return false;
    if (is_usable_at_once(block, search->request))
        return true;
    if (search->only_recorded && block->fence_number >= block->free_list->timeline->epoch)
        return false;
    return search->awaited ? fence_set_covers(search->awaited, block_fence(block))
                           : !block->free_list->timeline->is_private;
}

static void consider(const struct arena *arena, struct block *block, struct run_search *search,
                     struct best_run *best) {
    const uint64_t size = search->request->size;
    if (!is_acceptable(block, search))
        return;
    search->fenced_bytes += is_usable_at_once(block, search->request) ? 0 : block->size;
    if (!search->last_resort && block->segment->min_request > size)
        return;
    struct best_run run = {block, block->size};
    for (struct block *b = block->right; run.size < size && is_acceptable(b, search); b = b->right)
        run.size += b->size;
    while (run.size < size && is_acceptable(run.first->left, search)) {
        run.first = run.first->left;
        run.size += run.first->size;
    }
    /* Under direct, sizes are not rounded, so what is left behind a block may start anywhere. */
    const bool is_aligned = run.first->address % arena->sizing.alignment == 0;
    if (is_aligned && run.size >= size && (!best->first || run.size < best->size))
        *best = run;
}

static void search_free_list(const struct arena *arena, const struct free_list *free_list,
                             struct run_search *search, struct best_run *best) {
    const uint64_t size = search->request->size;
    const unsigned first_class = first_class_for(arena, size);
    const unsigned end = search->last_resort || first_class ? CLASS_COUNT : SMALL_CLASS_FIRST;
    const int lowest =
        search->last_resort ? 0 : (int)(first_class + size_class_of(size / SMALLEST_PART));
    uint64_t visits = search->last_resort ? UINT64_MAX : VISITS_MAX;
    for (int c = free_list_class_below(free_list, end); c >= lowest && visits;
         c = free_list_class_below(free_list, (unsigned)c))
        for (struct block *block = free_list->heads[c]; block && visits;
             block = block->next, visits--)
            consider(arena, block, search, best);
}

struct block *arena_find_run(struct arena *arena, struct run_search *search) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct best_run best = {0};
    if (search->last_resort)
        arena_flush(arena);
    else
        arena_flush_for(arena, search->request->size);
    search_free_list(arena, &arena->clean, search, &best);
    MAP_FOR_EACH (struct free_list, free_list, &arena->free_lists, entry)
        search_free_list(arena, free_list, search, &best);
    return best.first;
}

bool run_collect_fences(const struct block *first, const struct request *request,
                        struct fence_set *set) {
    for (const struct block *b = first; b && b->address < first->address + request->size;
         b = b->right)
        if (!is_usable_at_once(b, request) && !fence_set_add(set, block_fence(b)))
            return false;
    return true;
}

struct block *arena_take_run(struct arena *arena, struct block *first,
                             const struct request *request) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *block = block_split(arena, first, min_u64(first->size, request->size));
    while (block->size < request->size) {
        assert(block->right && block->right->free_list);
        struct block *part = block_split(arena, block->right,
                                         min_u64(block->right->size, request->size - block->size));
        block->size += part->size;
        block_dissolve(arena, part);
    }
    block_make_live(arena, block, request->requested, &request->origin);
    if (block->size < block->segment->min_request ||
        block->segment->first_class != first_class_for(arena, block->size))
        block->bin_offset = NO_BIN;
    return block;
}
