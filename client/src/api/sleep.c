/* Letting a pool's live blocks leave the GPU for a while. */
#include <errno.h>

#include "client/src/api/call.h"
#include "client/src/base/state.h"
#include "client/src/pool/lookup.h"
#include "client/src/pool/sleep.h"
#include "client/src/remote/activity.h"
#include "client/src/runtime/reset.h"

static int change(gpucache_pool *pool, int (*how)(gpucache_pool *pool, struct error *error),
                  struct error *error) {
    if (pool_check(pool, error) < 0)
        return -EINVAL;
    resets_notice_for(pool);
    activity_note();
    return how(pool, error);
}

int gpucache_pool_sleep(gpucache_pool *pool) {
    API_CALL(call);
    return process_is_exiting() ? 0 : api_result(&call, change(pool, pool_sleep, &call.error));
}

int gpucache_pool_wake(gpucache_pool *pool) {
    API_CALL(call);
    return api_result(&call, change(pool, pool_wake, &call.error));
}

static int note_mark(const struct block_ref *ref, enum gpucache_tag mark, struct error *error) {
    if (!ref->pool->options.swap)
        return 0;
    if (ref->pool->is_asleep)
        return pool_explain_asleep(error);
    struct block_extras *extras = ref->block->extras ? ref->block->extras : extras_new(NULL);
    if (!extras)
        return out_of_host_memory(error);
    lock_acquire(&ref->arena->lock);
    block_set_extras(ref->block, extras);
    extras->mark = mark;
    lock_release(&ref->arena->lock);
    swap_tag_range((const void *)ref->block->address, ref->block->requested, (enum piece_tag)mark);
    return 0;
}

static int mark_block(void *ptr, enum gpucache_tag mark, struct error *error) {
    if ((unsigned)mark > GPUCACHE_RESIDENT)
        return error_set(error, -EINVAL,
                         "%d is no mark; use GPUCACHE_KEEP, GPUCACHE_CONSTANT, "
                         "GPUCACHE_DISCARDABLE or GPUCACHE_RESIDENT",
                         (int)mark);
    resets_notice();
    struct block_ref ref;
    int r = 0;
    pthread_mutex_t *turn = claim_turn(ptr);
    pthread_mutex_lock(turn);
    const bool is_live = claim_anywhere(&ref, ptr);
    if (is_live) {
        r = note_mark(&ref, mark, error);
        unclaim(&ref);
    }
    pthread_mutex_unlock(turn);
    return is_live ? r : explain_bad_pointer(ptr, error);
}

int gpucache_mark(void *ptr, enum gpucache_tag mark) {
    API_CALL(call);
    return !ptr || process_is_exiting() ? 0 : api_result(&call, mark_block(ptr, mark, &call.error));
}
