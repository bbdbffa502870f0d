/* An allocation that has missed, on its way to a block. */
#pragma once

#include "client/include/gpucache.h"
#include "client/src/base/deadline.h"
#include "client/src/heap/arena.h"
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
