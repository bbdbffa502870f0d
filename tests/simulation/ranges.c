/* Who may touch which bytes: live blocks, and the kernels that still run on freed ones. The streams
 * of a killed process never finish, so what it touched is never quiet again. */
#include <stdlib.h>

#include "tests/simulation/world.h"

uintptr_t chunk_address(const struct chunk *chunk) {
    return chunk->number.key * GIB;
}

void stream_finish(struct timeline *stream) {
    stream->completed = stream->epoch++;
}

bool chunk_is_quiet(struct chunk *chunk) {
    LIST_FOR_EACH (struct range, range, &chunk->ranges, link) {
        if (range->fence <= range->stream->completed) {
            list_remove(&range->link);
            free(range);
        }
    }
    return list_is_empty(&chunk->ranges);
}

/* With `is_ordered` the new user runs on the stream, behind the kernels that are on it. */
struct range *range_take(struct chunk *chunk, const struct block *block, struct timeline *stream,
                         bool is_ordered) {
    const uintptr_t start = block->address, end = start + block->size;
    EXPECT(start >= chunk_address(chunk) && end <= chunk_address(chunk) + chunk->size);
    chunk_is_quiet(chunk);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed one was unlinked */
    LIST_FOR_EACH (struct range, other, &chunk->ranges, link) {
        if (other->address >= end || start >= other->address + other->size)
            continue;
        EXPECT(other->fence != UINT64_MAX && other->stream == stream && is_ordered);
        seen.block_reused_behind_kernel++;
    }
    struct range *range = world_new(sizeof *range);
    *range = (struct range){
        .address = start, .size = block->size, .stream = stream, .fence = UINT64_MAX};
    list_append(&chunk->ranges, &range->link);
    return range;
}
