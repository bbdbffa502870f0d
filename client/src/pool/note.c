#include "client/src/pool/note.h"

#include <stdlib.h>
#include <string.h>

#include "client/src/pool/idle.h"
#include "client/src/pool/pool.h"

struct note *note_new(const char *label) {
    const size_t length = label ? strnlen(label, LABEL_BYTES_MAX) : 0;
    struct note *note = calloc(1, sizeof *note + length + 1);
    if (note && label)
        memcpy(note->label, label, length);
    return note;
}

void note_free(struct note *note) {
    if (note)
        fence_set_clear(&note->uses);
    free(note);
}

bool claim_put_locked(const struct claim *claim, struct fence fence) {
    struct block *block = claim->block;
    if (!arena_open_lane(claim->arena, fence.timeline))
        return false;
    if (block->note) {
        block->address -= block->note->offset;
        note_free(block->note);
        block->note = NULL;
    }
    return arena_put(claim->arena, block, fence);
}

bool claim_put(const struct claim *claim, struct fence fence) {
    struct arena *arena = claim->arena;
    const struct segment *segment = claim->block->segment;
    lock_acquire(&arena->lock);
    const bool is_put = claim_put_locked(claim, fence);
    const bool may_exceed = (segment->active == 0 && arena_may_exceed_limit(arena)) ||
                            claim->pool->watchers & WATCH_PAGES;
    lock_release(&arena->lock);
    if (may_exceed)
        pool_shed(claim->pool, arena, segment);
    return is_put;
}
