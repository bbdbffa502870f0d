/* Taking a block for a request, from the free lists, the fast bins or the shelf. */
#include "client/src/heap/hit.h"

static struct block *find(struct arena *arena, const struct request *request) {
    const struct free_list *free_list =
        request->timeline ? arena_find_free_list(arena, request->timeline) : NULL;
    return arena_find(arena, free_list ? free_list : &arena->clean, request->size);
}

struct block *arena_take(struct arena *arena, const struct request *request) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct block *block = find(arena, request);
    if (!block && arena_binned(arena) > 0) {
        arena_flush_for(arena, request->size);
        block = find(arena, request);
    }
    /* A run comes before a lease, and so before what stands in for one. */
    struct run_search search = {.request = request, .awaited = &(struct fence_set){0}};
    if (!block && !list_is_empty(&arena->shelf.segments) &&
        (block = arena_find_run(arena, &search)))
        return arena_take_run(arena, block, request);
    while (!block && arena_unshelve(arena, request->size))
        block = find(arena, request);
    if (block) {
        block = block_split(arena, block, request->size);
        block_make_live(arena, block, request->requested, &request->origin);
    }
    return block;
}
