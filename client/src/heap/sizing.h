/* The placement rules: how a request is rounded, and which segments serve it. A policy is a preset
 * of these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/bytes.h"
#include "common/options.h"

enum { BINS_MAX = 47, CUDA_ALIGNMENT = 256 };

struct sizing {
    uint64_t round_mask;  /* if rounding is plain, sizes are multiples of this plus one */
    uint64_t small_below; /* smaller blocks share SEGMENT_UNIT segments, apart from larger ones */
    bool rounding_is_plain;
    bool same_stream; /* a freed block is reusable at once on its stream */

    /* Of segments for large blocks. */
    enum { SPLIT_NEVER, SPLIT_BY_RATIO, SPLIT_FREELY } splitting;
    uint64_t page_size; /* or 0 if there are no pages */
    /* A segment serves a large block if it is within `reach_bytes`, or this many times its size. */
    double reach_factor;
    uint64_t reach_bytes;
    uint64_t block_size;
    uint64_t alignment;  /* of every block */
    uint64_t size_max;   /* of a request */
    uint64_t cached_max; /* the segment of a larger block goes when that is freed */
    uint64_t grow_size;
    uint64_t segment_unit;    /* segments are multiples of this */
    uint64_t segment_padding; /* for a source that does not align them */
    unsigned bin_count;
    uint64_t bins[BINS_MAX];
};

/* What to lease for a block that misses. */
struct lease_sizes {
    uint64_t preferred, least;
};

/* Whether the options agree with one another. Returns 0 or -EINVAL. */
int sizing_check(const struct options *options, struct error *error);
/* For a memory of that capacity. */
uint64_t sizing_page_size(const struct options *options, uint64_t capacity);
/* The options have been checked, and their amounts are in bytes. */
void sizing_init(struct sizing *sizing, const struct options *options);

ALWAYS_INLINE uint64_t round_by_mask(uint64_t size, uint64_t mask) {
    return ((size - 1) | mask) + 1;
}
uint64_t sizing_round(const struct sizing *sizing, uint64_t size);

/* No larger segment serves a large request of `size`. */
uint64_t sizing_reach(const struct sizing *sizing, uint64_t size);

struct size_span {
    uint64_t least, most;
};

/* The blocks that the rules put into the segments that serve a request of `size`. */
struct size_span sizing_neighbours(const struct sizing *sizing, uint64_t size);

/* What the size of a batch goes by. */
struct growth {
    uint64_t held; /* by the arena */
    uint64_t room; /* in the memory */
};

struct lease_sizes sizing_lease_sizes(const struct sizing *sizing, uint64_t size,
                                      struct growth growth);
/* The smallest block that may be carved from a segment for large blocks, unless none is split. */
uint64_t sizing_min_request(const struct sizing *sizing, uint64_t segment_size);

/* A block of this size or more can have one large page to itself. */
#define LARGE_PAGE_MIN (128 * MIB)
uint64_t sizing_min_request_of_page(uint64_t page_size);
