/* Who may touch which bytes: live blocks, and the kernels that still run on freed ones. The streams
 * of a killed process never finish, so what it touched is never quiet again. */
#include <stdlib.h>

#include "tests/simulation/world.h"

void stream_finish(struct timeline *stream) {
    stream->completed = stream->epoch++;
}

bool chunk_is_quiet(struct chunk *chunk) {
    LIST_FOR_EACH (struct use, use, &chunk->uses, link) {
        if (use->fence <= use->stream->completed) {
            list_remove(&use->link);
            free(use);
        }
    }
    return list_is_empty(&chunk->uses);
}

void use_begin(struct held *held, struct chunk *chunk, uint64_t from, uint64_t to,
               bool is_ordered) {
    EXPECT(from < to && to <= chunk->size);
    chunk_is_quiet(chunk);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed one was unlinked */
    LIST_FOR_EACH (struct use, other, &chunk->uses, link) {
        if (other->from >= to || from >= other->to)
            continue;
        EXPECT(other->fence != UINT64_MAX && other->stream == held->stream && is_ordered);
        seen.block_reused_behind_kernel++;
    }
    struct use *use = world_new(sizeof *use);
    *use = (struct use){
        .next = held->uses, .from = from, .to = to, .stream = held->stream, .fence = UINT64_MAX};
    list_append(&chunk->uses, &use->link);
    held->uses = use;
}
