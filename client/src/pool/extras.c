#include "client/src/pool/extras.h"

#include <stdlib.h>
#include <string.h>

#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"

struct block_extras *extras_new(const char *label) {
    const size_t length = label ? strnlen(label, LABEL_BYTES_MAX) : 0;
    struct block_extras *extras = calloc(1, sizeof *extras + length + 1);
    if (extras && label)
        memcpy(extras->label, label, length);
    return extras;
}

void extras_free(struct block_extras *extras) {
    if (extras)
        fence_set_clear(&extras->uses);
    free(extras);
}

bool block_put_locked(const struct block_ref *ref, struct fence fence) {
    struct block *block = ref->block;
    if (!arena_open_free_list(ref->arena, fence.timeline))
        return false;
    if (block->extras) {
        block->address -= block->extras->offset;
        extras_free(block->extras);
        block->extras = NULL;
    }
    return arena_put(ref->arena, block, fence);
}

bool block_put(const struct block_ref *ref, struct fence fence) {
    struct arena *arena = ref->arena;
    struct segment *segment = ref->block->segment;
    const bool is_uncached = ref->block->size > arena->sizing.cached_max;
    lock_acquire(&arena->lock);
    const bool is_put = block_put_locked(ref, fence);
    const bool is_idle = segment->active == 0;
    const bool may_exceed = (is_idle || segment->range) && arena_may_exceed_limit(arena);
    if (is_idle && is_uncached && segment_give_up_now(ref->pool, arena, segment))
        segment = NULL;
    lock_release(&arena->lock);
    if (may_exceed)
        pool_shed(ref->pool, arena, segment);
    return is_put;
}
