/* Blocks, and the segments that they are carved from. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/list.h"

/* The stream that a block was allocated on. */
struct origin {
    struct CUstream_st *stream;
    uint64_t key; /* tells it from a later stream with the same handle */
};

/* Headers live in host memory, apart from the range that they describe. What a hit on a fast bin
 * needs comes first. */
struct block {
    uintptr_t address;
    uint64_t size;
    struct segment *segment;
    uint64_t requested; /* never 0 while it is live; 0 once it is freed */
    union {
        struct origin origin; /* live */
        struct {              /* free or binned */
            union {
                struct block **back; /* what points to it */
                struct block *below; /* in its fast bin */
            };
            uint64_t fence_number;
        };
    };
    uint32_t bin_offset; /* of its size, unless it is free; a free need not wait for the hash */
    uint16_t size_class; /* if it is free */
    bool is_hole;        /* addresses that have no memory: see range.h */
    struct block_extras *extras; /* what few blocks need; NULL unless it is live */

    struct free_list *free_list; /* NULL unless it is free */
    struct block *next;          /* free: in its class; live: in its bucket of the arena's table */
    struct block *left, *right;  /* its neighbours in the segment */
};

/* For a block in the arena's table. */
static inline bool block_is_binned(const struct block *block) {
    return block->requested == 0;
}

/* Contiguous addresses that blocks are carved from: a whole mapping, or those of a range. */
struct segment {
    uint64_t active;            /* live blocks and pins; with none it is idle */
    uint64_t users;             /* those, and binned blocks */
    uint64_t min_request;       /* smaller blocks are not carved from it, lest they pin it */
    uint64_t usual_min_request; /* the same, but it stays while the segment is shelved */
    uint64_t leased_for;        /* the size of its first block */
    unsigned first_class;       /* 0, or SMALL_CLASS_FIRST where small blocks share it */
    uint64_t size;
    uint64_t usable;       /* what blocks cover: less than `size` where a policy does not split */
    uint64_t shared_size;  /* `size` if it is the daemon's, else 0 */
    uint64_t idle_seen_ms; /* when a sweep first found it idle, or 0 */
    uint64_t pinned_by;    /* the last graph that pinned it */
    struct list idle_link, shelf_link, link;
    struct block *first;
    struct mapping *mapping; /* one of these two is NULL */
    struct range *range;
};
