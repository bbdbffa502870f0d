/* Making room for a request: one table of steps, the cheapest first. A request takes only what it
 * lacks, and nothing is begun for one that all the steps together could not serve. */
#pragma once

#include "daemon/broker/schedule/reclaim.h"

/* Which memories can give. */
enum span { SPAN_MEMORY, SPAN_GPUS, SPAN_BUDGET };

struct need {
    const struct waiter *waiter;
    uint64_t bytes;
    struct reclaim_scope scope;
    enum span span;
    bool is_for_space; /* on the device, where the cache takes some; not for a share of it */
};

/* Each returns what would still be lacking. With 0, all is on its way. */
uint64_t pressure_relieve(const struct need *need);
/* The same, by the first step alone, which costs other processes nothing. */
uint64_t pressure_relieve_from_cache(const struct need *need);
