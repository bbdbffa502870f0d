#include "client/src/pool/lookup.h"

#include <errno.h>

#include "client/src/heap/hit.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/tcache.h"

static bool claim_in_arena(struct block_ref *ref, gpucache_pool *pool, struct arena *arena,
                           void *ptr) {
    lock_acquire(&arena->lock);
    *ref = (struct block_ref){pool, arena, arena_claim(arena, ptr)};
    lock_release(&arena->lock);
    return ref->block;
}

/* The likely arena comes first, so that threads do not take one another's locks. */
bool claim_in_pool(struct block_ref *ref, gpucache_pool *pool, void *ptr, gpu_stream handle) {
    const struct tcache_entry *entry = tcache_find(pool, handle, pool->context);
    const struct thread *thread = tcache.thread;
    struct arena *likely = pool->arenas[pool_first_arena(pool) + (entry    ? entry->home
                                                                  : thread ? thread->home
                                                                           : 0)];
    if (likely && claim_in_arena(ref, pool, likely, ptr))
        return true;
    POOL_FOR_EACH_ARENA (arena, pool)
        if (arena != likely && claim_in_arena(ref, pool, arena, ptr))
            return true;
    return false;
}

bool claim_in_default_pools(struct block_ref *ref, void *ptr, gpu_stream handle) {
    for (int index = 0; index < GPU_CONTEXTS_MAX; index++) {
        gpucache_pool *pool = pool_of_context_index(index);
        if (pool && claim_in_pool(ref, pool, ptr, handle))
            return true;
    }
    return false;
}

pthread_mutex_t *claim_turn(const void *ptr) {
    static pthread_mutex_t turns[64]; /* zeroed is glibc's PTHREAD_MUTEX_INITIALIZER */
    return &turns[map_hash((uintptr_t)ptr) >> 58];
}

void unclaim(const struct block_ref *ref) {
    lock_acquire(&ref->arena->lock);
    arena_relist(ref->arena, ref->block);
    lock_release(&ref->arena->lock);
}

struct search {
    const void *ptr;
    const char *owner;
};

static bool look_for_owner(gpucache_pool *pool, void *context) {
    struct search *search = context;
    POOL_FOR_EACH_ARENA (arena, pool) {
        lock_acquire(&arena->lock);
        const struct block *block = table_get(arena, (uintptr_t)search->ptr);
        if (block && !block_is_binned(block))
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
    struct block_ref *ref;
    void *ptr;
};

static bool try_pool(gpucache_pool *pool, void *context) {
    const struct wide_search *search = context;
    return !claim_in_pool(search->ref, pool, search->ptr, NULL);
}

bool claim_anywhere(struct block_ref *ref, void *ptr) {
    ref->block = NULL;
    if (!claim_in_default_pools(ref, ptr, NULL))
        pools_visit(try_pool, &(struct wide_search){ref, ptr});
    return ref->block;
}
