#include "client/src/pool/claim.h"

#include <errno.h>

#include "client/src/heap/hit.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/thread.h"

static bool claim_in_arena(struct claim *claim, gpucache_pool *pool, struct arena *arena,
                           void *ptr) {
    lock_acquire(&arena->lock);
    *claim = (struct claim){pool, arena, arena_claim(arena, ptr)};
    lock_release(&arena->lock);
    return claim->block;
}

/* The likely arena comes first, so that threads do not take one another's locks. */
bool claim_in_pool(struct claim *claim, gpucache_pool *pool, void *ptr, gpu_stream handle) {
    const struct route *route = route_find(pool, handle, memory_stream_device(pool->memory));
    const struct thread *thread = thread_cache.thread;
    struct arena *likely = pool->arenas[pool_first_arena(pool) + (route    ? route->home
                                                                  : thread ? thread->home
                                                                           : 0)];
    if (likely && claim_in_arena(claim, pool, likely, ptr))
        return true;
    POOL_FOR_EACH_ARENA (arena, pool)
        if (arena != likely && claim_in_arena(claim, pool, arena, ptr))
            return true;
    return false;
}

bool claim_in_default_pools(struct claim *claim, void *ptr, gpu_stream handle) {
    for (int device = 0; device < GPU_DEVICES_MAX; device++) {
        gpucache_pool *pool = pool_of_device(device);
        if (pool && claim_in_pool(claim, pool, ptr, handle))
            return true;
    }
    return false;
}

void unclaim(const struct claim *claim) {
    lock_acquire(&claim->arena->lock);
    arena_relist(claim->arena, claim->block);
    lock_release(&claim->arena->lock);
}

struct search {
    const void *ptr;
    const char *owner;
};

static bool look_for_owner(gpucache_pool *pool, void *context) {
    struct search *search = context;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        const struct block *block = *table_find(arena, (uintptr_t)search->ptr);
        if (block && block->note != BLOCK_PARKED)
            search->owner = pool->is_default
                                ? "gpucache_malloc(); free it with gpucache_free()"
                                : "another pool; free it with gpucache_pool_free() on that pool";
        lock_release(&arena->lock);
    }
    return !search->owner;
}

int explain_bad_pointer(const void *ptr, struct error *error) {
    struct search search = {ptr, NULL};
    pools_visit(look_for_owner, &search);
    if (search.owner)
        return error_set(error, -EINVAL, "%p is from %s", ptr, search.owner);
    if (mappings_have(ptr))
        return error_set(
            error, -EINVAL,
            "%p is not a live block: this is a double free, or it points inside a block", ptr);
    return error_set(error, -EINVAL,
                     "%p is not a live block: it is foreign to gpucache, or this is a double free",
                     ptr);
}

struct wide_search {
    struct claim *claim;
    void *ptr;
};

static bool try_pool(gpucache_pool *pool, void *context) {
    const struct wide_search *search = context;
    return !claim_in_pool(search->claim, pool, search->ptr, NULL);
}

bool claim_anywhere(struct claim *claim, void *ptr) {
    claim->block = NULL;
    if (!claim_in_default_pools(claim, ptr, NULL))
        pools_visit(try_pool, &(struct wide_search){claim, ptr});
    return claim->block;
}
