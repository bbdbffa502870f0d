#include "client/src/pool/deferred.h"

#include <pthread.h>
#include <stdlib.h>

#include "client/src/base/background.h"
#include "client/src/pool/pool.h"
#include "common/clock.h"

struct deferred {
    struct list link;
    struct block_ref ref;
    struct fence fence; /* of the free; its timeline is held */
    struct fence_set uses;
};

static void delete_deferred(gpucache_pool *pool, struct deferred *deferred) {
    list_remove(&deferred->link);
    timeline_drop(deferred->fence.timeline);
    fence_set_clear(&deferred->uses);
    free(deferred);
    pool->deferred_count--;
}

bool deferred_add(const struct block_ref *ref, struct fence fence, struct fence_set *uses) {
    /* This also records the lazy ones, which must not cover what is queued after the free. */
    if (fences_poll(uses))
        return block_put(ref, fence);
    struct deferred *deferred = malloc(sizeof *deferred);
    if (!deferred)
        return false;
    *deferred = (struct deferred){.ref = *ref, .fence = fence, .uses = *uses};
    *uses = (struct fence_set){0};
    timeline_hold(fence.timeline);
    gpucache_pool *pool = ref->pool;
    pthread_mutex_lock(&pool->deferred_lock);
    list_append(&pool->deferred, &deferred->link);
    const bool is_first = pool->deferred_count++ == 0;
    pthread_mutex_unlock(&pool->deferred_lock);
    if (is_first)
        sweeper_tick_by(clock_ms() + DEFERRED_POLL_MS);
    return true;
}

static bool are_over(const struct fence_set *uses) {
    for (unsigned i = 0; i < uses->count; i++)
        if (!fence_is_complete(uses->fences[i]))
            return false;
    return true;
}

/* Each stream is asked once, however many blocks wait for it. */
static void poll_uses(const gpucache_pool *pool) {
    struct fence_set all = {0};
    LIST_FOR_EACH (struct deferred, deferred, &pool->deferred, link)
        for (unsigned i = 0; i < deferred->uses.count; i++)
            fence_set_add(&all, deferred->uses.fences[i]);
    fences_poll(&all);
    fence_set_clear(&all);
}

static bool join(const struct deferred *deferred, struct fence *fence) {
    struct fence_set all = {0};
    bool has_all = fence_set_add(&all, deferred->fence);
    for (unsigned i = 0; i < deferred->uses.count; i++)
        has_all &= fence_set_add(&all, deferred->uses.fences[i]);
    has_all = has_all &&
              streams_join(&all, NULL, 0, stream_of(deferred->fence.timeline)->context, fence) == 0;
    fence_set_clear(&all);
    return has_all;
}

static void put_back(gpucache_pool *pool, bool even_if_used) {
    if (pool->deferred_count == 0)
        return;
    pthread_mutex_lock(&pool->deferred_lock);
    poll_uses(pool);
    LIST_FOR_EACH (struct deferred, deferred, &pool->deferred, link) {
        struct fence fence = deferred->fence;
        if ((are_over(&deferred->uses) || (even_if_used && join(deferred, &fence))) &&
            block_put(&deferred->ref, fence))
            delete_deferred(pool, deferred);
    }
    pthread_mutex_unlock(&pool->deferred_lock);
}

void deferred_collect(gpucache_pool *pool) {
    put_back(pool, false);
}

void deferred_flush(gpucache_pool *pool) {
    put_back(pool, true);
}

void deferred_forget(gpucache_pool *pool) {
    LIST_FOR_EACH (struct deferred, deferred, &pool->deferred, link)
        delete_deferred(pool, deferred);
}
