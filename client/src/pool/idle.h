/* Choosing the idle segments to give up, for whoever needs memory. */
#pragma once

#include "client/src/backing/memory.h"
#include "client/src/heap/arena.h"

struct trim_request {
    uint64_t bytes;
    uint64_t wanted_size; /* one segment that suits this is enough; or 0 */
    enum {
        FROM_LEASED,  /* what a daemon granted */
        FROM_COUNTED, /* also what was allocated while there was none */
        FROM_ANY,
    } from;
    bool only_settled; /* what the GPU is done with */
};

/* Each queues segments for source_flush(), and returns the bytes queued. */
uint64_t pool_give_up(gpucache_pool *pool, struct trim_request trim);
uint64_t pools_give_up(struct memory *memory, struct trim_request trim);
/* Gives up the arena's idle segments while the pool is over its limit; first `newest`, which is
 * only compared, as it may be gone. */
void pool_shed(gpucache_pool *pool, struct arena *arena, const struct segment *newest);
/* With the arena's lock held. Returns the bytes given up. */
uint64_t segment_give_up(gpucache_pool *pool, struct arena *arena, struct segment *segment);
/* The same for one whose last block has just been freed. Returns whether it has gone. */
bool segment_give_up_now(gpucache_pool *pool, struct arena *arena, struct segment *segment);

/* Asks CUDA about the arena's fences and frees for all what they no longer hold back. The lock must
 * not be held. */
void arena_refresh(struct arena *arena, const struct timeline *except);
