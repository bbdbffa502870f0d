/* The placement rules: how a request is rounded, and which segments serve it. */
#pragma once

#include "common/bytes.h"
#include "common/options.h"

struct shape {
    uint64_t round_mask;  /* sizes are multiples of this plus one */
    uint64_t small_below; /* smaller blocks share SEGMENT_UNIT segments, apart from larger ones */
    uint64_t split_ratio; /* in millionths */
    /* No segment above reach_factor * size + reach_bytes serves a request of `size`. */
    uint64_t reach_factor, reach_bytes;
    bool same_stream; /* a freed block is reusable at once on its stream */
};

/* What to lease for a block that misses. */
struct lease_sizes {
    uint64_t preferred, least;
};

void shape_init(struct shape *shape, const struct options *options);

ALWAYS_INLINE uint64_t shape_round(const struct shape *shape, uint64_t size) {
    return (size + shape->round_mask) & ~shape->round_mask;
}

struct lease_sizes shape_lease_sizes(const struct shape *shape, uint64_t size);
/* The smallest block that may be carved from a segment for large blocks. */
uint64_t shape_min_request(const struct shape *shape, uint64_t segment_size);
