/* Finding a block when the asker's own free blocks have none. In order of cost:
 *
 *   1. blocks that other streams have finished with;
 *   2. idle segments of other arenas;
 *   3. a new segment, from memory that is free or that other processes have idle;
 *   4. a wait for other streams, which comes before 3 beyond max_fenced_bytes;
 *   5. a new segment in place of the process's own idle ones;
 *   6. any free range of the pool, against the placement rules;
 *   7. a wait for the process's own kernels, however long, if they hold up enough memory;
 *   8. a wait for other processes.
 *
 * No arena's lock is held during a CUDA call or a message. */
#pragma once

#include "client/src/heap/arena.h"
#include "client/src/source/request.h"
#include "client/src/stream/stream.h"

struct placement {
    gpucache_pool *pool;
    struct arena *arena; /* the asker's own; then the one that the block is in */
    unsigned home;       /* of the asker's own */
    struct request request;
    /* A stream that may be made to wait for other streams' fences, or NULL if only the CPU can. */
    const struct stream *waiter;
    bool is_capturing; /* so it cannot wait for a capture to end */
    struct deadline deadline;
    struct block *block;
    bool is_new; /* it needed a new segment */
};

/* Gives the pool a segment for which there is no request yet. */
int pool_reserve(gpucache_pool *pool, uint64_t size, struct error *error);
/* Finds the request a block, by any means. */
int pool_place(struct placement *placement, struct error *error);

enum urgency {
    ONLY_IF_SPARE, /* as in struct lease_request */
    WITHOUT_WAITING,
    WAITING, /* for what is left of wait_ms */
};

/* Gets a segment, or with `page` a page, and counts it into the pool. */
int pool_obtain(struct placement *placement, struct lease_sizes sizes,
                const struct page_request *page, enum urgency urgency, struct mapping **mapping,
                struct error *error);
