/* Taking a block for a request, from the free lists, the fast bins or the shelf. */
#include "client/src/heap/hit.h"

/* A flush makes later hits carve their blocks anew, so it takes one size if that is enough.
 * An arena with pages is short of room, and settles sooner if it merges all that it can. */
static struct block *find_or_flush(struct arena *arena, struct free_list *free_list,
                                   uint64_t size) {
    struct block *block = arena_find(arena, free_list, size);
    if (block || arena_binned(arena) == 0)
        return block;
    if (arena->page_bytes == 0 && arena_flush_best_fit(arena, free_list, size) &&
        (block = arena_find(arena, free_list, size)))
        return block;
    arena_flush_for(arena, size);
    return arena_find(arena, free_list, size);
}

struct block *arena_take(struct arena *arena, const struct request *request) {
    DEBUG_ASSERT(lock_is_held(&arena->lock));
    struct free_list *free_list = arena_find_free_list(arena, request->timeline);
    if (!free_list)
        free_list = &arena->clean;
    struct block *block = find_or_flush(arena, free_list, request->size);
    /* A run comes before a lease, and so before what stands in for one. */
    struct run_search search = {.request = request, .awaited = &(struct fence_set){0}};
    if (!block && !list_is_empty(&arena->shelf.segments) &&
        (block = arena_find_run(arena, &search)))
        return arena_take_run(arena, block, request);
    while (!block && arena_unshelve(arena, request->size))
        block = arena_find(arena, free_list, request->size);
    if (block) {
        block = block_split(arena, block, request->size);
        block_make_live(arena, block, request->requested, &request->origin);
    }
    return block;
}
