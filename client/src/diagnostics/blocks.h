/* Listing a pool's blocks. They are copied first, so that nobody's code runs under a lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/include/gpucache.h"
#include "common/error.h"

struct block_copy {
    void *ptr;
    uint64_t requested, size;
    char *label; /* or NULL */
    bool is_live;
};

struct block_copies {
    struct block_copy *items;
    size_t count, capacity;
};

/* The live blocks, and perhaps the free ones, in order of address. Returns 0 or -ENOMEM. */
int blocks_copy(gpucache_pool *pool, bool with_free, struct block_copies *copies,
                struct error *error);
void blocks_clear(struct block_copies *copies);
